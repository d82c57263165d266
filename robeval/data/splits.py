"""Which split of a multi-split data set to read."""

from pathlib import Path

from robeval.spec.errors import InputError, some

_TEST, _VALIDATION, _TRAIN = ("test", "testing"), ("val", "valid", "validation"), ("train", "training")
SPLIT_NAMES = (*_TEST, *_VALIDATION, *_TRAIN)


class MissingSplitError(InputError):
    pass


def require_no_split(wanted: str | None, where: Path) -> None:
    if wanted:
        raise MissingSplitError(f"{where} has no splits, so --split {wanted} does not apply.")


def choose_split(present: list[str], wanted: str | None, training: bool, where: Path) -> str:
    """Test, else validation: measuring on training images would flatter the model."""
    choices: tuple[str, ...]
    if wanted:
        choices = next((kin for kin in (_TEST, _VALIDATION, _TRAIN) if wanted.lower() in kin), (wanted.lower(),))
    else:
        choices = _TRAIN if training else (*_TEST, *_VALIDATION)
    by_name = {name.lower(): name for name in present}
    for choice in choices:
        if choice in by_name:
            return by_name[choice]
    raise MissingSplitError(
        f"{where} has no {wanted or choices[0]} split. It has: {some(present)}. Choose with --split."
    )
