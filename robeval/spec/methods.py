"""The attack methods by name, so that a request is checked before torch is imported."""

import math
from dataclasses import dataclass, field

from robeval.spec.errors import InputError, suggest
from robeval.spec.threats import NORMS, Threat

DENSE = ("linf", "l2")
SPARSE = ("pixels",)


@dataclass(frozen=True)
class Kind:
    norms: tuple[str, ...]
    defaults: dict[str, float] = field(default_factory=dict)
    needs_gradients: bool = True
    minimal: bool = False  # it seeks the smallest change, so one run answers every budget
    largest_budget: float = math.inf
    prefers_gradients: bool = False  # it can do without, but is weaker then

    @property
    def uses_gradients(self) -> bool:
        return self.needs_gradients or self.prefers_gradients


# A `step_size` is a share of the budget.
KINDS = {
    "auto": Kind(NORMS, needs_gradients=False, prefers_gradients=True),
    "fgsm": Kind(DENSE),
    "ifgsm": Kind(DENSE, {"steps": 10, "step_size": 0.25}),
    "mifgsm": Kind(DENSE, {"steps": 10, "step_size": 0.25, "decay": 1.0}),
    "pgd": Kind(DENSE, {"steps": 40, "step_size": 0.25, "restarts": 1}),
    "apgd": Kind(DENSE, {"steps": 100, "targets": 9}),
    "square": Kind(DENSE, {"queries": 5000, "p": 0.8}, needs_gradients=False),
    "deepfool": Kind(DENSE, {"steps": 50, "overshoot": 0.02, "classes": 10}, minimal=True),
    "jsma": Kind(SPARSE, {"shortlist": 128}, minimal=True),
    "one-pixel": Kind(SPARSE, {"population": 400, "generations": 100, "f": 0.5}, needs_gradients=False),
    "sparse-rs": Kind(SPARSE, {"queries": 10_000, "alpha": 0.3}, needs_gradients=False),
    "exhaustive": Kind(SPARSE, needs_gradients=False, largest_budget=1),
}
_LEAST = {"decay": 0, "overshoot": 0, "targets": 0, "population": 4, "classes": 2, "shortlist": 2}
_MOST = {"p": 1, "alpha": 1, "population": 10_000, "shortlist": 2048}


@dataclass(frozen=True)
class Method:
    """A method with the parameters that differ from its defaults."""

    name: str
    changes: tuple[tuple[str, float], ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Method":
        name, _, assignments = text.lower().replace(" ", "").partition(":")
        if name not in KINDS:
            raise InputError(f"There is no method '{name}'.{suggest(name, KINDS)} Methods: {', '.join(KINDS)}.")
        given = dict(_parameter(name, assignment) for assignment in assignments.split(",") if assignment)
        return cls(name, tuple(sorted(item for item in given.items() if item[1] != KINDS[name].defaults[item[0]])))

    def __str__(self) -> str:
        changes = ",".join(f"{key}={value}" for key, value in self.changes)
        return f"{self.name}:{changes}" if changes else self.name

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    def applies_to(self, threat: Threat) -> bool:
        return threat.norm in self.kind.norms and threat.budget <= self.kind.largest_budget

    @property
    def parameters(self) -> dict[str, float]:
        return self.kind.defaults | dict(self.changes)


def _parameter(method: str, assignment: str) -> tuple[str, float]:
    defaults = KINDS[method].defaults
    key, _, text = assignment.partition("=")
    key = key.replace("-", "_")
    if key not in defaults:
        raise InputError(f"{method} has no parameter '{key}'. It takes: {', '.join(defaults) or 'none'}.")
    number = type(defaults[key])
    least, most = _LEAST.get(key, 1 if number is int else 1e-9), _MOST.get(key, 10**7)
    try:
        value = number(text)
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        whole = "whole " if number is int else ""
        raise InputError(f"{method}: {key} must be a {whole}number from {least} to {most:,}, not '{text}'.")
    return key, value
