"""Which survivors `auto` searches again, and how hard.

Level 0 is a cheap search of every image. The next level audits it on a few survivors: those nearest the boundary, and
a seeded sample of the rest. How much more of their margin the audit closes is how far the level below can be wrong, so
every survivor within that reach of the boundary is searched at the higher level too, which may widen the reach again.
A level that gained much is audited in turn. One that gained little passes on only the images that it nearly broke.

It depends on the images' facts alone, never on shards, workers or time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BROKEN = 2.0
# Searches these images at this level, for this reason. Gives the share of margin closed, or `BROKEN`.
Pass = Callable[[int, np.ndarray, str], np.ndarray]


class Audit(NamedTuple):
    alarm: float  # the gain of the level below that calls for this audit
    nearest: float  # the share of the survivors audited for being nearest the boundary
    sampled: float  # and the share sampled from the rest
    safety: float  # the reach, as a multiple of the largest gain seen
    nearly: float  # an image is nearly broken within this multiple of the gain of the level below


_AUDITS = {1: Audit(0, 0.03, 0.02, 1.5, 0), 2: Audit(0.1, 0.02, 0.005, 1.25, 0.5), 3: Audit(0.2, 0.005, 0, 1, 0.1)}
_LEFT_ON_PURPOSE = 0.1  # of the gap to the boundary: a level stops early on what cannot win, which is no fault


def escalate(search: Pass, images: np.ndarray, lots: np.ndarray, effort: str) -> None:
    """`lots` orders the images for sampling."""
    closed, gain = search(0, images, "every image"), 0.0
    for level, audit in _AUDITS.items() if effort != "quick" else ():
        before, waiting = closed.copy(), closed < BROKEN
        chosen, reason = waiting & (closed + audit.nearly * gain > 1), "nearly broken"
        if effort == "thorough":
            chosen, reason = waiting.copy(), effort
        elif gain >= audit.alarm:
            chosen, reason = chosen | _audited(closed, lots, audit), "audit"
        gain = 0.0
        while chosen.any():
            closed[chosen] = np.maximum(closed[chosen], search(level, images[chosen], reason))
            waiting &= ~chosen
            gain = max(gain, (closed.clip(max=1) - before - _LEFT_ON_PURPOSE * (1 - before))[chosen].max())
            reach = audit.safety * gain
            chosen, reason = waiting & (before + reach > 1), f"within {reach:.0%} of the boundary"


def _audited(closed: np.ndarray, lots: np.ndarray, audit: Audit) -> np.ndarray:
    survivors = np.flatnonzero(closed < BROKEN)
    by_nearness = survivors[np.lexsort((lots[survivors], -closed[survivors]))]
    nearest, rest = np.split(by_nearness, [math.ceil(audit.nearest * len(survivors))])
    sampled = rest[lots[rest].argsort()[: math.ceil(audit.sampled * len(survivors))]]
    return np.isin(np.arange(len(closed)), np.concatenate([nearest, sampled]))
