"""The gate's thresholds, as typed."""

import math
from dataclasses import dataclass

from robeval.runs.metrics import BreakingPoint, Metric
from robeval.spec.errors import InputError
from robeval.spec.plan import Attack
from robeval.spec.settings import Settings
from robeval.spec.threats import Threat


@dataclass(frozen=True)
class Threshold:
    kind: str  # min, max or max-drop
    metric: Metric
    bound: float

    @classmethod
    def parse(cls, kind: str, name: str, text: str) -> "Threshold":
        metric = Metric.parse(name)
        if kind == ("max" if metric.sign > 0 else "min"):
            better, flag = ("higher", "min") if metric.sign > 0 else ("lower", "max")
            raise InputError(f"--{kind} {name} would pass a worse model, because {better} is better. Use --{flag}.")
        if (attack := metric.attack) and not attack.method.applies_to(attack.threat):
            raise InputError(f"{name} does not apply: {attack.method} does not attack {attack.threat}.")
        if isinstance(metric, BreakingPoint) and kind == "min":
            if not (budget := Threat.parse(f"{metric.threat}:{text}").budget):
                raise InputError(f"--min {name}={text} could never fail.")
            if budget >= metric.threat.budget:
                raise InputError(f"--min {name}={text} is not below the search's limit of {metric.threat.budget:g}.")
            return cls(kind, metric, budget)
        try:
            bound = float(text.removesuffix("%")) * (metric.full_scale / 100 if text.endswith("%") else 1)
        except ValueError:
            bound = math.nan
        if not 0 <= bound <= metric.full_scale:
            example = "a number from 0 to 100" if metric.full_scale == 100 else "a rate such as 40% or 0.4"
            raise InputError(f"--{kind} {name}={text}: the value must be {example}.")
        if kind != "min" and bound == metric.full_scale and not text.endswith("%"):
            raise InputError(f"--{kind} {name}={text} could never fail. Did you mean 1%?")
        return cls(kind, metric, bound)

    def __str__(self) -> str:
        return f"{self.kind} {self.metric}"

    @property
    def attack(self) -> Attack | None:
        return self.metric.attack


def thresholds_of(settings: Settings, flags: Settings) -> list[Threshold]:
    """`settings` holds the flags' thresholds and the file's. A flag overrides the file, however either spells it."""
    thresholds: list[Threshold] = []
    for kind, key in (("min", "min"), ("max", "max"), ("max-drop", "max_drop")):
        typed = getattr(flags, key)
        stored = {name: text for name, text in getattr(settings, key).items() if name not in typed}
        thresholds += (_by_metric(kind, stored) | _by_metric(kind, typed)).values()
    return thresholds


def _by_metric(kind: str, table: dict[str, str]) -> dict[Metric, Threshold]:
    thresholds, spellings = dict[Metric, Threshold](), dict[Metric, str]()
    for name, text in table.items():
        threshold = Threshold.parse(kind, name, text)
        if not math.isclose(thresholds.setdefault(threshold.metric, threshold).bound, threshold.bound):
            both = f"{spellings[threshold.metric]} and {name}={text}"
            raise InputError(f"--{kind} gives one metric twice, in two spellings: {both}. Keep one of them.")
        spellings[threshold.metric] = f"{name}={text}"
    return thresholds
