"""`--time`. Whatever runs the model or reads the data calls `check`, so that no loop needs to know of the limit."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_END = ContextVar("end", default=math.inf)  # on the monotonic clock


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, it passes the handlers that try another way when a model fails."""


def seconds_left() -> float:
    return _END.get() - time.monotonic()


def check() -> None:
    if seconds_left() < 0:
        raise OutOfTime


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Replaces any limit that is in force."""
    token = _END.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _END.reset(token)
