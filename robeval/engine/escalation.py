"""Which survivors `auto` searches again, and how hard.

Level 0 is a cheap search of every image. The next level audits it on a few survivors: those nearest the boundary, and
a seeded sample of the rest. How much more of their margin the audit closes is how far the level below can be wrong, so
every survivor within that reach of the boundary is searched at the higher level too, which may widen the reach again.
And each image that breaks brings in the next nearest few, and as many more of the sample. A level that achieved much is
audited in turn; one that achieved little passes on only the images that it nearly broke. Where the gradients prove to
lie, no sample is trusted: every survivor is searched again.

It depends on the images' facts alone, never on shards, workers or time.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robeval.spec.threats import Threat

BROKEN = 2.0


class Passed(NamedTuple):
    closed: np.ndarray  # the share of each image's margin, or `BROKEN`
    promised: np.ndarray  # and the share that the gradients promised, for a pixel budget


Pass = Callable[[int, np.ndarray, str], Passed]  # searches at this level these images, for this reason


class Audit(NamedTuple):
    nearest: float  # images audited for being nearest the boundary, of 100 survivors; it grows as their square root
    sampled: float  # likewise, images sampled from the rest
    reach: float  # as a multiple of the largest gain seen
    nearly: float = 0  # an image is nearly broken within this multiple of the gain of the level below
    alarming_gain: float = math.inf  # either of these calls for the next level's audit
    alarming_share: float = 0.03  # of all the images attacked, broken


# For levels 1 to 3. A few-pixel search is a matter of luck, so one large gain there alarms nobody.
_DENSE = (Audit(3, 2, 1.5, 0, 0.1), Audit(2, 0.5, 1.25, 0.5, 0.2), Audit(0.5, 0, 1, 0.1))
_SPARSE = (Audit(5, 3, 0.8), Audit(25, 0, 0, 0.05, alarming_share=0.15), Audit(2, 0, 0))
_FEWEST_ALARMING = 4  # images broken
_FOLLOWERS = 3
_SURPRISE = 1.3  # gradients lie if, on most survivors, the search finds so many times what they promised
_STUCK = 0.15  # an image that closed less, though its gradient promised all, may lie on a plateau
_LEFT_ON_PURPOSE = 0.1  # of the gap to the boundary: a level stops early on what cannot win, which is no fault


def escalate(search: Pass, images: np.ndarray, lots: np.ndarray, threat: Threat, effort: str) -> None:
    """`lots` orders the images for sampling."""
    (closed, promised), gain, alarmed = search(0, images, "every image"), 0.0, True
    lying = threat.norm == "pixels" and _gradients_lie(closed[closed < BROKEN], promised[closed < BROKEN], threat)
    for level, audit in enumerate(() if effort == "quick" else _SPARSE if threat.norm == "pixels" else _DENSE, 1):
        before, survivors = closed.copy(), np.lexsort((lots, -closed))[np.sum(closed == BROKEN) :]
        chosen, reason = survivors[closed[survivors] + audit.nearly * gain > 1], "nearly broken"
        if effort == "thorough":
            chosen, reason = survivors, effort
        elif lying and level == 1:
            chosen, reason = survivors, "the gradients lie"
        elif alarmed:
            stuck = np.flatnonzero((promised >= 1) & (closed < _STUCK) & (level == 1))
            chosen, reason = np.union1d(chosen, np.concatenate([_audited(survivors, lots, audit), stuck])), "audit"
        waiting, gain = survivors, 0.0
        while len(chosen := np.sort(chosen)):
            closed[chosen] = np.maximum(closed[chosen], search(level, images[chosen], reason).closed)
            waiting = waiting[~np.isin(waiting, chosen)]
            gain = max(gain, (closed.clip(max=1) - before - _LEFT_ON_PURPOSE * (1 - before))[chosen].max())
            within_reach = np.sum(before[waiting] + audit.reach * gain > 1)
            fallen = np.sum(closed[chosen] == BROKEN)
            nearest, rest = np.split(waiting, [max(within_reach, _FOLLOWERS * fallen)])
            chosen, reason = np.concatenate([nearest, _sampled(rest, lots, _FOLLOWERS * fallen)]), "within reach"
        broken = np.sum(closed[survivors] == BROKEN)
        alarmed = gain > audit.alarming_gain or broken >= max(_FEWEST_ALARMING, audit.alarming_share * len(images))
        alarmed |= lying and level == 1


def _gradients_lie(closed: np.ndarray, promised: np.ndarray, threat: Threat) -> bool:
    """A search for one pixel tries so many that any hint will do. Only none at all weakens it."""
    surprising = closed >= _SURPRISE * promised if threat.budget > 1 else promised == 0
    return 2 * surprising.sum() > len(closed)


def _audited(survivors: np.ndarray, lots: np.ndarray, audit: Audit) -> np.ndarray:
    """`survivors` come nearest first."""
    scale = math.sqrt(len(survivors) / 100)
    nearest, rest = np.split(survivors, [math.ceil(audit.nearest * scale)])
    return np.concatenate([nearest, _sampled(rest, lots, math.ceil(audit.sampled * scale))])


def _sampled(images: np.ndarray, lots: np.ndarray, count: int) -> np.ndarray:
    return images[lots[images].argsort()[:count]]
