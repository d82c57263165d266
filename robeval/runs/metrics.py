"""Metrics by name, from per-image outcomes."""

from dataclasses import dataclass, replace

import numpy as np

from robeval.runs import statistics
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
        estimate = statistics.from_resamples(*self._resampled(metric, of_class), int(chosen.sum()))
        if metric.base in INTERFERENCE:
            return estimate
        # Resampling sees no doubt in a perfect score, however few the images.
        low, high = statistics.wilson(min(estimate.value, 1), estimate.total)
        return estimate._replace(low=min(low, estimate.low), high=max(high, estimate.high))

    def change_from(self, before: "Outcomes", metric: Metric, of_class: int | None = None) -> Estimate | None:
        """Paired on the same images."""
        chosen = self._chosen(metric, of_class)
        if not chosen.any():
            return None
        old_flags, flags = before.flags(metric, of_class), self.flags(metric, of_class)
        if flags is not None and old_flags is not None:
            return statistics.paired_proportions(old_flags[chosen], flags[chosen])
        (old, old_resamples), (new, resamples) = (side._resampled(metric, of_class) for side in (before, self))
        return statistics.from_resamples(new - old, resamples - old_resamples, int(chosen.sum()))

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

    def _resampled(self, metric: Metric, of_class: int | None) -> tuple[float, np.ndarray]:
        if self.pairs is not None and metric.base in INTERFERENCE:
            chosen = self._chosen(metric, of_class)
            values, first, second = (self.pairs[key][chosen] for key in (str(metric.base), "first", "second"))
            resamples = [np.average(values, weights=weights) for weights in statistics.pair_weights(first, second)]
            return values.mean(), np.array(resamples)
        count = len(self.labels)
        resamples = [self._class_mean(metric, of_class, weights) for weights in statistics.image_weights(count)]
        return self._class_mean(metric, of_class, np.ones(count)), np.array(resamples)

    def _class_mean(self, metric: Metric, of_class: int | None, weights: np.ndarray) -> float:
        """Recall over the classes in the labels, or F1 over those in the labels or the predictions."""
        right, actual, predicted = self.class_counts(weights)
        hits, totals = (2 * right, actual + predicted) if metric.base == "macro_f1" else (right, actual)
        counted = totals > 0 if of_class is None else [of_class]
        return float((hits[counted] / totals[counted]).mean())

    def class_counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each class: the images that it got right, that it has, and that it was predicted for."""
        assert self.predictions is not None
        count, decided = len(self.classes), self.predictions >= 0
        return (
            np.bincount(self.labels, weights * (self.predictions == self.labels), count),
            np.bincount(self.labels, weights, count),
            np.bincount(self.predictions[decided], weights[decided], count),
        )
