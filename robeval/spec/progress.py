"""How long work reports on itself. This base is silent; the command line draws bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

Advance = Callable[[float], None]


def ignore(_: float) -> None:
    pass


class Progress:
    def note(self, text: str) -> None:
        pass

    def begun(self, folder: Path) -> None:
        """The run folder exists, and can be resumed from now on."""

    @contextmanager
    def stage(self, name: str, total: float, minor: bool = False) -> Iterator[Advance]:
        """Yields a function that takes the amount done so far. A `minor` stage leaves no line once it is done."""
        yield ignore
