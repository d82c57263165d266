"""Metrics by name, from per-image outcomes."""

from dataclasses import dataclass, replace

import numpy as np

from robeval.runs import statistics
from robeval.runs.class_means import class_mean
from robeval.runs.files import Table
from robeval.runs.statistics import Estimate
from robeval.spec.errors import InputError, suggest
from robeval.spec.methods import Method
from robeval.spec.threats import NORMS, Threat

CLEAN = ("accuracy", "balanced_accuracy", "macro_f1")
INTERFERENCE = ("interference_area", "interference_share")
WORST = "worst"


@dataclass(frozen=True)
class Metric:
    """`[METHOD/]NAME[@CLASS]`"""

    base: str | Threat
    method: Method | None = None
    of_class: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Metric":
        name, at, of_class = (part.strip() for part in text.partition("@"))
        name, suffix = name.lower(), of_class if at else None
        if name in CLEAN + INTERFERENCE:
            return cls(name, None, suffix)
        if name.partition(":")[0] in NORMS:
            return cls(Threat.parse(name), None, suffix)
        method, _, threat = name.partition("/")
        if threat.partition(":")[0] in NORMS:
            return cls(Threat.parse(threat), Method.parse(method), suffix)
        known = [*CLEAN, *INTERFERENCE, *(f"{norm}:{name.partition(':')[2] or 'BUDGET'}" for norm in NORMS)]
        raise InputError(f"There is no metric '{text}'.{suggest(name, known)} Metrics: {', '.join(known)}.")

    def __str__(self) -> str:
        name = f"{self.method}/{self.base}" if self.method else str(self.base)
        return name if self.of_class is None else f"{name}@{self.of_class}"

    @property
    def overall(self) -> "Metric":
        return replace(self, of_class=None)

    @property
    def sign(self) -> int:
        """1 where more is better, else −1."""
        return -1 if self.base in INTERFERENCE else 1

    @property
    def full_scale(self) -> int:
        return 100 if self.base == "interference_area" else 1

    def show(self, value: float, signed: bool = False) -> str:
        sign = "+" if signed else ""
        return f"{value:{sign}.2f}" if self.full_scale == 100 else f"{value:{sign}.1%}"

    def show_interval(self, estimate: Estimate, signed: bool = False) -> str:
        return f"{self.show(estimate.low, signed)} to {self.show(estimate.high, signed)}"

    def show_estimate(self, estimate: Estimate, signed: bool = False) -> str:
        return f"{self.show(estimate.value, signed)} ({self.show_interval(estimate, signed)})"


@dataclass(frozen=True)
class Outcomes:
    """All that metrics need of a run. It holds no pixel and no file name."""

    classes: list[str]
    labels: np.ndarray
    predictions: np.ndarray | None  # None where the labels are the model's own predictions
    held: dict[Metric, np.ndarray]  # for each threat, and each method on it: classified correctly and not broken
    pairs: Table | None  # first, second, interference_area, interference_share

    @property
    def available(self) -> list[Metric]:
        clean = CLEAN if self.predictions is not None else ()
        interference = INTERFERENCE if self.pairs is not None and len(self.classes) > 2 else ()
        return [*map(Metric, clean + interference), *self.held]

    def estimate(self, metric: Metric, of_class: int | None = None) -> Estimate | None:
        """None where the class has no images."""
        chosen = self._chosen(metric, of_class)
        if not chosen.any():
            return None
        if (flags := self.flags(metric, of_class)) is not None:
            return statistics.proportion(flags[chosen])
        return _resampled([self], metric, of_class, chosen)

    def change_from(self, before: "Outcomes", metric: Metric, of_class: int | None = None) -> Estimate | None:
        """Paired on the same images."""
        chosen = self._chosen(metric, of_class)
        if not chosen.any():
            return None
        old_flags, flags = before.flags(metric, of_class), self.flags(metric, of_class)
        if flags is not None and old_flags is not None:
            return statistics.paired_proportions(old_flags[chosen], flags[chosen])
        return _resampled([before, self], metric, of_class, chosen)

    def flags(self, metric: Metric, of_class: int | None = None) -> np.ndarray | None:
        """Which images count, for a metric that is a share of images."""
        if isinstance(metric.base, Threat):
            return self.held[metric.overall]
        is_share = metric.base == "accuracy" or (metric.base == "balanced_accuracy" and of_class is not None)
        return self.labels == self.predictions if is_share else None

    def _chosen(self, metric: Metric, of_class: int | None) -> np.ndarray:
        """Of the images, or of the pairs."""
        pairs = self.pairs if metric.base in INTERFERENCE else None
        labels = self.labels[None] if pairs is None else self.labels[[pairs["first"], pairs["second"]]]
        return np.ones(labels.shape[1], bool) if of_class is None else (labels == of_class).any(axis=0)

    def class_counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the images that it got right, that it has, and that it was predicted for."""
        assert self.predictions is not None
        right, decided = self.labels[self.predictions == self.labels], self.predictions[self.predictions >= 0]
        count = len(self.classes)
        return np.bincount(right, None, count), np.bincount(self.labels, None, count), np.bincount(decided, None, count)


def _resampled(sides: list[Outcomes], metric: Metric, of_class: int | None, chosen: np.ndarray) -> Estimate:
    """Of one run, or the second less the first."""
    if metric.base not in INTERFERENCE:
        predictions = [side.predictions for side in sides if side.predictions is not None]
        return class_mean(sides[0].labels, predictions, metric.base == "macro_f1", of_class)
    pairs = [{column: values[chosen] for column, values in (side.pairs or {}).items()} for side in sides]
    *before, values = (table[str(metric.base)] for table in pairs)
    extremes = -metric.full_scale * len(before), metric.full_scale
    return statistics.mean_over_pairs(values - sum(before), pairs[0]["first"], pairs[0]["second"], extremes)
