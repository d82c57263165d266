"""A threat is a norm and a budget: how much of an image an attacker may change."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from robeval.spec import limits
from robeval.spec.errors import InputError

NORMS = ("pixels", "linf", "l2")
ROUNDING_SLACK = 1e-6


@dataclass(frozen=True, order=True)
class Threat:
    """Spelt as typed, compared by value."""

    norm: str
    budget: float
    spelling: str = field(compare=False)

    @classmethod
    def parse(cls, name: str) -> "Threat":
        norm, _, spelling = (part.strip() for part in name.lower().partition(":"))
        if norm not in NORMS:
            raise InputError(f"'{name}' is not a threat. Write it like pixels:5, linf:2/255 or l2:0.5.")
        return cls(norm, _budget(norm, spelling), spelling)

    def __str__(self) -> str:
        return f"{self.norm}:{self.spelling}"

    def allows(self, distance: Any) -> Any:
        """For one distance or an array of them."""
        return distance <= self.budget + ROUNDING_SLACK

    @property
    def slug(self) -> str:
        return f"{self.norm}-{self.spelling.replace('/', '_')}"

    @property
    def in_words(self) -> str:
        if self.norm == "pixels":
            return f"change any {self.spelling} pixel{'' if self.budget == 1 else 's'}"
        if self.norm == "linf":
            return f"move every pixel by up to {self.budget * 255:.3g} of 255 brightness levels"
        return f"make a change of total size {self.spelling} (Euclidean, with pixels from 0 to 1)"


def _budget(norm: str, spelling: str) -> float:
    try:
        top, slash, bottom = spelling.partition("/")
        budget = float(Fraction(float(top)) / Fraction(float(bottom) if slash else 1))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise InputError(f"--{norm} '{spelling}' is not a budget. Give a number or a fraction like 2/255.") from None
    if budget < 0:
        raise InputError(f"--{norm} {spelling} is negative; a budget is 0 or more.")
    if norm == "linf" and budget >= 1:
        raise InputError(f"--linf {spelling} would allow any image: pixels run from 0 to 1. Did you mean {top}/255?")
    if norm == "pixels":
        if not budget.is_integer():
            raise InputError(f"--pixels {spelling} is not a whole number of pixels.")
        limits.require_within(int(budget), limits.PIXEL_BUDGET, "The pixel budget")
    return budget
