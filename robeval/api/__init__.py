"""The functions behind the commands. Keyword arguments are the flags' names, and `robeval.toml` applies to both."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from robeval.spec import deadline, durations
from robeval.spec.errors import ImageError, InputError, RobevalError
from robeval.spec.progress import Progress

SILENT = Progress()


@contextmanager
def keeping_names_private(images: bool | None) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        if images is not False:
            raise
        hint = "Names from the data are withheld from this output: add --images, or run robeval inspect, to see them."
        raise InputError(f"{error.withheld} {hint}") from None


@contextmanager
def time_limit(seconds: float | None, started: float) -> Iterator[None]:
    try:
        with deadline.within((seconds or math.inf) - (time.monotonic() - started)):
            yield
    except deadline.OutOfTime:
        limit = durations.in_words(seconds or 0)
        raise RobevalError(f"The {limit} of --time ran out before the first block was done. Give it more.") from None
