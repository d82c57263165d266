"""The peers, each behind one signature: (model, pixels, labels, threat, batch) to adversarial pixels."""

import logging
import sys
import time
import timeit
from functools import partial
from unittest import mock

import numpy as np
import onnxruntime
import torch

from robeval.models.onnx_graph import reaching
from robeval.models.twin.twin import Twin
from tests.benchmarks.ours import Result, repeated


class PlainModel(torch.nn.Module):
    """The very network that robeval searches on, channels-last and with its other rewrites, as an eager torch model.

    An int8 file gets straight-through gradients, without which no gradient peer could attack it.
    """

    def __init__(self, classifier, device="cpu"):
        super().__init__()
        device = torch.device(device)
        self.twin = Twin(next(classifier.runtime.networks(device)), classifier, device)
        self.anchor = torch.nn.Parameter(torch.zeros(1, device=device), requires_grad=False)  # peers look for one
        self.classes, self.queries, self.gradients = classifier.classes, 0, 0
        self.eval()

    def forward(self, x):
        self.queries += len(x)
        if x.requires_grad:
            (x := x.view_as(x)).register_hook(self._counted)
        return self.twin(x)

    def _counted(self, gradient):
        self.gradients += len(gradient)
        return gradient.contiguous()  # peers call view on it


def best_batch(model, pixels):
    """The batch size at which a forward and backward pass, and a forward pass, cost least for each image."""

    def seconds(size):
        x = pixels[:size].clone().requires_grad_()
        times = []
        for _ in range(3):
            started = time.perf_counter()
            model(x).sum().backward()
            with torch.no_grad():
                model(x).sum().item()
            times.append(time.perf_counter() - started)
        return min(times) / len(x)

    return min({min(size, len(pixels)) for size in (4, 8, 16, 32, 64, 128, 256, 512)}, key=seconds)


def in_batches(attack, pixels, labels, batch):
    return torch.cat([attack(x, y) for x, y in zip(pixels.split(batch), labels.split(batch), strict=True)]).detach()


def autoattack(model, pixels, labels, threat, batch):
    from pyautoattack import AutoAttack

    logging.getLogger("auto-attack").setLevel(logging.ERROR)
    attack = AutoAttack(model, norm=threat.kind.capitalize(), eps=threat.budget, seed=0, device=pixels.device)
    attack.apgd_targeted.n_target_classes = attack.fab.n_target_classes = min(9, model.classes - 1)
    return attack.run_standard_evaluation(pixels, labels, batch_size=batch)[0]


def minimum_norm(model, pixels, labels, kind, batch, steps):
    """FMN, DDN or σ-zero, from adv-lib."""
    for unused in ("visdom", "torchvision"):
        sys.modules.setdefault(unused, mock.Mock())
    from adv_lib import attacks

    attack = {
        "linf": partial(attacks.fmn, norm=float("inf"), steps=steps, α_init=10),
        "l2": partial(attacks.ddn, steps=steps, levels=None),
        "pixels": partial(attacks.sigma_zero, num_steps=steps),
    }[kind]
    return in_batches(partial(attack, model), pixels, labels, batch)


def torchattacks_descent(model, pixels, labels, threat, batch, steps, random_start):
    import torchattacks

    attack = torchattacks.PGD(model, threat.budget, threat.budget / 4, steps, random_start)
    return in_batches(attack, pixels, labels, batch)


def foolbox_descent(model, pixels, labels, threat, batch, steps, random_start):
    import foolbox

    wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=pixels.device)
    attack = foolbox.attacks.LinfPGD(rel_stepsize=0.25, steps=steps, random_start=random_start)
    return in_batches(lambda x, y: attack.run(wrapped, x, y, epsilon=threat.budget), pixels, labels, batch)


def art_descent(model, pixels, labels, threat, batch, steps, random_start):
    from art.attacks.evasion import ProjectedGradientDescentPyTorch
    from art.estimators.classification import PyTorchClassifier

    wrapped = PyTorchClassifier(model, torch.nn.CrossEntropyLoss(), pixels.shape[1:], model.classes, clip_values=(0, 1))
    attack = ProjectedGradientDescentPyTorch(
        wrapped,
        eps=threat.budget,
        eps_step=threat.budget / 4,
        max_iter=steps,
        num_random_init=int(random_start),
        batch_size=batch,
        verbose=False,
    )
    return torch.from_numpy(attack.generate(pixels.numpy(), labels.numpy()))


def torchattacks_one_pixel(model, pixels, labels, threat, batch, population, generations):
    import torchattacks

    np.random.seed(0)
    attack = torchattacks.OnePixel(model, int(threat.budget), generations, population, inf_batch=batch)
    return attack(pixels, labels)


def measure(peer, subject, threat, device="cpu", **parameters):
    return repeated(lambda: _measure(peer, subject, threat, device, **parameters))


def _measure(peer, subject, threat, device, **parameters):
    """A peer gets the benefit of the doubt: its example counts if it fools either the file or the peer's own copy."""
    model, pixels = PlainModel(subject.classifier, device), subject.pixels(range(len(subject.dataset)))
    x, labels = torch.tensor(pixels, device=device), torch.tensor(subject.labels, device=device)
    batch = best_batch(model, x)
    torch.manual_seed(0)
    model.queries, started = 0, time.perf_counter()
    examples = peer(model, x, labels, threat, batch, **parameters).detach().cpu()
    seconds, queries = time.perf_counter() - started, model.queries
    with torch.no_grad():
        own = [
            torch.cat([model(part.to(device)).argmax(1) for part in v.split(batch)]) == labels for v in (x, examples)
        ]
    held = [subject.classifier.predict(values) == subject.labels for values in (pixels, examples.numpy())]
    return Result(int(np.sum(held[0] & held[1] & (own[1] | ~own[0]).cpu().numpy())), queries, seconds)


def bare_forward_seconds(subject, batch):
    """For one image, in a plain torch loop."""
    model, pixels = PlainModel(subject.classifier), torch.tensor(subject.pixels(range(batch)))
    with torch.no_grad():
        return np.median(timeit.repeat(partial(model, pixels), number=1, repeat=9)) / batch


def bare_sweep(subject, first, second):
    """The areas, the intruders and the seconds of a plain onnxruntime loop, on a copy that takes any batch."""
    classifier, runtime = subject.classifier, subject.classifier.runtime
    session = onnxruntime.InferenceSession(
        reaching(runtime.model, [runtime.scores_tensor], runtime.batch).SerializeToString()
    )
    pixels = subject.pixels(range(len(subject.dataset)))
    shares = np.linspace(0, 1, 101, dtype=np.float32).reshape(-1, 1, 1, 1)

    def area(a, b, batch):
        inputs = classifier.inputs((1 - shares) * pixels[a] + shares * pixels[b])
        parts = [session.run(None, {runtime.input_name: inputs[at : at + batch]})[0] for at in range(0, 101, batch)]
        scores = np.concatenate(parts).reshape(101, -1)
        if not classifier.output.is_bounded:
            scores = np.exp(scores - scores.max(1, keepdims=True))
        top = scores.argmax(1)
        intruders = list(set(top) - {top[0], top[-1], *subject.labels[[a, b]]})
        return np.trapezoid(scores / scores.sum(1, keepdims=True), axis=0)[intruders].sum(), set(intruders)

    repeats = 1 if pixels[0].size > 50_000 else 5
    batch = min(
        (4, 17, 34, 101), key=lambda size: min(timeit.repeat(partial(area, 0, 1, size), number=1, repeat=repeats))
    )
    started = time.perf_counter()
    areas, intruders = zip(*[area(a, b, batch) for a, b in zip(first, second, strict=True)], strict=True)
    return np.array(areas), intruders, time.perf_counter() - started
