"""The twin in pixel space, checked against the model's own runtime before use."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from robeval.models.batches import MASKED_BELOW
from robeval.models.classifier import Classifier
from robeval.models.runtime import Network, NoTwinError
from robeval.models.twin.backward import pass_through_dead_layers
from robeval.models.twin.bfloat16 import is_fast_here
from robeval.models.twin.registry import straight_through
from robeval.spec.errors import InputError, cause
from robeval.spec.images import stream

# Disagreement is the largest error in a logit, as a share of the logits' range.
EXACT = 1e-3
CLOSE = 0.1  # int8 and float16 files round differently from the twin; the judge absorbs that
# How far inside [0, 1] gradients are taken: a clip or a ReLU has none at exactly 0, and a root an infinite one. Where
# the model rounds its input before that, it takes a whole grey level.
_INSETS = (1e-5, 1.01 / 255)
# A gradient must point the right way in most of these tries, with steps of this size. Noise does in half.
_TRIES, _STEP, _MOSTLY = 32, 2 / 255, 0.8
# ResNet-50 in bfloat16, the roughest of those tried, errs by 2% of the logits' range, and its gradients' cosine is 0.8.
_CHEAP_ERROR, _CHEAP_LIKENESS = 0.05, 0.6


class Twin(torch.nn.Module):
    """Pixels in, search logits out."""

    disagreement, is_exact, is_flat = 0.0, True, False
    slack = 0.0  # how near the boundary the twin must be for the original to be perhaps past it
    inset = _INSETS[0]

    def __init__(self, network: Network, classifier: Classifier, device: torch.device) -> None:
        super().__init__()
        self.network, self.classifier, self.device = network, classifier, device
        self.mean, self.std = (torch.tensor(v, device=device) for v in (classifier.recipe.mean, classifier.recipe.std))
        own_precision = classifier.runtime.format != "ONNX" and not classifier.form.is_integer
        self.dtype = getattr(torch, classifier.form.dtype) if own_precision else torch.float32

    def inside(self, pixels: Tensor) -> Tensor:
        """The point at which to take the gradient for these pixels."""
        return pixels.detach().clamp(self.inset, 1 - self.inset)

    def inputs(self, pixels: Tensor) -> Tensor:
        inputs = self.classifier.normalised(pixels, self.mean, self.std)
        return (straight_through(inputs, torch.round) if self.classifier.form.is_integer else inputs).to(self.dtype)

    def size(self, pixels: np.ndarray) -> int:
        """The weights and activations that a pass keeps, for each image: a measure of its cost that needs no clock."""
        x, counts = torch.tensor(pixels[: 1 if self.classifier.shape.is_large else 4], device=self.device), []
        with torch.autograd.graph.saved_tensors_hooks(lambda saved: counts.append(saved.numel()), lambda _: x):
            self(self.inside(x).requires_grad_())
        return sum(counts) // len(x)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(self.inputs(pixels))


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"--device cuda cannot be honoured: torch {torch.__version__} sees no GPU. Check nvidia-smi, and install a "
            "CUDA build of torch that suits the driver."
        )
    if wanted == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    # With TF32, the twin would differ from the file by more than rounding.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return torch.device("cuda")


def build_twin(classifier: Classifier, pixels: np.ndarray, device: torch.device) -> Twin:
    """The first candidate that matches the original on these images, else the nearest usable one."""
    actual = classifier.logits(pixels)
    expected = classifier.runtime.exact_logits(classifier.inputs(pixels)) if classifier.runtime.is_quantised else actual
    x = torch.from_numpy(pixels).to(device)
    twins, reasons = [], list[str]()
    for twin in _candidates(classifier, device, reasons):
        try:
            _measure(twin, x, expected, actual)
        except Exception as error:
            reasons.append(_reason(error))
        else:
            twins.append(twin)
            if twin.disagreement < EXACT and not twin.is_flat:
                break
    if not twins:
        raise NoTwinError(reasons[0])
    best = min(twins, key=lambda twin: (twin.disagreement >= CLOSE, twin.is_flat, round(twin.disagreement / EXACT)))
    if best.disagreement >= CLOSE and not (classifier.runtime.is_rounded and np.mean(_gains(best, x) > 0) > _MOSTLY):
        raise NoTwinError(f"the twin's logits are off by {best.disagreement:.0%} of their range")
    if not _keeps_its_promise(best, x, actual) and np.mean(_gains(best, x) >= 0) < _MOSTLY:
        raise NoTwinError("its gradients are noise: a step along one helps the model about as often as it hurts")
    return best


def cheap_copy(twin: Twin, pixels: np.ndarray) -> Twin | None:
    """One in bfloat16, where that is faster."""
    is_faster = twin.device.type == "cpu" and twin.classifier.shape.is_large and is_fast_here()
    return graph_copy(twin, pixels, cheap=True) if is_faster and not twin.classifier.runtime.is_rounded else None


def graph_copy(twin: Twin, pixels: np.ndarray, cheap: bool = False) -> Twin | None:
    """One that runs an ONNX graph, if its logits and gradients are near the twin's on these images."""
    x = torch.from_numpy(pixels[:2]).to(twin.device)
    logits, gradient = _differentiated(twin, x)
    with suppress(NoTwinError, RuntimeError):
        for network in twin.classifier.runtime.graph_networks(twin.device, cheap):
            copy = Twin(network, twin.classifier, twin.device)
            copy.inset = twin.inset
            with suppress(NoTwinError, RuntimeError):
                own_logits, own_gradient = _differentiated(copy, x)
                error = (own_logits - logits).abs().max() / (logits.amax(1) - logits.amin(1)).min()
                alike = torch.cosine_similarity(own_gradient.flatten(1), gradient.flatten(1), eps=1e-30).min()
                return copy if error < _CHEAP_ERROR and alike > _CHEAP_LIKENESS else None
    return None


def _candidates(classifier: Classifier, device: torch.device, reasons: list[str]) -> Iterator[Twin]:
    try:
        yield from (Twin(network, classifier, device) for network in classifier.runtime.networks(device))
    except Exception as error:
        reasons.append(_reason(error))


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, NoTwinError) else f"torch cannot differentiate it ({cause(error)})"


def _differentiated(twin: Twin, pixels: Tensor, revive: bool = False) -> tuple[Tensor, Tensor]:
    """The logits, and the gradient of the runner-up's lead."""
    logits = twin(inputs := twin.inside(pixels).requires_grad_())
    if not logits.requires_grad:
        raise NoTwinError("its operators give no gradient (it may be quantised or optimised for inference)")
    if revive:
        pass_through_dead_layers(logits)
    return logits.detach(), torch.autograd.grad(logits.topk(2).values.diff().sum(), inputs)[0]


def _measure(twin: Twin, pixels: Tensor, expected: np.ndarray, actual: np.ndarray) -> None:
    _choose_inset(twin, pixels[:1])
    # Batches shrink as images fall, so the twin must be right at more than one size.
    results = [_differentiated(twin, batch) for batch in (pixels[:1], *pixels[1:].split(5)) if len(batch)]
    logits = torch.cat([logits for logits, _ in results]).cpu().numpy()
    is_counted = np.isfinite(expected) & (expected > MASKED_BELOW)

    def spread(values: np.ndarray) -> float:
        highest = values.max(axis=1, where=is_counted, initial=-np.inf)
        lowest = values.min(axis=1, where=is_counted, initial=np.inf)
        return float(np.nan_to_num((highest - lowest).max(initial=0), nan=1e30, posinf=1e30))

    logit_range = max(spread(expected), 1e-12)
    twin.disagreement, twin.slack = spread(logits - expected) / logit_range, spread(logits - actual)
    twin.is_exact = twin.slack < EXACT * logit_range
    twin.is_flat = not any(gradient.nan_to_num(0, 0, 0).any() for _, gradient in results)


def _choose_inset(twin: Twin, like: Tensor) -> None:
    """The least at which black and white values both have gradients, on noise of black, white and grey."""
    levels = stream("edges").choice([0, 0.5, 1], like.shape)
    for twin.inset in _INSETS:
        gradient = _differentiated(twin, torch.from_numpy(levels).to(like), revive=True)[1].cpu().numpy()
        has_gradient = np.isfinite(gradient) & (gradient != 0)
        black, grey, white = ((has_gradient & (levels == level)).any(axis=(0, 2, 3)) for level in (0, 0.5, 1))
        if (black & white | ~grey).all() and np.isfinite(gradient).all():
            return
    twin.inset = _INSETS[0]  # the model does ignore values near the edges


def _keeps_its_promise(twin: Twin, pixels: Tensor, logits: np.ndarray) -> bool:
    """The quick test: whether one step gains the file's runner-up a fair part of what the gradient says."""
    own_logits, gradient = _differentiated(twin, pixels)
    classes, moved = own_logits.topk(2).indices.cpu().numpy(), (pixels + _STEP * gradient.sign()).clamp(0, 1)
    promised = (gradient * (moved - pixels)).sum((1, 2, 3)).cpu().numpy()
    gained = _lead(twin.classifier.logits(moved.cpu().numpy()), classes) - _lead(logits, classes)
    return bool((gained >= 0.05 * promised).all())


def _gains(twin: Twin, pixels: Tensor) -> np.ndarray:
    """The runner-up's lead in the file after a step along the gradient, less that after a step against it.

    Each image is tried several times, with a random quarter of its values moving.
    """
    logits, gradient = _differentiated(twin, pixels)
    images, steps = pixels.cpu().numpy(), _STEP * gradient.nan_to_num().sign().cpu().numpy()
    classes, count = logits.topk(2).indices.cpu().numpy(), math.ceil(_TRIES / len(pixels))
    gains = []
    for part in stream("parts").random((count, *images.shape[1:])) < 1 / 4:
        along, against = (twin.classifier.logits((images + sign * steps * part).clip(0, 1)) for sign in (1, -1))
        gains.append(_lead(along, classes) - _lead(against, classes))
    return np.nan_to_num(gains)


def _lead(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.diff(np.take_along_axis(logits, classes, axis=1))[:, 0]
