"""Fine-tuning, with the conformity loss and adversarial examples where they are asked for."""

import math
import time
from collections import deque
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.defences.adversarial import attacked
from robeval.defences.conformity import ConformityLoss
from robeval.defences.trainee import Trainee
from robeval.models.scores import Output
from robeval.setup.subject import Subject
from robeval.spec import deadline
from robeval.spec.errors import RobevalError
from robeval.spec.progress import Progress
from robeval.spec.settings import Hardening

_EPOCHS, _FEWEST_STEPS = 15, 600
_CENTROIDS_ONLY = 15  # iterations before the conformity loss joins in (Ding et al., algorithm 1)
_SHARE_OF_THE_TIME = 0.7  # of what is left of --time; the rest is for the comparison
_ACCURACY_WINDOW = 1000  # training accuracy is that on the latest so many images


def train(trainee: Trainee, subject: Subject, options: Hardening, seed: int, progress: Progress) -> Iterator[float]:
    """Yields the training accuracy after each step, once enough images have been seen."""
    assert subject.labels is not None
    generator, device = torch.Generator().manual_seed(seed), trainee.twin.device
    if options.from_scratch:
        trainee.start_afresh(generator)
    batch = 16 if subject.classifier.shape.is_large else 64
    per_epoch = math.ceil(len(subject.labels) / batch)
    epochs = options.epochs or max(_EPOCHS, math.ceil(_FEWEST_STEPS / per_epoch))
    optimiser = _optimiser(trainee, options.learning_rate)
    started, allowed = time.monotonic(), _SHARE_OF_THE_TIME * deadline.seconds_left()

    def share_done(steps: int) -> float:
        """Under a time limit, the whole schedule runs faster."""
        return max(steps / (epochs * per_epoch), (time.monotonic() - started) / allowed)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda steps: _warm_cosine(share_done(steps)))
    conformities: list[ConformityLoss] = []
    recent = deque[bool](maxlen=min(_ACCURACY_WINDOW, len(subject.labels)))

    shuffles = (torch.randperm(len(subject.labels), generator=generator) for _ in range(epochs))
    with progress.stage("Training", 1) as advance:
        for step, indices in enumerate(part.numpy() for order in shuffles for part in order.split(batch)):
            pixels = torch.from_numpy(subject.pixels(indices)).to(device)
            labels = torch.from_numpy(subject.labels[indices]).to(device)
            if options.threat:
                pixels = attacked(trainee.twin, pixels, labels, options.threat, generator)
            logits, features = trainee(pixels)
            loss = _classification_loss(logits, labels, subject.classifier.output)
            conformities = conformities or [ConformityLoss(logits.shape[1], f.shape[1]).to(device) for f in features]
            # Each is a function of its own layer's output, so its gradient reaches no deeper weight.
            weight = options.conformity_weight if step >= _CENTROIDS_ONLY else 0
            for conformity, values in zip(conformities, features, strict=True):
                loss = loss + weight * conformity(values, labels)
            if not loss.isfinite():
                raise RobevalError("Training diverged: the loss is no longer a number. Lower --learning-rate.")
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trainee.weights.values(), 5)
            optimiser.step()
            schedule.step()
            advance(share_done(step + 1))
            recent.extend((logits.argmax(1) == labels).tolist())
            if len(recent) == recent.maxlen:
                yield float(np.mean(recent))
            if share_done(step) >= 1:
                progress.note(f"To fit --time, training took {(step + 1) / per_epoch:.1f} of its {epochs} epochs.")
                return


def _classification_loss(logits: Tensor, labels: Tensor, output: Output) -> Tensor:
    if output is Output.SIGMOIDS:  # cross-entropy would let independent sigmoids drift and saturate
        return F.binary_cross_entropy_with_logits(logits, F.one_hot(labels, logits.shape[1]).float()) * logits.shape[1]
    return F.cross_entropy(logits, labels)


def _optimiser(trainee: Trainee, learning_rate: float) -> torch.optim.Optimizer:
    """Steps are relative to each tensor's size, because folded batch norms leave layers on very different scales."""
    groups = []
    for weight in trainee.weights.values():
        size = float(weight.detach().square().mean().sqrt())
        smallest = 0.05 if weight.squeeze().ndim <= 1 else 1e-4  # a bias may start at zero
        groups.append({"params": [weight], "lr": learning_rate * max(size, smallest)})
    return torch.optim.Adam(groups)


def _warm_cosine(done: float) -> float:
    return min(0.05 + done / 0.05, (1 + math.cos(math.pi * done)) / 2)
