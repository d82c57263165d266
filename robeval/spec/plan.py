"""What a run measures: every setting that affects its results, but for the model and the data."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from robeval.spec.classes import class_index
from robeval.spec.errors import InputError
from robeval.spec.methods import Method
from robeval.spec.settings import Settings
from robeval.spec.task import Targeted, Task
from robeval.spec.threats import Threat

DEFAULT_SUITE = Threat.parse_list("pixels:1,5, pixels, linf:2/255,8/255, linf, l2:0.5, l2")


class Attack(NamedTuple):
    method: Method
    threat: Threat


@dataclass(frozen=True)
class Sweeps:
    pairs: int
    per_class: int | None
    steps: int

    @classmethod
    def of(cls, settings: Settings) -> "Sweeps | None":
        return cls(settings.pairs, settings.per_class, settings.steps) if settings.pairs else None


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
        effort = settings.effort if attacks or sweeps else "standard"
        target = settings.target if attacks else None
        return cls(attacks, sweeps, layers, effort, target, settings.seed, settings.images is not False)

    @property
    def threats(self) -> list[Threat]:
        """Those with a budget."""
        return list(dict.fromkeys(threat for _, threat in self.attacks if not threat.is_open))

    @property
    def open_threats(self) -> list[Threat]:
        return [threat for _, threat in self.attacks if threat.is_open]

    @property
    def kinds(self) -> list[type[Threat]]:
        return list(dict.fromkeys(type(threat) for _, threat in self.attacks))

    @property
    def methods(self) -> list[Method]:
        return list(dict.fromkeys(method for method, _ in self.attacks))

    def methods_on(self, threat: Threat) -> list[Method]:
        return [method for method, other in self.attacks if other == threat]

    def budgets_of(self, method: Method, kind: type[Threat]) -> list[Threat]:
        return sorted(threat for threat in self.threats if type(threat) is kind and (method, threat) in self.attacks)

    def task(self, classes: list[str]) -> Task:
        return Task() if self.target is None else Targeted(class_index(self.target, classes))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "attacks": [[str(method), str(threat)] for method, threat in self.attacks],
            "sweeps": self.sweeps and vars(self.sweeps),
            "layers": None if self.layers is None else list(self.layers),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Plan":
        values = {key: stored[key] for key in vars(cls())}
        attacks = (Attack(Method.parse(method), Threat.parse(threat)) for method, threat in values["attacks"])
        values["attacks"] = tuple(attacks)
        values["sweeps"] = values["sweeps"] and Sweeps(**values["sweeps"])
        values["layers"] = None if values["layers"] is None else tuple(values["layers"])
        return cls(**values)


def attacks_of(settings: Settings, fallback: list[Threat]) -> tuple[Attack, ...]:
    """Each method on each threat that it applies to. Nothing that was asked for goes unanswered."""
    methods = settings.methods
    threats = settings.threats or [threat for threat in fallback if any(m.applies_to(threat) for m in methods)]
    if not threats:
        raise InputError("Give a budget, such as --threat pixels:5; or --threat linf for breaking points.")
    for method in methods:
        if not any(method.applies_to(threat) for threat in threats):
            suitable = " or ".join(map(str, method.example_threats))
            raise InputError(f"{method.name} suits none of the budgets given: it needs one like {suitable}.")
    for threat in threats:
        if not any(method.applies_to(threat) for method in methods):
            raise InputError(f"None of the methods given attacks {threat}. Add --method auto, or drop that budget.")
    return tuple(Attack(method, threat) for threat in threats for method in methods if method.applies_to(threat))
