"""The kinds of change that an attacker chooses freely, within a size."""

from typing import TYPE_CHECKING

from robeval.spec import limits
from robeval.spec.errors import InputError
from robeval.spec.threats.threat import Threat

if TYPE_CHECKING:
    import numpy as np


class Pixels(Threat):
    kind, example, is_sparse = "pixels", "5", True
    summary, axis = "changes to a few pixels", "pixels changed"
    limit = limits.PIXEL_BUDGET

    @classmethod
    def spelt(cls, distance: float) -> str:
        return f"{distance:.4g}"

    @classmethod
    def size_in_words(cls, distance: float) -> str:
        return f"{cls.spelt(distance)} pixel{'' if distance == 1 else 's'}"

    @property
    def in_words(self) -> str:
        return f"change any {self.spelling} pixel{'' if self.budget == 1 else 's'}"

    def distances(self, change: "np.ndarray") -> "np.ndarray":
        return (change != 0).any(axis=1).sum(axis=(1, 2), dtype=float)

    def require_sensible(self) -> None:
        super().require_sensible()
        if not self.budget.is_integer():
            raise InputError(f"{self} is not a whole number of pixels.")
        limits.require_within(int(self.budget), limits.PIXEL_BUDGET, "The pixel budget")


class Norm(Threat):
    """Every value may move, within a ball around the image."""


class Linf(Norm):
    kind, example = "linf", "2/255"
    summary, axis = "a faint change to every pixel", "largest change to a pixel (linf)"
    scale, limit = 255, 1  # that allows any image

    @classmethod
    def spelt(cls, distance: float) -> str:
        return f"{distance * 255:.3g}/255" if distance else "0"

    @classmethod
    def size_in_words(cls, distance: float) -> str:
        levels = distance * 255
        size = f"{levels:.2g} of a grey level" if levels < 1 else f"{levels:.3g} grey levels"
        return f"{size} on every pixel"

    @classmethod
    def change_per_value(cls, distance: float, values: int) -> float:
        return distance

    @property
    def in_words(self) -> str:
        return f"move every pixel by up to {self.budget * 255:.3g} of 255 brightness levels"

    def distances(self, change: "np.ndarray") -> "np.ndarray":
        return abs(change).max(axis=(1, 2, 3))

    def require_sensible(self) -> None:
        super().require_sensible()
        if self.budget >= 1:
            levels = self.spelling.partition("/")[0]
            raise InputError(f"{self} would allow any image: pixels run from 0 to 1. Did you mean {levels}/255?")


class L2(Norm):
    kind, example = "l2", "0.5"
    summary, axis = "a change of limited total size", "total change (l2)"
    limit = 400  # any colour image of 224 px

    @classmethod
    def size_in_words(cls, distance: float) -> str:
        return f"a change of total size {cls.spelt(distance)}"

    @classmethod
    def change_per_value(cls, distance: float, values: int) -> float:
        return distance / values**0.5

    @property
    def in_words(self) -> str:
        return f"make a change of total size {self.spelling} (Euclidean, with pixels from 0 to 1)"

    def distances(self, change: "np.ndarray") -> "np.ndarray":
        return (change * change).sum(axis=(1, 2, 3)) ** 0.5
