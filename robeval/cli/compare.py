"""`robeval compare`."""

from typing import TYPE_CHECKING, Any

import click

import robeval
from robeval.cli.command import command
from robeval.cli.options import ATTACKS, DATA, LAYERS, MODEL, RUN, SWEEPS

if TYPE_CHECKING:
    from robeval.cli.terminal import Terminal
    from robeval.runs.comparison import Comparison


@command(ATTACKS, SWEEPS, LAYERS, DATA, MODEL, RUN)
@click.argument("subjects", metavar="[MODEL|RUN MODEL|RUN...]", nargs=-1)
def compare(terminal: "Terminal", subjects: tuple[str, ...] = (), **options: Any) -> None:
    """Set models or runs side by side, on the same images.

    Differences are from the first. With none given, it compares the sample model with its hardened copy.
    """
    compared = robeval.compare(*subjects, progress=terminal, **options)
    if terminal.finish(compared):
        show_comparison(terminal, compared)


def show_comparison(terminal: "Terminal", compared: "Comparison") -> None:
    from robeval.runs import views

    for view in views.comparison(compared):
        terminal.table(view)
    terminal.line()
    for name, run in compared.runs.items():
        terminal.checks(run.checks, f"{name}: ")
    for note in filter(None, [*compared.notes, compared.coverage_note]):
        terminal.line(note, "yellow")
    for name in compared.others:
        terminal.line(compared.in_words(name), "bold")
    terminal.line(f"Report: {compared.folder / 'report.html'}")
