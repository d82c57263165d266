"""The twin in pixel space, checked against the model's own runtime before use."""

import numpy as np
import torch
from torch import Tensor

from robeval.models.classifier import Classifier
from robeval.models.runtime import Network, NoTwinError
from robeval.models.twin.registry import straight_through
from robeval.spec.errors import InputError, cause

# Disagreement is the largest error in a logit, as a share of the logits' range.
EXACT = 1e-3
USABLE = 0.1  # int8 and float16 files round differently from the twin; the judge absorbs that


class Twin(torch.nn.Module):
    """Pixels in, search logits out."""

    disagreement, is_exact = 0.0, True
    slack = 0.0  # how near the boundary the twin must be for the original to be perhaps past it

    def __init__(self, network: Network, classifier: Classifier, device: torch.device) -> None:
        super().__init__()
        self.network, self.classifier, self.device = network, classifier, device
        self.mean, self.std = (torch.tensor(v, device=device) for v in (classifier.recipe.mean, classifier.recipe.std))
        own_precision = classifier.runtime.format != "ONNX" and not classifier.form.is_integer
        self.dtype = getattr(torch, classifier.form.dtype) if own_precision else torch.float32

    def inputs(self, pixels: Tensor) -> Tensor:
        inputs = self.classifier.normalised(pixels, self.mean, self.std)
        return (straight_through(inputs, torch.round) if self.classifier.form.is_integer else inputs).to(self.dtype)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.classifier.search_logits(self.network(self.inputs(pixels)).reshape(len(pixels), -1).float(), torch)


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(
            f"--device cuda cannot be honoured: torch {torch.__version__} sees no GPU. Check nvidia-smi, and install a "
            "CUDA build of torch that suits the driver."
        )
    return torch.device("cuda" if wanted != "cpu" and torch.cuda.is_available() else "cpu")


def build_twin(classifier: Classifier, pixels: np.ndarray, device: torch.device) -> Twin:
    """The first candidate that matches the original on these images, else the nearest usable one."""
    expected = classifier.search_logits(classifier.runtime.exact(classifier.inputs(pixels)), np)
    actual = classifier.logits(pixels)
    twins, reason = [], ""
    for network in classifier.runtime.networks(device):
        twin = Twin(network, classifier, device)
        try:
            _measure(twin, torch.from_numpy(pixels).to(device), expected, actual)
        except NoTwinError as error:
            reason = str(error)
        except Exception as error:  # whatever a torch model raises
            reason = f"torch cannot differentiate it ({cause(error)})"
        else:
            twins.append(twin)
            if twin.disagreement < EXACT:
                break
    if not twins:
        raise NoTwinError(reason)
    best = min(twins, key=lambda twin: round(twin.disagreement / EXACT))
    if not best.disagreement < USABLE:
        raise NoTwinError(f"the twin's logits are off by {best.disagreement:.0%} of their range")
    return best


def _measure(twin: Twin, pixels: Tensor, expected: np.ndarray, actual: np.ndarray) -> None:
    parts = []
    # Batches shrink as images fall, so the twin must be right at more than one size.
    for batch in (pixels[:1], *pixels[1:].split(5)):
        if len(batch):
            logits = twin(batch := batch.clone().requires_grad_())
            if not logits.requires_grad:
                raise NoTwinError("its operators give no gradient (it may be quantised or optimised for inference)")
            torch.autograd.grad(logits.sum(), batch)
            parts.append(logits.detach().cpu().numpy())

    def error(truth: np.ndarray) -> float:
        return float(np.nan_to_num(np.ptp(np.concatenate(parts) - truth, axis=1).max(), nan=1e30))

    logit_range = max(float(np.ptp(expected, axis=1).max()), 1e-12)
    twin.disagreement, twin.slack = error(expected) / logit_range, error(actual)
    twin.is_exact = twin.slack < EXACT * logit_range
