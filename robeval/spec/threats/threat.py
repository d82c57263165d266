"""A threat is a kind of change with a budget. Defining a subclass with a `kind` makes it known everywhere."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any, ClassVar

from robeval.spec.errors import InputError, suggest

if TYPE_CHECKING:  # `--help` lists the kinds, and must not wait for NumPy
    import numpy as np

ROUNDING_SLACK = 1e-6
KINDS: dict[str, type["Threat"]] = {}  # in the order in which they are shown


@dataclass(frozen=True)
class Threat(ABC):
    """Spelt as typed, compared by value. An open one asks for breaking points, and its budget is the limit."""

    budget: float
    spelling: str = field(compare=False)
    is_open: bool = False

    kind: ClassVar[str]
    example: ClassVar[str]  # a usual budget
    summary: ClassVar[str]  # of the kind, as in "Not tested: ..."
    axis: ClassVar[str]  # what the budget measures, for a plot
    limit: ClassVar[float | None] = None  # of the search for breaking points, if the kind has one
    scale: ClassVar[int] = 1  # budgets are usually written as so many parts of this
    is_sparse: ClassVar[bool] = False  # whether it changes a few pixels by any amount

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @property
    @abstractmethod
    def in_words(self) -> str:
        """To follow "an attacker may"."""

    @abstractmethod
    def distances(self, change: "np.ndarray") -> "np.ndarray":
        """For each NCHW change, the least budget that allows it. The judge relies on this, and no attack may."""

    @classmethod
    def spelt(cls, distance: float) -> str:
        """As a budget is typed."""
        return f"{distance:.3g}"

    @classmethod
    def size_in_words(cls, distance: float) -> str:
        return f"{cls.kind}:{cls.spelt(distance)}"

    @classmethod
    def change_per_value(cls, distance: float, values: int) -> float:
        """Of a typical example, where 1 is from black to white."""
        return 1

    def require_sensible(self) -> None:
        if self.budget < 0:
            raise InputError(f"{self} is negative; a budget is 0 or more.")

    @staticmethod
    def parse(name: str) -> "Threat":
        kind, _, spelling = (part.strip() for part in name.lower().partition(":"))
        if kind not in KINDS:
            examples = ", ".join(f"{known.kind}:{known.example}" for known in KINDS.values())
            raise InputError(f"'{name}' is not a threat.{suggest(kind, KINDS)} Write it like {examples}.")
        if not spelling and ":" not in name and (limit := KINDS[kind].limit):
            return KINDS[kind](limit, "", is_open=True)
        if not spelling:
            raise InputError(f"{kind} needs a budget, such as {kind}:{KINDS[kind].example}.")
        threat = KINDS[kind](_number(kind, spelling), spelling)
        threat.require_sensible()
        return threat

    @staticmethod
    def parse_list(text: str) -> list["Threat"]:
        """`linf:2/255,8/255`. A further kind may follow a comma too."""
        kind, threats = "", []
        for part in filter(None, map(str.strip, text.split(","))):
            names_kind = ":" in part or part[0].isalpha() or not kind
            threats.append(Threat.parse(part if names_kind else f"{kind}:{part}"))
            kind = threats[-1].kind
        return threats

    def __str__(self) -> str:
        return self.kind if self.is_open else f"{self.kind}:{self.spelling}"

    def __lt__(self, other: "Threat") -> bool:
        """By kind, and then the mildest first."""
        kinds = list(KINDS)
        own, others = ((kinds.index(threat.kind), threat.is_open, threat.budget) for threat in (self, other))
        return own < others

    def allows(self, distance: Any) -> Any:
        """For one distance or an array of them."""
        return distance <= self.budget + ROUNDING_SLACK

    @property
    def slug(self) -> str:
        return str(self).replace(":", "-").replace("/", "_")


def _number(kind: str, spelling: str) -> float:
    try:
        top, slash, bottom = spelling.partition("/")
        return float(Fraction(float(top)) / Fraction(float(bottom) if slash else 1))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InputError(f"{kind}: '{spelling}' is not a budget. Give a number or a fraction like 2/255.") from None
