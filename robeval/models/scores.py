"""Reads a model's scores: what kind they are, and which class they stand for."""

import math
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

TINY = 1e-37  # keeps the logarithm of a zero probability finite
UNDECIDED = -1  # the prediction where the scores are not numbers


class Output(StrEnum):
    LOGITS = "logits"
    LOG_PROBABILITIES = "log-probabilities"
    PROBABILITIES = "probabilities"
    SCALED_PROBABILITIES = "scaled probabilities"
    SIGMOIDS = "independent sigmoids"
    ONE_LOGIT = "one logit"
    ONE_PROBABILITY = "one probability"

    @property
    def is_bounded(self) -> bool:
        return self not in (Output.LOGITS, Output.LOG_PROBABILITIES, Output.ONE_LOGIT)


class Decision(NamedTuple):
    """The rule by which scores become a class."""

    output: Output
    threshold: float | None = None

    @property
    def log_odds(self) -> float:
        return 0 if self.threshold is None else math.log(self.threshold / (1 - self.threshold))

    def of(self, scores: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            own = self.output in (Output.PROBABILITIES, Output.ONE_PROBABILITY)
            decisions = (scores if own else as_probabilities(scores, self.output))[:, -1] > self.threshold
        elif scores.shape[1] == 1:
            decisions = scores[:, 0] > (0.5 if self.output.is_bounded else 0)
        else:
            decisions = scores.argmax(axis=1)
        return np.where(np.isfinite(scores.max(axis=1)), decisions, UNDECIDED)


def output_kind(scores: np.ndarray) -> Output:
    """Judged on inputs of very different magnitudes, under which logits do not stay inside [0, 1]."""
    usable = scores[~np.isnan(scores).any(axis=1)].astype(np.float64)
    is_positive = bool(len(usable)) and usable.min() >= 0
    is_bounded = is_positive and usable.max() <= 1 + 1e-3
    if scores.shape[1] == 1:
        return Output.ONE_PROBABILITY if is_bounded else Output.ONE_LOGIT
    sums = usable.sum(axis=1)
    if is_bounded:
        return Output.PROBABILITIES if np.allclose(sums, 1, atol=0.03) else Output.SIGMOIDS
    if is_positive and any(np.allclose(sums, scale, rtol=0.03) for scale in (100, 255, 1000)):
        return Output.SCALED_PROBABILITIES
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
