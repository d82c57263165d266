"""What a run measures: every setting that affects its results, but for the model and the data."""

from dataclasses import dataclass
from typing import Any

from robeval.spec.classes import class_index
from robeval.spec.errors import InputError
from robeval.spec.methods import Method
from robeval.spec.settings import Settings
from robeval.spec.threats import Threat

DEFAULT_SUITE = [Threat.parse(name) for name in ("pixels:1", "pixels:5", "linf:2/255", "linf:8/255", "l2:0.5")]

Attack = tuple[Method, Threat]


@dataclass(frozen=True)
class Sweeps:
    pairs: int
    per_class: int | None
    steps: int

    @classmethod
    def of(cls, settings: Settings) -> "Sweeps":
        return cls(settings.pairs, settings.per_class, settings.steps)


@dataclass(frozen=True)
class Plan:
    attacks: tuple[Attack, ...] = ()
    sweeps: Sweeps | None = None
    layers: tuple[str, ...] | None = None  # whose features to measure; () is the model's usual ones
    effort: str = "standard"
    target: str | None = None
    seed: int = 0
    images: bool = True  # whether outputs may hold pixels and file names

    @classmethod
    def of(
        cls,
        settings: Settings,
        attacks: tuple[Attack, ...] = (),
        sweeps: Sweeps | None = None,
        layers: tuple[str, ...] | None = None,
    ) -> "Plan":
        effort, target = (settings.effort, settings.target) if attacks else ("standard", None)
        return cls(attacks, sweeps, layers, effort, target, settings.seed, settings.images is not False)

    @property
    def threats(self) -> list[Threat]:
        return list(dict.fromkeys(threat for _, threat in self.attacks))

    @property
    def methods(self) -> list[Method]:
        return list(dict.fromkeys(method for method, _ in self.attacks))

    def budgets_of(self, method: Method, norm: str) -> list[Threat]:
        return sorted(threat for other, threat in self.attacks if other == method and threat.norm == norm)

    def target_among(self, classes: list[str]) -> int | None:
        return None if self.target is None else class_index(self.target, classes)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "attacks": [[str(method), str(threat)] for method, threat in self.attacks],
            "sweeps": self.sweeps and vars(self.sweeps),
            "layers": None if self.layers is None else list(self.layers),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        parsed: dict[str, Any] = {
            "attacks": tuple((Method.parse(method), Threat.parse(threat)) for method, threat in stored["attacks"]),
            "sweeps": stored["sweeps"] and Sweeps(**stored["sweeps"]),
            "layers": None if stored["layers"] is None else tuple(stored["layers"]),
        }
        return cls(**stored | parsed)


@dataclass(frozen=True)
class Search:
    """One pass of one attack of a plan."""

    method: Method
    threat: Threat
    budgets: list[Threat]  # all of the method's in this norm: an example may need a larger one to survive as a PNG
    target: int | None
    seed: int
    level: int = 0
    black_box: bool = False  # even where the model has gradients
    side: int | None = None  # the side readout to search on, in place of the logits


def attacks_of(settings: Settings, fallback: list[Threat]) -> tuple[Attack, ...]:
    """Each method on each threat that it applies to. Nothing that was asked for goes unanswered."""
    methods = settings.methods
    threats = settings.threats or [threat for threat in fallback if any(m.applies_to(threat) for m in methods)]
    if not threats:
        raise InputError("Give a budget to attack with, such as --pixels 5, --linf 2/255 or --l2 0.5.")
    attacks = tuple((method, threat) for threat in threats for method in methods if method.applies_to(threat))
    for method in methods:
        if not any(method.applies_to(threat) for threat in threats):
            raise InputError(f"{method.name} suits none of the budgets given: it needs {_needs(method)}.")
    for threat in threats:
        if not any(method.applies_to(threat) for method in methods):
            raise InputError(f"None of the methods given attacks {threat}. Add --method auto, or drop that budget.")
    return attacks


def _needs(method: Method) -> str:
    return "--pixels 1" if method.kind.largest_budget == 1 else " or ".join(f"--{norm}" for norm in method.kind.norms)
