"""The size, the preprocessing and the class names that an exporter wrote down."""

from collections.abc import Callable
from typing import Any, NamedTuple

from robeval.spec import limits
from robeval.spec.recipes import Recipe
from robeval.spec.settings import Settings


class Description(NamedTuple):
    source: str = "its metadata"
    size: tuple[int, int] | None = None
    recipe: Recipe | None = None
    bgr: bool = False  # a file may state this without the rest
    class_names: list[str] | None = None
    class_count: int | None = None
    fault: str = ""  # why its preprocessing cannot be used


class UnusableError(Exception):
    """Why metadata says something that robeval cannot follow."""


def described(source: str, read: Callable[[], Description]) -> Description:
    """Metadata is anybody's text. Where it makes no sense the model is still measured, and the user is told."""
    try:
        return _without_padding(read())._replace(source=source)
    except UnusableError as error:
        return Description(source, fault=str(error))
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return Description(source, fault="it is not as its exporter writes it")


def _without_padding(description: Description) -> Description:
    if description.recipe and description.size and description.recipe.resize[0].isdigit():
        sides = [int(side) for side in description.recipe.resize.split("x")]
        if sides[0] < description.size[0] or sides[-1] < description.size[1]:
            raise UnusableError("it crops more than it resizes to, and robeval does not pad")
    return description


def size_of(height: Any, width: Any) -> tuple[int, int]:
    if not all(isinstance(side, int) and 0 < side <= limits.MODEL_SIDE for side in (height, width)):
        raise ValueError("size")
    return height, width


def recipe_of(**fields: Any) -> Recipe:
    """Checked as the flags of those names would be."""
    if None in fields.values():  # to a flag that means "not given"
        raise ValueError("null")
    checked = Settings(**fields)
    return Recipe(**{key: getattr(checked, key) for key in fields})
