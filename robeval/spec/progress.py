"""How long work reports on itself. This base is silent; the command line draws bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float], None]


def ignore(_: float) -> None:
    pass


class Progress:
    def note(self, text: str) -> None:
        pass

    @contextmanager
    def stage(self, name: str, total: float) -> Iterator[Advance]:
        """Yields a function that takes the amount done so far."""
        yield ignore
