"""`robeval gate`."""

from typing import TYPE_CHECKING, Any

import click

import robeval
from robeval.cli.command import command
from robeval.cli.options import ATTACKS, DATA, MODEL, RUN, SWEEPS, Group, flag, option

if TYPE_CHECKING:
    from robeval.cli.terminal import Terminal

_THRESHOLDS: Group = "Thresholds", [
    option("--min", "METRIC=VALUE", "Such as accuracy=90%, pixels:5=40% or accuracy@worst=80%.", multiple=True),
    option("--max", "METRIC=VALUE", "Such as interference_area=20.", multiple=True),
    option("--max-drop", "METRIC=VALUE", "How much worse than the baseline a metric may get.", multiple=True),
    flag("--confident", "Judge by the worse end of the 95% interval."),
    option("--baseline", "RUN|FILE", "What --max-drop compares with."),
    option("--save-baseline", "FILE", "Write a baseline to commit, unless the gate fails."),
    option("--junit", "FILE", "Write the verdict as JUnit XML."),
    option("--model", "FILE", "With a saved run: check that it is a run of this file."),
]  # fmt: skip


@command(_THRESHOLDS, ATTACKS, SWEEPS, DATA, MODEL, RUN)
@click.argument("subject", metavar="[MODEL|RUN]", required=False)
def gate(terminal: "Terminal", **options: Any) -> None:
    """Pass or fail a model or a saved run, for CI.

    On a model it measures what the thresholds need. By default its outputs hold no pixel and no image's name.
    """
    from robeval.runs import views

    verdict = robeval.gate(progress=terminal, **options)
    terminal.outcome.exit_status = int(bool(verdict.rows) and not verdict.passed)
    if not terminal.finish(verdict):
        return
    terminal.table(views.gate([row._asdict() for row in verdict.rows], verdict.confident))
    terminal.line()
    # A serious check that still stood would have left no verdict.
    terminal.checks([check._replace(severity="warning") for check in verdict.run.checks])
    for row in verdict.rows:
        if row.classes:
            terminal.line(f"{row.name} fell on: {'; '.join(row.classes)}")
    for note in verdict.notes:
        terminal.line(note, "yellow")
    if terminal.outcome.exit_status:
        terminal.line(f"To see examples: {verdict.examples_command}")
    if verdict.saved_baseline:
        terminal.line(f"Baseline saved: {verdict.saved_baseline}")
    terminal.line(f"Run: {verdict.run.folder}")
    terminal.line(verdict.last_line, "bold red" if terminal.outcome.exit_status else "bold")


def withdraw_after_misuse(arguments: list[str], message: str) -> None:
    """A gate that was called wrongly leaves no earlier verdict standing either."""
    from robeval.api.withdrawing import Outputs

    options = gate.make_context("gate", arguments, resilient_parsing=True, ignore_unknown_options=True).params
    Outputs.of(options.get("subject"), options).refuse(message)
