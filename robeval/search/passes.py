"""A pass is one search of some images. A history holds what the passes of one attack have shown."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from robeval.runs.files import Table
from robeval.runs.weak_searches import often
from robeval.spec.threats import Threat

LEVELS = 4
BROKEN = 2.0  # in place of the share of a margin that was closed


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

    @property
    def standing(self) -> np.ndarray:
        return ~self.threat.allows(self.broken_at)

    def waiting(self, level: int = 0, route: Route = Route()) -> np.ndarray:  # noqa: B008
        """The images that stand, and have not had this search."""
        return self.standing & np.isnan(self.closed[route][level])

    def add(self, done: Pass, searched: Table, found: Table | None) -> None:
        if found:
            np.minimum.at(self.broken_at, found["image"], found["distance"])
        images = searched["image"]
        self.closed[done.route][done.level, images] = np.where(self.standing[images], searched["closed"], BROKEN)
        if done.level == 0:
            self.promised[done.route][images] = searched["promised"]
        self.dead[images] |= often("dead", searched)
        self.flat[images] |= often("flat", searched)
