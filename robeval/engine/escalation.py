"""Which survivors `auto` searches again, and how hard.

Level 0 is a cheap search of every image. Each higher level first audits the one below on a few survivors: those
nearest the boundary, and a seeded sample of the rest. How much more of their margin the audit closes is how far the
level below can be wrong, so every survivor within that reach of the boundary is searched at the higher level too,
which may widen the reach again. The next level is tried only if this one broke an image.

It depends on the images' facts alone, never on shards, workers or time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

TOP_LEVEL = 3


class Audit(NamedTuple):
    nearest: float  # the share of the survivors audited for being nearest the boundary
    sampled: float  # and the share sampled from the rest
    safety: float  # the reach, as a multiple of the largest gain seen


_AUDITS = {1: Audit(0.03, 0.02, 1.5), 2: Audit(0.01, 0.005, 1.5), 3: Audit(0.005, 0, 1)}

# Searches these images at this level, for this reason. Gives the share of margin closed, above 1 where it broke them.
Pass = Callable[[int, np.ndarray, str], np.ndarray]
BROKEN = 2.0


def escalate(search: Pass, images: np.ndarray, lots: np.ndarray, effort: str) -> None:
    """`lots` orders the images for sampling."""
    closed = search(0, images, "every image")
    for level in range(1, 0 if effort == "quick" else TOP_LEVEL + 1):
        before, waiting = closed.copy(), closed < BROKEN
        chosen, reason = (
            (waiting.copy(), "thorough") if effort == "thorough" else (_audited(closed, lots, level), "audit")
        )
        while chosen.any():
            closed[chosen] = np.maximum(closed[chosen], search(level, images[chosen], reason))
            waiting &= ~chosen
            reach = _AUDITS[level].safety * (closed.clip(max=1) - before).max()
            chosen, reason = waiting & (before + reach >= 1), f"within {reach:.0%} of the boundary"
        if effort != "thorough" and not ((closed == BROKEN) & (before < BROKEN)).any():
            return


def _audited(closed: np.ndarray, lots: np.ndarray, level: int) -> np.ndarray:
    survivors, audit = np.flatnonzero(closed < BROKEN), _AUDITS[level]
    by_nearness = survivors[np.lexsort((lots[survivors], -closed[survivors]))]
    nearest, rest = np.split(by_nearness, [math.ceil(audit.nearest * len(survivors))])
    sampled = rest[lots[rest].argsort()[: math.ceil(audit.sampled * len(survivors))]]
    return np.isin(np.arange(len(closed)), np.concatenate([nearest, sampled]))
