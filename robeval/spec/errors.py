"""Errors that are shown as one message, each with its exit status."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

QUOTE = "\0"  # no path can hold it


class RobevalError(Exception):
    """The run could not finish."""

    exit_status = 3


class InputError(RobevalError):
    """Bad usage or bad input: the user can fix it."""

    exit_status = 2


class ImageError(InputError):
    """Bad input whose message quotes the data. Any label or cell may be a file name, which a private run withholds."""

    def __init__(self, message: str, *quoted: object) -> None:
        """The quoted texts take the places of the message's `QUOTE` marks."""
        first, *rest = message.split(QUOTE)
        super().__init__(first + "".join(f"{text}{part}" for text, part in zip(quoted, rest, strict=True)))
        self.withheld = message.replace(QUOTE, "[withheld]")


class UntrustworthyError(RobevalError):
    """No verdict can be given on this model or run."""


class ChangedError(UntrustworthyError):
    def __init__(self, what: object) -> None:
        super().__init__(f"{what} changed while robeval was measuring. Run again once nothing else is writing to it.")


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
