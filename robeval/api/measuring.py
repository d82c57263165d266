"""The verbs that measure one model and write a run folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from robeval.api import SILENT, keeping_names_private, time_limit
from robeval.runs.comparison import Comparison
from robeval.runs.record import COMPARISON
from robeval.runs.run import Run
from robeval.spec.config import load_settings
from robeval.spec.errors import InputError
from robeval.spec.plan import DEFAULT_SUITE, Plan, Sweeps, attacks_of
from robeval.spec.progress import Progress
from robeval.spec.settings import Settings


def evaluate(model: Any = None, *, progress: Progress = SILENT, **options: Any) -> Run:
    """Accuracy, interpolation and attacks in one run; with no budget given, the default suite."""
    settings = load_settings(model=model, **options)
    plan = Plan.of(settings, attacks_of(settings, DEFAULT_SUITE), Sweeps.of(settings))
    return _measure("evaluate", settings, plan, progress)


def attack(model: Any = None, *, progress: Progress = SILENT, **options: Any) -> Run:
    """Robust accuracy under each `threat`."""
    settings = load_settings(model=model, **options)
    return _measure("attack", settings, Plan.of(settings, attacks_of(settings, [])), progress)


def interpolate(model: Any = None, *, progress: Progress = SILENT, **options: Any) -> Run:
    """Blends pairs of images, and measures how far third classes intrude."""
    settings = load_settings(model=model, **options)
    if not settings.pairs:
        raise InputError("--pairs 0 leaves nothing to interpolate.")
    return _measure("interpolate", settings, Plan.of(settings, sweeps=Sweeps.of(settings)), progress)


def features(model: Any = None, *, progress: Progress = SILENT, **options: Any) -> Run:
    """How well each `layer` keeps the classes apart."""
    settings = load_settings(model=model, **options)
    return _measure("features", settings, Plan.of(settings, layers=tuple(settings.layer)), progress)


def report(run: str | Path | Run | Comparison) -> Run | Comparison:
    """Writes the tables, the plots and `report.html` again, from the folder's finished blocks alone."""
    from robeval.report.writing import write_comparison, write_run

    folder = Path(run) if isinstance(run, str | Path) else run.folder
    if (folder / COMPARISON).exists():
        write_comparison(compared := Comparison(folder))
        return compared
    write_run(opened := Run(folder))
    return opened


def _measure(command: str, settings: Settings, plan: Plan, progress: Progress) -> Run:
    started = progress.started()
    from robeval.engine.execution import Measurement, execute
    from robeval.report.writing import write_run
    from robeval.setup.preparation import prepare_to_resume

    with keeping_names_private(plan.images), time_limit(settings.time, started):
        subject = prepare_to_resume(settings.out, settings, progress)
        if command == "evaluate" and plan.sweeps and not subject.can_interpolate:
            progress.note("The data has only one class, so there is nothing to interpolate.")
            plan = replace(plan, sweeps=None)
        [run] = execute([Measurement.of(command, settings, plan, subject)], progress)
    with progress.stage("Writing the report", 1):
        write_run(run)
    return run
