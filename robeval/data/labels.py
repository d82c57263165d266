"""Labels as the data spells them, and their match with the model's outputs."""

import re

import numpy as np

from robeval.spec.classes import plain, positions, unmatched, whole_number
from robeval.spec.errors import QUOTE, ImageError, InputError, some, suggest
from robeval.spec.text import encodable

_JOINING = re.compile(r"[^=]+=\s*(\*|[^=]+\+[^=]+)")  # a name such as grade=1 is only a name


def as_labels(values: np.ndarray, where: str) -> np.ndarray:
    """One text an image, from numbers, text, a column or one-hot rows."""
    if values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "buif":
        if len(faulty := np.flatnonzero(((values != 0).sum(axis=1) != 1) | (values.sum(axis=1) != 1))):
            raise InputError(
                f"The labels of {where} are multi-hot or soft (rows {some(faulty)}). robeval takes one label an image."
            )
        values = values.argmax(axis=1)
    if values.ndim == 0 or values.size != len(values):
        raise InputError(f"The labels of {where} have shape {values.shape}; robeval takes one label an image.")
    texts = (values.astype(int) if values.dtype == bool else values).reshape(-1).astype(str)
    if values.dtype.kind in "fO" and len(missing := np.flatnonzero(np.isin(texts, ("nan", "None")))):
        raise InputError(f"{where} has no label in these rows: {some(missing)}.")
    distinct, inverse = np.unique(texts, return_inverse=True)
    return np.array([encodable(text.strip()) for text in distinct])[inverse]


def match_labels(
    labels: np.ndarray, stated: list[str] | None, of_model: list[str] | None, of_data: list[str] | None, count: int
) -> tuple[np.ndarray, list[str]]:
    """The output index of each label, and the class names in output order.

    Names come from `--classes`, else the model, else the data; failing those, numbers are indices and text is sorted.
    """
    distinct, inverse = np.unique(labels, return_inverse=True)
    spelt: list[str] = distinct.tolist()
    numbers = [whole_number(text) for text in spelt]
    indices = [number for number in numbers if number is not None]
    numeric = len(indices) == len(spelt)
    spellings = [spelt]
    if numeric and of_data and all(0 <= index < len(of_data) for index in indices):
        spellings.insert(0, [of_data[index] for index in indices])

    if stated and any(map(_JOINING.fullmatch, stated)) and positions(spellings[0], stated) is None:
        return _grouped(spellings[0], stated)[inverse], [name.partition("=")[0].strip() for name in stated]
    for names in (stated, None if stated else of_model):
        for spelling in spellings:
            if names and (found := positions(spelling, names)) is not None:
                return np.array(found)[inverse], names
    fitting = of_data if of_data and len(of_data) == count else None
    if numeric:
        if min(indices) < 0 or max(indices) >= count:
            hint = " They seem to count from 1: subtract 1, or list them in order with --classes 1,2,..."
            raise ImageError(
                f"The labels run from {QUOTE}, but the model's {count} classes are "
                f"numbered 0 to {count - 1}.{hint if min(indices) > 0 and max(indices) == count else ''}",
                f"{min(indices)} to {max(indices)}",
            )
        return np.array(indices)[inverse], stated or of_model or fitting or numbered(count)
    known = stated or of_model or []
    unknown = unmatched(spelt, known)
    # Where most labels are the model's own names, the rest are misspelt, and sorting them would be a wrong guess.
    if unknown and (stated or 2 * len(unknown) < len(spelt)):
        raise ImageError(
            f"The label '{QUOTE}' is not once among the classes {QUOTE} "
            "Correct it, or give the names in output order with --classes.",
            unknown[0],
            f"({some(known)}).{suggest(unknown[0], known)}",
        )
    if fitting and (found := positions(spelt, fitting)) is not None:
        return np.array(found)[inverse], fitting
    merged = list({plain(text): text for text in reversed(spelt)}.values())
    if len(merged) == count != len(spelt):  # the same class, typed in several ways
        names = sorted(merged, key=plain)
        return np.array(positions(spelt, names))[inverse], names
    if len(spelt) == 1:
        raise ImageError(
            f"The data has one class ({QUOTE}) and the model has {count}. If that is a folder of class folders, give "
            "it as --data. Otherwise give the model's class names in output order with --classes.",
            spelt[0],
        )
    if len(spelt) != count:
        raise ImageError(
            f"The data has {len(spelt)} classes ({QUOTE}) and the model has {count}, so they cannot be matched. "
            "Give the model's class names in output order with --classes. Where several are one class to the model, "
            "write it like --classes good,defect=crack+scratch, or defect=* for all others.",
            some(spelt),
        )
    return inverse, spelt


def _grouped(labels: list[str], groups: list[str]) -> np.ndarray:
    """The output of each label, from names such as `good`, `defect=crack+scratch` and `other=*`."""
    members = [(plain(name), place) for place, group in enumerate(groups) for name in re.split("[=+]", group)]
    places = dict(members)
    if len(places) < len(set(members)):
        raise InputError("--classes puts one label in two classes.")
    if unknown := [label for label in labels if plain(label) not in places and "*" not in places]:
        raise ImageError(f"--classes puts these labels in no class: {QUOTE}. NAME=* takes all others.", some(unknown))
    listed = {plain(name) for group in groups for name in group.split("=")[-1].split("+")}
    # With a *, a misspelt name would send its images to the wrong class.
    if "*" in places and (absent := sorted(listed - {"*", *map(plain, labels)})):
        raise InputError(f"--classes names {some(absent)}, which the data does not have.")
    return np.array([places.get(plain(label), places.get("*")) for label in labels])


def numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]
