"""Metrics by name: a statistic of the outcomes, on all images or on one class's. Every interval comes from here."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from robeval.runs import statistics
from robeval.runs.class_means import class_mean
from robeval.runs.outcomes import Outcomes
from robeval.runs.statistics import Estimate
from robeval.spec.errors import InputError, suggest
from robeval.spec.methods import AUTO, Method
from robeval.spec.plan import Attack
from robeval.spec.threats import KINDS, Threat

WORST, _BREAKING = "worst", "breaking"


@dataclass(frozen=True)
class Metric(ABC):
    """`[METHOD/]NAME[@CLASS]`"""

    of_class: str | None = field(default=None, kw_only=True)

    sign: ClassVar[int] = 1  # −1 where less is better
    unit: ClassVar[str] = "images"

    @staticmethod
    def parse(text: str) -> "Metric":
        name, at, of_class = (part.strip() for part in text.partition("@"))
        name, named = name.lower(), {metric.name: metric for metric in (*CLEAN, *INTERFERENCE)}
        method, _, threat = name.partition("/")
        metric: Metric
        if name in named:
            metric = named[name]
        elif name.partition(":")[0] in (*KINDS, _BREAKING):
            metric = _under_threat(name, None)
        elif threat.partition(":")[0] in (*KINDS, _BREAKING):
            metric = _under_threat(threat, Method.parse(method))
        else:
            known = [*named, *(f"{kind}:{name.partition(':')[2] or 'BUDGET'}" for kind in KINDS), f"{_BREAKING}:KIND"]
            raise InputError(f"There is no metric '{text}'.{suggest(name, known)} Metrics: {', '.join(known)}.")
        return replace(metric, of_class=of_class if at else None)

    def __str__(self) -> str:
        return self.name if self.of_class is None else f"{self.name}@{self.of_class}"

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def overall(self) -> Self:
        return replace(self, of_class=None)

    @property
    def attack(self) -> Attack | None:
        """What must have run for a gate to rely on it."""
        return None

    @property
    def names_method(self) -> bool:
        return False

    @property
    def full_scale(self) -> int:
        return 1

    def flags(self, outcomes: Outcomes, label: int | None = None) -> np.ndarray | None:
        """Which images count, for a metric that is a share of images."""
        return None

    def estimate(self, outcomes: Outcomes, label: int | None = None) -> Estimate | None:
        """None where there is nothing of that class."""
        return self._estimate([outcomes], label) if self._chosen(outcomes, label).any() else None

    def change(self, before: Outcomes, after: Outcomes, label: int | None = None) -> Estimate | None:
        """Paired on the same images, which the two must hold."""
        return self._estimate([before, after], label) if self._chosen(after, label).any() else None

    def show(self, value: float, signed: bool = False) -> str:
        sign = "+" if signed else ""
        return f"{value:{sign}.1%}" if self.full_scale == 1 else f"{value:{sign}.2f}"

    def show_interval(self, estimate: Estimate, signed: bool = False) -> str:
        return f"{self.show(estimate.low, signed)} to {self.show(estimate.high, signed)}"

    def show_estimate(self, estimate: Estimate, signed: bool = False) -> str:
        return f"{self.show(estimate.value, signed)} ({self.show_interval(estimate, signed)})"

    def _chosen(self, outcomes: Outcomes, label: int | None) -> np.ndarray:
        return np.ones(len(outcomes.labels), bool) if label is None else outcomes.labels == label

    def _estimate(self, sides: list[Outcomes], label: int | None) -> Estimate:
        """Of one run, or the second less the first."""
        chosen = self._chosen(sides[0], label)
        flags = [np.asarray(self.flags(side, label))[chosen] for side in sides]
        return statistics.proportion(*flags) if len(sides) == 1 else statistics.paired_proportions(*flags)


@dataclass(frozen=True)
class Accuracy(Metric):
    name = "accuracy"

    def flags(self, outcomes: Outcomes, label: int | None = None) -> np.ndarray:
        return outcomes.correct


@dataclass(frozen=True)
class ClassMean(Metric):
    is_f1: bool

    @property
    def name(self) -> str:
        return "macro_f1" if self.is_f1 else "balanced_accuracy"

    def flags(self, outcomes: Outcomes, label: int | None = None) -> np.ndarray | None:
        """One class's balanced accuracy is its recall."""
        return None if self.is_f1 or label is None else outcomes.correct

    def _estimate(self, sides: list[Outcomes], label: int | None) -> Estimate:
        if self.flags(sides[0], label) is not None:
            return super()._estimate(sides, label)
        return class_mean(sides[0].labels, [np.asarray(side.predictions) for side in sides], self.is_f1, label)


@dataclass(frozen=True)
class UnderThreat(Metric):
    threat: Threat
    method: Method | None = None  # None is the worst case of all

    @property
    def name(self) -> str:
        name = f"{_BREAKING}:{self.threat}" if self.threat.is_open else str(self.threat)
        return f"{self.method}/{name}" if self.method else name

    @property
    def attack(self) -> Attack:
        return Attack(self.method or AUTO, self.threat)

    @property
    def names_method(self) -> bool:
        return self.method is not None


@dataclass(frozen=True)
class BreakingPoint(UnderThreat):
    """The median over all images. A misclassified one counts as 0, and an unbroken one as the search's limit.

    A change is a share of the earlier value.
    """

    def show(self, value: float, signed: bool = False) -> str:
        if signed:
            return f"over {value:+.0%}" if value >= statistics.LARGEST_RISE else f"{value:+.1%}"
        return f"over {self.threat.spelt(value)}" if value >= self.threat.budget else self.threat.spelt(value)

    def _estimate(self, sides: list[Outcomes], label: int | None) -> Estimate:
        chosen, limit = self._chosen(sides[0], label), self.threat.budget
        curves = [side.curves[self.method, self.threat.kind] for side in sides]
        *before, points = (np.minimum(curve.broken_at, curve.searched_to)[chosen].clip(max=limit) for curve in curves)
        return statistics.paired_medians(before[0], points, limit) if before else statistics.median(points, limit)


@dataclass(frozen=True)
class RobustAccuracy(UnderThreat):
    def flags(self, outcomes: Outcomes, label: int | None = None) -> np.ndarray:
        return outcomes.held(self.threat, self.method)


@dataclass(frozen=True)
class Interference(Metric):
    is_area: bool

    sign, unit = -1, "pairs"

    @property
    def name(self) -> str:
        return "interference_area" if self.is_area else "interference_share"

    @property
    def full_scale(self) -> int:
        return 100 if self.is_area else 1

    def _chosen(self, outcomes: Outcomes, label: int | None) -> np.ndarray:
        assert outcomes.pairs
        ends = np.stack([outcomes.pairs["first_label"], outcomes.pairs["second_label"]])
        return np.ones(ends.shape[1], bool) if label is None else (ends == label).any(axis=0)

    def _estimate(self, sides: list[Outcomes], label: int | None) -> Estimate:
        chosen, tables = self._chosen(sides[0], label), [side.pairs or {} for side in sides]
        *before, values = (table[self.name][chosen] for table in tables)
        first, second = (tables[0][end][chosen] for end in ("first", "second"))
        extremes = -self.full_scale * len(before), self.full_scale
        return statistics.mean_over_pairs(values - sum(before), first, second, extremes)


ACCURACY, AREA = Accuracy(), Interference(is_area=True)
CLEAN = (ACCURACY, ClassMean(is_f1=False), ClassMean(is_f1=True))
INTERFERENCE = (AREA, Interference(is_area=False))


def metric_of(threat: Threat, method: Method | None = None) -> UnderThreat:
    return BreakingPoint(threat, method) if threat.is_open else RobustAccuracy(threat, method)


def _under_threat(name: str, method: Method | None) -> UnderThreat:
    threat = Threat.parse(name.removeprefix(f"{_BREAKING}:"))
    if threat.is_open != name.startswith(_BREAKING):
        example = f"{threat.kind}:{threat.example}"
        raise InputError(f"There is no metric '{name}'. Write {example} or {_BREAKING}:{threat.kind}.")
    return metric_of(threat, method)


def available(outcomes: Outcomes) -> list[Metric]:
    """With each threat's worst case over the methods, and then each method's own figure."""
    clean = CLEAN if outcomes.predictions is not None else ()
    interference = INTERFERENCE if outcomes.pairs is not None and len(outcomes.classes) > 2 else ()
    worst_cases = dict.fromkeys(metric_of(threat) for _, threat in outcomes.attacks)
    by_method = [metric_of(threat, method) for method, threat in outcomes.attacks]
    return [*clean, *interference, *worst_cases, *by_method]


def headline(outcomes: Outcomes) -> dict[Metric, Estimate]:
    measured = {metric: metric.estimate(outcomes) for metric in available(outcomes) if not metric.names_method}
    return {metric: estimate for metric, estimate in measured.items() if estimate}
