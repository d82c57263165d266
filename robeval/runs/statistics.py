"""Estimates with 95% intervals."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from robeval.spec.images import stream

_Z = 1.959964
LARGEST_RISE = 9  # of a median, as a share
_RESAMPLES = 1000
_LEAST_COVERAGE = 0.93
_FEW = 40  # with more hits and misses than this, Wilson's interval always has that coverage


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
    return Estimate(hits / total, _lower_bound(hits, total), 1 - _lower_bound(total - hits, total), total, hits)


@lru_cache(maxsize=4096)
def _lower_bound(hits: int, total: int) -> float:
    """Wilson's, lowered past the true shares just under it where those are covered as rarely as 80% of the time."""
    low = wilson(hits / total, total)[0]
    if not hits or min(hits, total - hits) > _FEW:
        return low
    shares = np.linspace(low, wilson((hits - 1) / total, total)[0], 400, endpoint=False)
    fewer = np.arange(max(0, hits - _FEW), hits)[:, None]
    log_ways = np.array([[math.log(math.comb(total, count))] for count in fewer.ravel()])
    chances = np.exp(log_ways + fewer * np.log(shares) + (total - fewer) * np.log1p(-shares))
    covers = np.abs(fewer - total * shares) <= _Z * np.sqrt(total * shares * (1 - shares))
    is_enough = (chances * covers).sum(axis=0) >= _LEAST_COVERAGE
    return float(shares[is_enough.argmax() if is_enough.any() else -1])


def paired_proportions(before: np.ndarray, after: np.ndarray) -> Estimate:
    """after − before on the same images, with the adjusted Wald interval of Agresti and Min (2005).

    They add 1 to the changed images, which covers as little as 86% where all change one way. Adding z² covers 93% or
    more, and where none changed it gives about Wilson's bound.
    """
    total = len(before)
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    centre = (gained - lost) / (total + 2)
    spread = _Z * math.sqrt(gained + lost + _Z**2 - (gained - lost) ** 2 / (total + 2)) / (total + 2)
    value = (gained - lost) / total
    return Estimate(value, max(-1, min(value, centre - spread)), min(1, max(value, centre + spread)), total)


def median(values: np.ndarray, limit: float) -> Estimate:
    """The least value that half do not exceed, between the order statistics that hold it at least 95% of the time."""
    total, ordered = len(values), np.concatenate([[0], np.sort(values), [limit]])
    log_ways = np.cumsum(np.log([1, *((total - count) / (count + 1) for count in range(total))]))
    rank = int(np.sum(np.cumsum(np.exp(log_ways - total * math.log(2))) <= 0.025))
    return Estimate(float(ordered[(total + 1) // 2]), float(ordered[rank]), float(ordered[total + 1 - rank]), total)


def paired_medians(before: np.ndarray, after: np.ndarray, limit: float) -> Estimate:
    """after / before − 1, by a bootstrap of the images. A rise counts up to the tenfold, since before may be 0.

    On few images, or on whole numbers, resampled medians hardly vary. So each bound also allows the second median to
    lie one image further out.
    """
    total, middle, random = len(before), (len(before) + 1) // 2, stream("bootstrap")

    def changes(rows: np.ndarray) -> np.ndarray:
        old = np.sort(before[rows])[middle - 1]
        new = np.concatenate([[0], np.sort(after[rows]), [limit]])[middle - 1 : middle + 2]
        return np.where(new == old, 0, new / max(old, 1e-30) - 1).clip(max=LARGEST_RISE)

    lows, _, highs = np.array([changes(random.integers(total, size=total)) for _ in range(_RESAMPLES)]).T
    value = float(changes(np.arange(total))[1])
    low, high = (float(np.quantile(lows, 0.025)), float(np.quantile(highs, 0.975))) if total > 5 else (-1, LARGEST_RISE)
    return Estimate(value, min(low, value), max(high, value), total)


def resampled_bounds(resamples: np.ndarray, counts: np.ndarray, extremes: tuple[float, float]) -> tuple[float, float]:
    """Of a mean, from its Bayesian bootstrap. `counts` has how many observations each resample is worth.

    Resampling cannot show what was never observed, so each bound allows for one more observation at its extreme. For a
    share of images, that gives Clopper and Pearson's exact interval.
    """
    extra = stream("one more").exponential(size=len(resamples))
    low, high = ((counts * resamples + extra * extreme) / (counts + extra) for extreme in extremes)
    return float(np.quantile(low, 0.025)), float(np.quantile(high, 0.975))


def group_weights(sizes: np.ndarray, at_once: int) -> Iterator[np.ndarray]:
    """The Bayesian bootstrap's total weight for each group of so many images, for some resamples at a time."""
    random = stream("bootstrap")
    for start in range(0, _RESAMPLES, at_once := max(1, at_once)):
        yield random.gamma(sizes, size=(min(at_once, _RESAMPLES - start), len(sizes)))


def mean_over_pairs(
    values: np.ndarray, first: np.ndarray, second: np.ndarray, extremes: tuple[float, float]
) -> Estimate:
    """Resamples images where pairs share them, and pairs where they do not."""
    _, ends, uses = np.unique([first, second], return_inverse=True, return_counts=True)
    ends = ends.reshape(2, -1)
    counted = uses[ends] > 1
    counted[0] |= ~counted[1]
    parts = []
    for of_images in group_weights(np.ones(len(uses)), 1_000_000 // len(values)):
        weights = np.where(counted, of_images[:, ends], 1).prod(axis=1)
        parts.append((weights @ values / weights.sum(axis=1), weights.sum(axis=1)))
    resamples, counts = map(np.concatenate, zip(*parts, strict=True))
    low, high = resampled_bounds(resamples, counts / np.median(uses), extremes)  # one more image brings that many pairs
    value = float(values.mean())
    return Estimate(value, min(low, value), max(high, value), len(values))
