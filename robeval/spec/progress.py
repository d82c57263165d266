"""How long work reports on itself. This base is silent; the command line draws bars."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

Advance = Callable[[float], None]
# Is told what a run is doing, and the seconds that all of its remaining work will take, once those are known.
Report = Callable[[str, float | None], None]


def ignore(*_: object) -> None:
    pass


class Progress:
    def started(self) -> float:
        """When the user began to wait, on the monotonic clock."""
        return time.monotonic()

    def note(self, text: str) -> None:
        pass

    def begun(self, folder: Path) -> None:
        """The run folder exists, and can be resumed from now on."""

    @contextmanager
    def stage(self, name: str, total: float, minor: bool = False) -> Iterator[Advance]:
        """Yields a function that takes the amount done so far. A `minor` stage leaves no line once it is done."""
        yield ignore

    def measuring(self) -> AbstractContextManager[Report]:
        return nullcontext(ignore)
