"""Which split of a multi-split data set to read."""

import re
from pathlib import Path

from robeval.spec.errors import InputError, some

_KINDS = {
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "validation"),
    **dict.fromkeys(("train", "training", "trainset"), "train"),
}
_PLAIN_WORDS = {"set", "data", "dataset", "split", "images", "imgs", "img"}
SPLIT_NAMES = tuple(_KINDS)


class MissingSplitError(InputError):
    pass


def split_kind(name: str) -> str | None:
    """test, validation or train, for names such as `Test`, `seg_test`, `training_set` and `val2017`."""
    words = _words(name)
    kinds = [_KINDS[word] for word in words if word in _KINDS]
    return kinds[0] if len(kinds) == 1 and len(words) <= 4 else None


def split_qualifiers(name: str) -> frozenset[str]:
    """The words that a split's name would not have by itself."""
    return frozenset(_words(name)) - {*_KINDS, *_PLAIN_WORDS}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]


def require_no_split(wanted: str | None, where: Path) -> None:
    if wanted:
        raise MissingSplitError(f"{where} has no splits, so --split {wanted} does not apply.")


def choose_split(present: list[str], wanted: str | None, training: bool, where: Path) -> str:
    """Test, else validation: measuring on training images would flatter the model."""
    if wanted and (exact := [name for name in present if name.lower() == wanted.lower()]):
        return exact[0]
    kinds = [_KINDS.get(wanted.lower(), wanted)] if wanted else ["train"] if training else ["test", "validation"]
    for kind in kinds:
        names = [name for name in present if split_kind(name) == kind]
        names = [name for name in names if name.lower() in _KINDS][:1] or names
        if len(names) > 1:
            raise InputError(f"{where} has several {kind} splits: {some(names)}. Choose with --split.")
        if names:
            return names[0]
    raise MissingSplitError(f"{where} has no {wanted or kinds[0]} split. It has: {some(present)}. Choose with --split.")
