"""Results on stdout; progress and notes on stderr. Users' text is never read as markup."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from robeval.cli.options import Outcome
from robeval.spec.checks import Check
from robeval.spec.progress import Advance, Progress, ignore
from robeval.spec.text import printable, shortened

if TYPE_CHECKING:
    from robeval.runs.views import View

_SECONDS_BETWEEN_LINES = 15


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has had enough, such as `head`, changes neither the run nor its exit status."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal(Progress):
    def __init__(self, outcome: Outcome, as_json: bool, quiet: bool) -> None:
        self.outcome, self.as_json, self.quiet = outcome, as_json, quiet
        self.out, self.err = (_Console(stderr=err, markup=False, emoji=False, highlight=False) for err in (False, True))
        self.noted: set[str] = set()

    def note(self, text: str) -> None:
        if not self.quiet and text not in self.noted:
            self.noted.add(text)
            self.err.print(printable(text), soft_wrap=True)

    def begun(self, folder: Path) -> None:
        self.outcome.unfinished = self.outcome.unfinished or folder

    @contextmanager
    def stage(self, name: str, total: float, minor: bool = False) -> Iterator[Advance]:
        name = shortened(name, 34)
        if self.quiet:
            yield ignore
        elif self.err.is_terminal:
            columns = progress.TextColumn("{task.description:34}", markup=False), progress.BarColumn(24)
            with progress.Progress(
                *columns,
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
                console=self.err,
                transient=minor,
                refresh_per_second=4,
            ) as bars:
                task = bars.add_task(name, total=total)
                yield lambda done: bars.update(task, completed=max(done, bars.tasks[0].completed))
                bars.update(task, completed=total)
        else:
            yield from self._plain_stage(name, total, minor)

    def _plain_stage(self, name: str, total: float, minor: bool) -> Iterator[Advance]:
        started = reported = time.monotonic()

        def advance(done: float) -> None:
            nonlocal reported
            if done and time.monotonic() - reported > _SECONDS_BETWEEN_LINES:
                reported = time.monotonic()
                left = (reported - started) * (total / done - 1)
                self.err.print(f"{name}: {done / total:.0%}, about {left:.0f} s left")

        yield advance
        if not minor or time.monotonic() - started > 1:
            self.err.print(f"{name}: done in {time.monotonic() - started:.1f} s")

    def finish(self, result: Any) -> bool:
        """Sets the exit status, and prints the JSON if that is wanted. Returns whether to show tables."""
        self.outcome.unfinished = None
        if result.status != "complete":
            self.outcome.exit_status = 3
        if self.as_json:
            self.print_json(result.to_json())
        return not self.as_json

    def print_json(self, document: dict[str, Any]) -> None:
        self.out.out(json.dumps(document, allow_nan=False))

    def line(self, text: str = "", style: str | None = None) -> None:
        self.out.print(printable(text), style=style, soft_wrap=True)

    def checks(self, checks: list[Check], prefix: str = "") -> None:
        for check in checks:
            heading, colour = ("UNTRUSTWORTHY", "red") if check.is_serious else ("Warning", "yellow")
            self.line(f"{heading}: {prefix}{check.cause} {check.remedy}", colour)

    def table(self, view: "View | None") -> None:
        if view is None or not view.rows:
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0, 0, 1))
        for place, name in enumerate(view.header):
            table.add_column(printable(name), justify="left" if place < view.text_columns else "right", overflow="fold")
        for row in view.rows:
            table.add_row(*map(printable, row))
        self.line(f"\n{view.title}", "bold")
        self.out.print(table)
