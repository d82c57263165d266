"""Progress as a bar on a terminal, and as occasional lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from robeval.spec import durations
from robeval.spec.progress import Report
from robeval.spec.text import shortened

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def bar(console: Console, name: str, minor: bool) -> Iterator[Report]:
    """It fills with the time, and counts down between reports."""
    started = time.monotonic()
    doing, end, is_done = "", None, False

    def report(activity: str, seconds_left: float | None) -> None:
        nonlocal doing, end
        doing, end = activity, None if seconds_left is None else time.monotonic() + seconds_left

    def drawn() -> Table:
        now = time.monotonic()
        if is_done:
            share, words = 1.0, f"{now - started:.1f} s"
        elif end is None:
            share, words = None, ""
        else:
            share, words = (now - started) / max(end - started, 1e-3), f"about {durations.in_words(end - now)} left"
        title = shortened(f"{name}: {doing}" if doing and not is_done else name, 34)
        row = Table.grid(padding=(0, 1))
        row.add_row(Text(f"{title:34}"), ProgressBar(None if share is None else 1, share or 0, 22), Text(words))
        return row

    with Live(console=console, get_renderable=drawn, transient=minor, refresh_per_second=4, redirect_stdout=False):
        yield report
        is_done = True


@contextmanager
def lines(console: Console, name: str, minor: bool, announces: bool) -> Iterator[Report]:
    """One that `announces` prints its first estimate at once."""
    started = printed = time.monotonic()

    def report(activity: str, seconds_left: float | None) -> None:
        nonlocal printed, announces
        is_first = announces and seconds_left is not None
        if is_first or time.monotonic() - printed > _SECONDS_BETWEEN_LINES:
            printed, announces = time.monotonic(), announces and not is_first
            if seconds_left is None:
                console.print(f"{name}: {activity or 'starting'}, with no estimate yet")
            else:
                console.print(f"{name}: about {durations.in_words(seconds_left)} left")

    yield report
    if not minor or time.monotonic() - started > 1:
        console.print(f"{name}: done in {time.monotonic() - started:.1f} s")
