"""Which survivors `auto` searches again, and how hard.

Level 0 is a cheap search of every image. The next level audits it on a few survivors: those nearest the boundary, and
a seeded sample of the rest. How much more of their margin the audit closes is how far the level below can be wrong, so
every survivor within that reach of the boundary is searched at the higher level too, which may widen the reach again.
And each image that breaks brings in the next nearest few, and as many more of the sample. A level that achieved much is
audited in turn; one that achieved little passes on only the images that it nearly broke. Where the gradients prove to
lie, no sample is trusted: every survivor is searched again.

Breaking points get the same audit, with their own history's measure of a gain.

After each block, the audit looks at all the images so far, and asks only for the searches that they have not had. It
depends on the history alone, never on shards, workers or time.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robeval.search.passes import BROKEN, History, Pass, Route


class Rule(NamedTuple):
    nearest: float  # images audited for being nearest the boundary, of 100 survivors; it grows as their square root
    sampled: float  # likewise, images sampled from the rest
    reach: float  # as a multiple of the largest gain seen
    nearly: float = 0  # an image is nearly broken within this multiple of the gain of the level below
    close: float = 0  # and so is one whose curve has an example within this multiple of the budget
    alarming_gain: float = math.inf  # either of these calls for the next level's audit
    alarming_share: float = 0.03  # of all the images attacked, broken


# For levels 1 to 3, tuned together with the levels. tests/test_audit.py simulates what they miss.
_DENSE = (
    Rule(nearest=3, sampled=2, reach=1.5, alarming_gain=0.1),
    Rule(nearest=2, sampled=0.5, reach=1.25, nearly=0.5, alarming_gain=0.2),
    Rule(nearest=0.5, sampled=0, reach=1, nearly=0.1),
)
# A few-pixel search is a matter of luck, so one large gain there alarms nobody.
_SPARSE = (
    Rule(nearest=5, sampled=3, reach=0.8, close=1.4),
    Rule(nearest=25, sampled=0, reach=0, nearly=0.05, close=1.2, alarming_share=0.15),
    Rule(nearest=2, sampled=0, reach=0),
)
# For breaking points.
_DENSE_CURVE = (
    Rule(nearest=0, sampled=3, reach=1, alarming_gain=0.08, alarming_share=0.1),
    Rule(nearest=0, sampled=2, reach=0.7),
)
_SPARSE_CURVE = (
    Rule(nearest=0, sampled=3, reach=0.2, alarming_gain=0.3, alarming_share=1),
    Rule(nearest=0, sampled=2, reach=0.2),
)
_RULES = {(False, False): _DENSE, (False, True): _SPARSE, (True, False): _DENSE_CURVE, (True, True): _SPARSE_CURVE}
_FEWEST_ALARMING = 4  # images broken
_FOLLOWERS = 3
_SURPRISE = 1.3  # gradients lie if, on most survivors, the search finds so many times what they promised
_STUCK = 0.15  # an image that closed less, though its gradient promised all, may lie on a plateau
_ROUGH = 1.05  # on the benchmark's ordinary models, a budget seldom proves a breaking point so far wrong
_PATIENT_LEVEL = 2


def auto_passes(
    history: History, among: np.ndarray, ranks: np.ndarray, effort: str, side_readouts: int
) -> Iterator[Pass]:
    """The caller adds each pass to the history before it takes the next. Samples take the lowest `ranks`."""
    yield from Audit(history, Route(), ranks, effort).passes(among)
    # Gradients may vanish on a few images only, which a sample would miss. Until a dead layer wakes, the logits stand
    # still, so the first level took such an image for hopeless.
    dead = history.dead & ~history.flat & history.waiting(_PATIENT_LEVEL, Route(dead_layer=True))
    if effort == "standard" and dead.any():
        yield Pass(np.flatnonzero(dead), "a dead layer", _PATIENT_LEVEL, Route(dead_layer=True))
    yield from Audit(history, Route(black_box=True), ranks, effort).passes(history.flat)
    for side in range(side_readouts):
        yield from Audit(history, Route(side=side), ranks, effort).passes(among)


class Audit:
    def __init__(self, history: History, route: Route, ranks: np.ndarray, effort: str) -> None:
        self.history, self.route, self.ranks, self.effort = history, route, ranks, effort
        self.closed, self.promised = history.closed[route], history.promised[route]
        self.rules = _RULES[history.threat.is_open, history.threat.is_sparse]

    def passes(self, among: np.ndarray) -> Iterator[Pass]:
        if not len(new := np.flatnonzero(among & self.history.waiting(0, self.route))):
            return
        yield Pass(new, "every image", 0, self.route)
        if self.effort == "quick":
            return
        gain, is_alarmed, are_lying = 0.0, True, self._gradients_lie()
        for level, rule in enumerate(self.rules, 1):
            before = self.history.before(level, self.route)
            survivors = np.flatnonzero(before < BROKEN)
            survivors = survivors[np.lexsort((self.ranks[survivors], -before[survivors]))]  # the nearest first
            is_close = self.history.broken_at <= self._close_limit(level)
            chosen, reason = survivors[((before + rule.nearly * gain > 1) | is_close)[survivors]], "nearly broken"
            if self.effort == "thorough":
                chosen, reason = survivors, self.effort
            elif are_lying and level == 1:
                chosen, reason = survivors, "the gradients lie"
            elif is_alarmed:
                chosen, reason = np.concatenate([chosen, self._audited(level, before, survivors)]), "audit"
            yield from self._widening(level, before, survivors, Pass(chosen, reason, level, self.route))

            gain, broken = self.history.gain(level, self.route), self.history.fallen(level, self.route).sum()
            alarming_count = max(_FEWEST_ALARMING, rule.alarming_share * np.sum(before >= 0))
            is_alarmed = gain > rule.alarming_gain or broken >= alarming_count or (are_lying and level == 1)

    def _close_limit(self, level: int) -> float:
        """Where a dense curve has proved rough, no image that is as near as those it missed is left to a sample."""
        threat, overturned = self.history.threat, self.history.overturned
        is_rough = not threat.is_sparse and not threat.is_open and overturned > _ROUGH * threat.budget
        return overturned if is_rough and level <= _PATIENT_LEVEL else self.rules[level - 1].close * threat.budget

    def _widening(self, level: int, before: np.ndarray, survivors: np.ndarray, first: Pass) -> Iterator[Pass]:
        """After the `first` pass, whatever is within reach, and the followers of each image that falls."""
        chosen, reason = first.images, first.reason
        while True:
            chosen = np.unique(self._waiting(level, chosen))
            if len(chosen):
                yield first._replace(images=chosen, reason=reason)
            waiting = self._waiting(level, survivors)
            within_reach = np.sum(
                before[waiting] + self.rules[level - 1].reach * self.history.gain(level, self.route) > 1
            )
            followers = _FOLLOWERS * self.history.fallen(level, self.route)[chosen].sum()
            nearest, rest = np.split(waiting, [max(within_reach, followers)])
            chosen, reason = np.concatenate([nearest, self._sample(rest, followers)]), "within reach"
            if not len(chosen):
                return

    def _waiting(self, level: int, images: np.ndarray) -> np.ndarray:
        return images[self.history.waiting(level, self.route)[images]]

    def _audited(self, level: int, before: np.ndarray, survivors: np.ndarray) -> np.ndarray:
        rule, scale = self.rules[level - 1], math.sqrt(len(survivors) / 100)
        nearest, rest = np.split(survivors, [math.ceil(rule.nearest * scale)])
        stuck = np.flatnonzero((self.promised >= 1) & (before < _STUCK) & (level == 1))
        return np.concatenate([nearest, self._sample(rest, math.ceil(rule.sampled * scale)), stuck])

    def _sample(self, images: np.ndarray, count: int) -> np.ndarray:
        return images[self.ranks[images].argsort(stable=True)[:count]]

    def _gradients_lie(self) -> bool:
        """A search for one pixel tries so many that any hint will do. Only none at all weakens it."""
        threat, survived = self.history.threat, self.closed[0] < BROKEN
        closed, promised = self.closed[0, survived], self.promised[survived]
        surprising = closed >= _SURPRISE * promised if threat.budget > 1 else promised == 0
        return threat.is_sparse and not threat.is_open and 2 * surprising.sum() > len(closed)
