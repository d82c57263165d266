"""A pass is one search of some images. A history holds what the passes of one attack have shown."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from robeval.runs.files import Table
from robeval.runs.weak_searches import often
from robeval.spec.threats import Threat

LEVELS = 4
BROKEN = 2.0  # in place of the share of a margin that was closed
_LEFT_ON_PURPOSE = 0.1  # of the gap to the boundary: a level stops early on what cannot win, which is no fault
_TOLERANCE = 0.02  # these are shares of a breaking point
_MUCH_DENSE, _MUCH_SPARSE = 0.1, 0.4  # beyond what luck alone gains on ordinary models
_UNBROKEN = 1.01  # past the boundary, so that every level takes the image
# A budget gets its own search on images whose breaking points are within this factor of it, plus so much. That is
# beyond what a longer search gains on the benchmark's ordinary models, and on one that rounds its input coarsely.
_NEAR_DENSE, _NEAR_SPARSE = (2, 0), (2, 1)
_WIDENING = 1.5  # of the farthest breaking point that a budget has proved wrong


def near_limit(threat: Threat) -> float:
    factor, further = _NEAR_SPARSE if threat.is_sparse else _NEAR_DENSE
    return factor * threat.budget + further


class Route(NamedTuple):
    """How a search reaches the model. Each route is audited by itself."""

    black_box: bool = False  # without gradients, even where the model has them
    side: int | None = None  # on this side readout, in place of the logits
    dead_layer: bool = False


class Pass(NamedTuple):
    images: np.ndarray
    reason: str
    level: int = 0
    route: Route = Route()


class History:
    def __init__(self, threat: Threat, broken_at: np.ndarray) -> None:
        """A method's budgets share `broken_at`. It is 0 for an image that is not to be attacked, or not yet."""
        self.threat, self.broken_at, count = threat, broken_at, len(broken_at)
        # For each level and image: the share of its margin that the search closed, `BROKEN`, or NaN if there was none.
        self.closed = defaultdict[Route, np.ndarray](lambda: np.full((LEVELS, count), np.nan, np.float32))
        self.promised = defaultdict[Route, np.ndarray](lambda: np.zeros(count, np.float32))  # by the first gradients
        self.dead, self.flat = np.zeros((2, count), bool)
        self.overturned = 0.0  # the largest breaking point of a curve that this budget has proved wrong

    @property
    def standing(self) -> np.ndarray:
        return ~self.threat.allows(self.broken_at)

    def waiting(self, level: int = 0, route: Route = Route()) -> np.ndarray:  # noqa: B008
        """The images that stand, and have not had this search."""
        return self.standing & np.isnan(self.closed[route][level])

    def add(self, done: Pass, searched: Table, found: Table | None) -> None:
        distances = np.full(len(self.broken_at), np.inf)
        if found:
            np.minimum.at(distances, found["image"], found["distance"])
        was_wrong = np.isfinite(self.broken_at) & self.threat.allows(distances)
        self.overturned = self.broken_at[was_wrong].max(initial=self.overturned)
        np.minimum(self.broken_at, distances, out=self.broken_at)
        images = searched["image"]
        self.closed[done.route][done.level, images] = self._result(searched, distances[images])
        if done.level == 0:
            self.promised[done.route][images] = searched["promised"]
        self.dead[images] |= often("dead", searched)
        self.flat[images] |= often("flat", searched)

    def _result(self, searched: Table, distances: np.ndarray) -> np.ndarray:
        return np.where(self.standing[searched["image"]], searched["closed"], BROKEN)

    def before(self, level: int, route: Route) -> np.ndarray:
        """How near to falling the levels below left each image. It falls at 1."""
        return np.fmax.reduce(self.closed[route][:level])

    def gain(self, level: int, route: Route) -> float:
        """The most that this level has closed of any margin, beyond the levels below it."""
        before = self.before(level, route)
        gains = self.closed[route][level].clip(max=1) - before - _LEFT_ON_PURPOSE * (1 - before)
        return float(np.nanmax(gains, initial=0))

    def fallen(self, level: int, route: Route) -> np.ndarray:
        return self.closed[route][level] == BROKEN


class CurveHistory(History):
    """Of a search for breaking points, where `closed` holds each search's least distance.

    Every image is then as near to falling as the tolerance, and falls to a level that shrinks its distance by much.
    """

    @property
    def standing(self) -> np.ndarray:
        return self.broken_at > 0

    def _result(self, searched: Table, distances: np.ndarray) -> np.ndarray:
        return distances

    def before(self, level: int, route: Route) -> np.ndarray:
        distances = np.fmin.reduce(self.closed[route][:level])
        return np.select([np.isnan(distances), np.isinf(distances)], [np.nan, _UNBROKEN], 1 - _TOLERANCE)

    def gain(self, level: int, route: Route) -> float:
        """The mean, since a curve rests on all of its images."""
        gains = self._gains(level, route)
        return float(np.nanmean(gains)) if np.isfinite(gains).any() else 0

    def fallen(self, level: int, route: Route) -> np.ndarray:
        return self._gains(level, route) > (_MUCH_SPARSE if self.threat.is_sparse else _MUCH_DENSE)

    def _gains(self, level: int, route: Route) -> np.ndarray:
        """NaN for the images that the level did not search, and those that it had to."""
        before = np.fmin.reduce(self.closed[route][:level])
        after = self.closed[route][level] + self.threat.is_sparse  # one pixel is luck, and a large share of a few
        return (1 - after / np.where(np.isinf(before), np.nan, before)).clip(0)

    def near(self, budget: History) -> np.ndarray:
        """The images of which the curve cannot say that they survive this budget."""
        distances = np.fmin.reduce(self.closed[Route()])
        is_far = distances > max(near_limit(budget.threat), _WIDENING * budget.overturned)
        return ~(is_far & np.isfinite(distances)) | self.dead | self.flat
