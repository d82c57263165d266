"""Estimates with 95% intervals."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from robeval.spec.images import stream

_Z = 1.959964
_RESAMPLES = 400


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    total: int
    hits: int | None = None  # for a share of images

    def to_json(self) -> dict[str, Any]:
        return {"value": self.value, "count": self.hits, "total": self.total, "low": self.low, "high": self.high}


def wilson(share: float, total: int) -> tuple[float, float]:
    centre = share + _Z**2 / (2 * total)
    spread = _Z * math.sqrt(share * (1 - share) / total + _Z**2 / (4 * total**2))
    scale = 1 + _Z**2 / total
    return max(0.0, min(share, (centre - spread) / scale)), min(1.0, max(share, (centre + spread) / scale))


def proportion(flags: np.ndarray) -> Estimate:
    hits, total = int(flags.sum()), len(flags)
    return Estimate(hits / total, *wilson(hits / total, total), total, hits)


def paired_proportions(before: np.ndarray, after: np.ndarray) -> Estimate:
    """after − before on the same images, with the interval of Agresti and Min (2005)."""
    total = len(before)
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    centre = (gained - lost) / (total + 2)
    spread = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / (total + 2)) / (total + 2)
    value = (gained - lost) / total
    return Estimate(value, max(-1, min(value, centre - spread)), min(1, max(value, centre + spread)), total)


def from_resamples(value: float, resamples: np.ndarray, total: int) -> Estimate:
    low, high = np.quantile(resamples, [0.025, 0.975])
    return Estimate(float(value), float(min(low, value)), float(max(high, value)), total)


def image_weights(count: int) -> Iterator[np.ndarray]:
    """The Bayesian bootstrap. It is the same on every call, so two models are resampled in pairs."""
    random = stream("bootstrap")
    return (random.exponential(size=count) for _ in range(_RESAMPLES))


def pair_weights(first: np.ndarray, second: np.ndarray) -> Iterator[np.ndarray]:
    """Resamples images where pairs share them, and pairs where they do not."""
    _, ends, uses = np.unique([first, second], return_inverse=True, return_counts=True)
    ends = ends.reshape(2, -1)
    counted = uses[ends] > 1
    counted[0] |= ~counted[1]
    return (np.where(counted, weights[ends], 1).prod(axis=0) for weights in image_weights(len(uses)))
