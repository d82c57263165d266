"""The attack methods. Each is declared once, here, and its function is imported only to run it: that takes torch."""

import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from robeval.spec.errors import InputError, suggest
from robeval.spec.threats import KINDS, Norm, Pixels, Threat


class Parameter(NamedTuple):
    default: float  # a parameter with an int here takes whole numbers
    least: float = 1
    most: float = 10**7


@dataclass(frozen=True)
class Method:
    """Methods are equal if their names are, and the parameters that differ from the defaults."""

    name: str
    function: str | Callable[..., None] = field(compare=False, repr=False)  # of a probe and the parameters
    description: str = field(compare=False, repr=False)
    # The classes of threat that it attacks. With each, the rough cost of an image in forward passes, to size blocks.
    threats: Mapping[type, int] = field(compare=False, repr=False)
    parameters: Mapping[str, Parameter] = field(default_factory=dict, compare=False, repr=False)
    # Gradients are "needed", "preferred" by one that is weaker without them, or "unused".
    gradients: str = field(default="needed", compare=False, repr=False)
    is_minimal: bool = field(default=False, compare=False, repr=False)  # one search then answers every budget
    largest_budget: float = field(default=math.inf, compare=False, repr=False)
    changes: tuple[tuple[str, float], ...] = ()

    @staticmethod
    def parse(text: str) -> "Method":
        name, _, assignments = text.lower().replace(" ", "").partition(":")
        if name not in METHODS:
            raise InputError(f"There is no method '{name}'.{suggest(name, METHODS)} Methods: {', '.join(METHODS)}.")
        method = METHODS[name]
        given = dict(method._assigned(assignment) for assignment in assignments.split(",") if assignment)
        changes = [(key, value) for key, value in given.items() if value != method.parameters[key].default]
        return replace(method, changes=tuple(sorted(changes)))

    def __str__(self) -> str:
        changes = ",".join(f"{key}={value}" for key, value in self.changes)
        return f"{self.name}:{changes}" if changes else self.name

    def __call__(self, probe: object, **further: object) -> None:
        function = self.function if callable(self.function) else pkgutil.resolve_name(f"robeval.search.{self.function}")
        defaults = {key: parameter.default for key, parameter in self.parameters.items()}
        function(probe, **defaults | dict(self.changes), **further)

    @property
    def uses_gradients(self) -> bool:
        return self.gradients != "unused"

    def applies_to(self, threat: Threat) -> bool:
        is_answered = self == AUTO or not threat.is_open
        return isinstance(threat, tuple(self.threats)) and threat.budget <= self.largest_budget and is_answered

    def passes(self, threat: Threat) -> int:
        passes = next(passes for family, passes in self.threats.items() if isinstance(threat, family))
        return 2 * passes if threat.is_open else passes  # no image leaves a search for breaking points early

    @property
    def example_threats(self) -> list[Threat]:
        kinds = [kind for kind in KINDS.values() if issubclass(kind, tuple(self.threats))]
        largest = None if math.isinf(self.largest_budget) else self.largest_budget
        return [Threat.parse(f"{kind.kind}:{largest or kind.example}") for kind in kinds]

    def _assigned(self, assignment: str) -> tuple[str, float]:
        key, _, text = assignment.partition("=")
        key = key.replace("-", "_")
        if key not in self.parameters:
            raise InputError(f"{self.name} has no parameter '{key}'. It takes: {', '.join(self.parameters) or 'none'}.")
        default, least, most = self.parameters[key]
        try:
            value = type(default)(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            whole = "whole " if isinstance(default, int) else ""
            raise InputError(f"{self.name}: {key} must be a {whole}number from {least} to {most:,}, not '{text}'.")
        return key, value


METHODS: dict[str, Method] = {}


def register(method: Method) -> Method:
    METHODS[method.name] = method
    return method


# Defaults are the sources', as docs/attacks.md lists them. Costs are rounded from the benchmarks' counts of queries,
# with a gradient as three passes; where those lack a method, half of the images are taken to survive its whole search.
_ABOVE_ZERO = 1e-9
_STEP_SIZE = Parameter(0.25, _ABOVE_ZERO)  # as a share of the budget

AUTO = register(
    Method(
        "auto",
        "auto.levels:search_at_level",
        "robeval's own search, which tries harder wherever its audit shows that it could find more",
        {Norm: 150, Pixels: 600},
        gradients="preferred",
    )
)
register(
    Method("fgsm", "methods.fgsm:fgsm", "one step in the direction that hurts the model most; fast and weak", {Norm: 8})
)
register(
    Method(
        "ifgsm",
        "methods.fgsm:ifgsm",
        "several small steps in the direction that hurts the model most",
        {Norm: 25},
        {"steps": Parameter(10), "step_size": _STEP_SIZE},
    )
)
register(
    Method(
        "mifgsm",
        "methods.fgsm:mifgsm",
        "several small steps, with momentum",
        {Norm: 25},
        {"steps": Parameter(10), "step_size": _STEP_SIZE, "decay": Parameter(1.0, 0)},
    )
)
register(
    Method(
        "pgd",
        "methods.pgd:pgd",
        "many small steps from a random start",
        {Norm: 70},
        {"steps": Parameter(40), "step_size": _STEP_SIZE, "restarts": Parameter(1)},
    )
)
register(
    Method(
        "apgd",
        "methods.apgd:apgd",
        "many steps of a self-adjusting size, towards each likely wrong class",
        {Norm: 1500},
        {"steps": Parameter(100), "targets": Parameter(9, 0)},
    )
)
register(
    Method(
        "square",
        "methods.square:square",
        "trial and error with square patches, seeing only the model's scores",
        {Norm: 2500},
        {"queries": Parameter(5000), "p": Parameter(0.8, _ABOVE_ZERO, 1)},
        gradients="unused",
    )
)
register(
    Method(
        "deepfool",
        "methods.deepfool:deepfool",
        "a search for the smallest change that crosses a decision boundary",
        {Norm: 100},
        {"steps": Parameter(50), "overshoot": Parameter(0.02, 0), "classes": Parameter(10, 2)},
        is_minimal=True,
    )
)
register(
    Method(
        "jsma",
        "methods.jsma:jsma",
        "changes the pixels that matter most, two at a time",
        {Pixels: 25},
        {"shortlist": Parameter(128, 2, 2048)},
        is_minimal=True,
    )
)
register(
    Method(
        "one-pixel",
        "methods.one_pixel:one_pixel",
        "breeds changes of a few pixels, seeing only the model's scores",
        {Pixels: 20_000},
        {"population": Parameter(400, 4, 10_000), "generations": Parameter(100), "f": Parameter(0.5, _ABOVE_ZERO)},
        gradients="unused",
    )
)
register(
    Method(
        "sparse-rs",
        "methods.sparse_rs:sparse_rs",
        "trial and error with a few pixels, seeing only the model's scores",
        {Pixels: 5000},
        {"queries": Parameter(10_000), "alpha": Parameter(0.3, _ABOVE_ZERO, 1)},
        gradients="unused",
    )
)
register(
    Method(
        "exhaustive",
        "methods.exhaustive:exhaustive",
        "tries every single pixel in every extreme colour",
        {Pixels: 4000},
        gradients="unused",
        largest_budget=1,
    )
)
