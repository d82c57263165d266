"""Results on stdout; progress and notes on stderr. Users' text is never read as markup."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table

from robeval.cli.bars import bar, lines
from robeval.cli.outcome import Outcome
from robeval.spec.checks import Check
from robeval.spec.progress import Advance, Progress, Report, ignore
from robeval.spec.text import printable

if TYPE_CHECKING:
    from robeval.runs.views import View


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has had enough, such as `head`, changes neither the run nor its exit status."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal(Progress):
    def __init__(self, outcome: Outcome, as_json: bool, quiet: bool) -> None:
        self.outcome, self.as_json, self.quiet = outcome, as_json, quiet
        self.out, self.err = (_Console(stderr=err, markup=False, emoji=False, highlight=False) for err in (False, True))
        self.noted: set[str] = set()
        self._started = time.monotonic()

    def started(self) -> float:
        return self._started

    def note(self, text: str) -> None:
        if not self.quiet and text not in self.noted:
            self.noted.add(text)
            self.err.print(printable(text), soft_wrap=True)

    def begun(self, folder: Path) -> None:
        self.outcome.unfinished = self.outcome.unfinished or folder

    @contextmanager
    def stage(self, name: str, total: float, minor: bool = False) -> Iterator[Advance]:
        started = time.monotonic()
        with self._display(name, minor) as show:
            yield lambda done: show("", (time.monotonic() - started) * max(0, total / done - 1) if done else None)

    def measuring(self) -> AbstractContextManager[Report]:
        return self._display("Measuring", announces=True)

    def _display(self, name: str, minor: bool = False, announces: bool = False) -> AbstractContextManager[Report]:
        if self.quiet:
            return nullcontext(ignore)
        return bar(self.err, name, minor) if self.err.is_terminal else lines(self.err, name, minor, announces)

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
