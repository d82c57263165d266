"""The commands that measure one model, and `report`."""

from typing import TYPE_CHECKING, Any

import click

import robeval
from robeval.cli.command import command
from robeval.cli.options import ATTACKS, DATA, EFFORT, LAYERS, MODEL, RUN, SWEEPS

if TYPE_CHECKING:
    from robeval.cli.terminal import Terminal
    from robeval.runs.run import Run

model_argument = click.argument("model", required=False)
_PAIR = click.Option(["--pair"], nargs=2, metavar="IMAGE_A IMAGE_B", help="Blend just these two image files.")


@command(ATTACKS, SWEEPS, DATA, MODEL, RUN)
@model_argument
def evaluate(terminal: "Terminal", **options: Any) -> None:
    """Measure accuracy, interpolation and attacks in one run.

    MODEL is an ONNX or TorchScript file. The default budgets are 1 and 5 pixels, linf 2/255 and 8/255, and l2 0.5,
    with breaking points of each kind.
    """
    _show(terminal, robeval.evaluate(progress=terminal, **options))


@command(ATTACKS, DATA, MODEL, RUN)
@model_argument
def attack(terminal: "Terminal", **options: Any) -> None:
    """Search for small changes that fool the model.

    Example: robeval attack model.onnx --data images/ --threat pixels:1,5 --threat linf:2/255
    """
    _show(terminal, robeval.attack(progress=terminal, **options))


@command((SWEEPS[0], [*SWEEPS[1], _PAIR, EFFORT]), DATA, MODEL, RUN)
@model_argument
def interpolate(terminal: "Terminal", **options: Any) -> None:
    """Blend pairs of images, and see which classes intrude.

    A steady model changes its answer once on the way from one image to another.
    """
    _show(terminal, robeval.interpolate(progress=terminal, **options))


@command(LAYERS, DATA, MODEL, RUN)
@model_argument
def features(terminal: "Terminal", **options: Any) -> None:
    """See how well the model's layers keep the classes apart."""
    _show(terminal, robeval.features(progress=terminal, **options))


@command(config=False)
@click.argument("run")
def report(terminal: "Terminal", run: str) -> None:
    """Write a run's report, tables and plots again.

    Of a run that was cut off, it shows the finished blocks as a partial result.
    """
    rebuilt = robeval.report(run)  # type: ignore[operator]  # mypy sees only the subpackage of this name
    if isinstance(rebuilt, robeval.Run) and rebuilt.status == "incomplete":
        _show(terminal, rebuilt)
    elif terminal.finish(rebuilt):
        if rebuilt.coverage_note:
            terminal.line(rebuilt.coverage_note, "yellow")
        terminal.line(f"Report: {rebuilt.folder / 'report.html'}")


def _show(terminal: "Terminal", run: "Run") -> None:
    from robeval.report import wording
    from robeval.runs import views

    if not terminal.finish(run):
        return
    if run.caveat and run.caveat not in terminal.noted:
        terminal.line(run.caveat)
    if run.plan.threats:
        terminal.table(views.classes(run, 10, most_threats=2))
        terminal.table(views.methods(run))
    if run.plan.sweeps:
        terminal.table(views.intruders(run, 5))
    for view in views.features(run, 10) if run.plan.layers else []:
        terminal.table(view)
    terminal.table(views.summary(run))
    terminal.line()
    for sentence in wording.breaking_points(run):
        terminal.line(sentence, "bold")
    terminal.checks(run.checks)
    if run.coverage_note:
        terminal.line(run.coverage_note, "yellow")
    terminal.line(f"Report: {run.folder / 'report.html'}")
