"""`robeval inspect` and `robeval init`."""

from typing import TYPE_CHECKING, Any

import click

import robeval
from robeval.cli.command import command
from robeval.cli.measure import model_argument
from robeval.cli.options import DATA, DEVICE, MODEL, option
from robeval.spec import JSON_SCHEMA

if TYPE_CHECKING:
    from robeval.cli.terminal import Terminal


@command(DATA, MODEL, ("Hardware", DEVICE))
@model_argument
def inspect(terminal: "Terminal", **options: Any) -> None:
    """Show what robeval understood of the model and the data."""
    found = robeval.inspect(progress=terminal, **options)
    if terminal.finish(found):
        for name, text in found.in_words().items():
            terminal.line(f"{name:15}{text}")
        terminal.checks(found.checks)


@command(("Output", [option("--output", "FILE", "Default: robeval.toml.")]), DATA, MODEL)
@click.argument("subject", metavar="MODEL|RUN")
def init(terminal: "Terminal", **options: Any) -> None:
    """Write robeval.toml; from a run, propose thresholds."""
    path = robeval.init(progress=terminal, **options)
    if terminal.as_json:
        terminal.print_json({"schema": JSON_SCHEMA, "status": "complete", "file": str(path)})
    else:
        terminal.line(path.read_text(encoding="utf-8"))
        terminal.line(f"Wrote {path}. Check it, then commit it.")
