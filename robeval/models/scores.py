"""Finds the class scores among a model's outputs, and reads them."""

import re
from enum import StrEnum
from typing import Any

import numpy as np

from robeval.spec import limits
from robeval.spec.errors import InputError

_SCORE_NAME = re.compile("logit|prob|score|softmax|pred|class", re.IGNORECASE)
_BOX_NAME = re.compile("box|detection", re.IGNORECASE)
TINY = 1e-37  # keeps the logarithm of a zero probability finite


class Output(StrEnum):
    LOGITS = "logits"
    LOG_PROBABILITIES = "log-probabilities"
    PROBABILITIES = "probabilities"
    SIGMOIDS = "independent sigmoids"
    ONE_LOGIT = "one logit"
    ONE_PROBABILITY = "one probability"

    @property
    def is_bounded(self) -> bool:
        return self in (Output.PROBABILITIES, Output.SIGMOIDS, Output.ONE_PROBABILITY)


def choose_scores(outputs: dict[str, np.ndarray], batch: int) -> str:
    """The name of the output that holds one score a class."""
    shapes = ", ".join(f"{name} {list(values.shape)}" for name, values in outputs.items())
    if any(_BOX_NAME.search(name) for name in outputs):
        raise InputError(f"The model is a detector (it gives {shapes}). robeval evaluates image classifiers.")
    floats = {name: values for name, values in outputs.items() if values.dtype.kind == "f"}
    floats = floats or {name: values for name, values in outputs.items() if values.dtype.itemsize == 1}  # quantised
    widths = {name: values.size // batch for name, values in floats.items()}
    rows = [name for name, width in widths.items() if width and width in (*floats[name].shape, 1)]
    if not rows:
        fault = "a map or a list, as a segmenter or a detector does" if floats else "only a label, without scores"
        raise InputError(f"The model gives {fault}: {shapes}. robeval needs one score for each class.")
    # Beside the scores there may be features, which are wider, or a lone confidence.
    chosen = min(rows, key=lambda name: (widths[name] == 1, not _SCORE_NAME.search(name), widths[name]))
    limits.require_within(widths[chosen], limits.CLASSES, "The model's class count")
    return chosen


def output_kind(scores: np.ndarray) -> Output:
    """Judged on inputs of very different magnitudes, under which logits do not stay inside [0, 1]."""
    usable = scores[~np.isnan(scores).any(axis=1)].astype(np.float64)
    bounded = bool(len(usable)) and usable.min() >= 0 and usable.max() <= 1 + 1e-3
    if scores.shape[1] == 1:
        return Output.ONE_PROBABILITY if bounded else Output.ONE_LOGIT
    if bounded:
        return Output.PROBABILITIES if np.allclose(usable.sum(axis=1), 1, atol=0.03) else Output.SIGMOIDS
    normalised = len(usable) and np.allclose(np.logaddexp.reduce(usable, axis=1), 0, atol=0.01)
    return Output.LOG_PROBABILITIES if normalised else Output.LOGITS


def as_logits(scores: Any, bounded: bool, library: Any) -> Any:
    """(N, classes) in the order of the scores; `library` is NumPy or torch."""
    if scores.shape[1] > 1:
        return library.log(scores.clip(TINY)) if bounded else scores
    odds = library.log(scores.clip(TINY)) - library.log((1 - scores).clip(TINY)) if bounded else scores
    return library.concatenate([library.zeros_like(odds), odds], 1)


def as_probabilities(scores: np.ndarray, kind: Output) -> np.ndarray:
    """Rows that sum to 1. Bounded scores are only rescaled: there is never a softmax on top of sigmoids."""
    logits = as_logits(scores, kind.is_bounded, np)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
