"""What became of each image. Statuses, metrics and curves all derive from this. It holds no pixel and no file name."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robeval.runs.files import Table, rows_of
from robeval.spec.methods import Method
from robeval.spec.plan import Attack
from robeval.spec.threats import ROUNDING_SLACK, Threat

PAIR_COLUMNS = ("first", "second", "first_label", "second_label", "interference_area", "interference_share")


class Curve(NamedTuple):
    """Two budgets for each image, under one kind of threat."""

    broken_at: np.ndarray  # the least that a confirmed example needs: 0 if misclassified, and ∞ if there is none
    searched_to: np.ndarray  # the most at which the image was attacked


@dataclass(frozen=True)
class Outcomes:
    classes: list[str]
    images: np.ndarray  # their places in the data, rising
    labels: np.ndarray
    predictions: np.ndarray | None  # None where the labels are the model's own predictions
    attacks: tuple[Attack, ...]
    curves: dict[tuple[Method | None, str], Curve]  # by method and kind; None is the worst case of all methods
    pairs: Table | None

    @property
    def correct(self) -> np.ndarray:
        return self.labels == (self.labels if self.predictions is None else self.predictions)

    def held(self, threat: Threat, method: Method | None = None) -> np.ndarray:
        """An image that was not searched this far has not held."""
        curve = self.curves[method, threat.kind]
        return ~threat.allows(curve.broken_at) & (threat.budget <= curve.searched_to + ROUNDING_SLACK)

    def statuses(self, threat: Threat) -> np.ndarray:
        is_broken = threat.allows(self.curves[None, threat.kind].broken_at)
        conditions = [~self.correct, is_broken, self.held(threat)]
        return np.select(conditions, ["misclassified", "broken", "survived"], "unsearched")

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the images that it got right, that it has, and that it was predicted for."""
        assert self.predictions is not None
        right, decided = self.labels[self.correct], self.predictions[self.predictions >= 0]
        count = len(self.classes)
        return np.bincount(right, None, count), np.bincount(self.labels, None, count), np.bincount(decided, None, count)

    def shared_with(self, other: "Outcomes") -> "Outcomes":
        """On the images and the pairs that both have, in an order that both agree on."""
        rows, pairs = np.isin(self.images, other.images), self.pairs
        # Without labels, each model chooses its own pairs.
        if pairs and other.pairs and self.predictions is not None:
            own, others = (side["first"] * 2**32 + side["second"] for side in (pairs, other.pairs))
            pairs = rows_of(pairs, np.isin(own, others))
        return replace(
            self,
            images=self.images[rows],
            labels=self.labels[rows],
            predictions=None if self.predictions is None else self.predictions[rows],
            curves={key: Curve(*(budgets[rows] for budgets in curve)) for key, curve in self.curves.items()},
            pairs=pairs,
        )
