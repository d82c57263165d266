"""Errors that are shown as one message, each with its exit status."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice


class RobevalError(Exception):
    """The run could not finish."""

    exit_status = 3


class InputError(RobevalError):
    """Bad usage or bad input: the user can fix it."""

    exit_status = 2


class ImageError(InputError):
    """Bad input whose message may hold an image's file name, which a private run must not show."""


class UntrustworthyError(RobevalError):
    """No verdict can be given on this model or run."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest known word, or nothing."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def some(names: Iterable[object], most: int = 8) -> str:
    """The first few names, for a message."""
    first = [str(name) for name in islice(names, most + 1)]
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def cause(error: BaseException) -> str:
    """The telling line of a library's error: TorchScript puts it last, after a traceback."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return (lines[-1] if "TorchScript" in lines[0] else " ".join(line.strip() for line in lines[:3]))[:400]
