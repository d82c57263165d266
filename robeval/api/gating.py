"""The gate."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from robeval.api import SILENT, keeping_names_private
from robeval.report.ci import append_github_summary, write_junit
from robeval.runs.baseline import Baseline
from robeval.runs.files import write_json
from robeval.runs.gate import VERDICT, Verdict, verdict_rows
from robeval.runs.metrics import INTERFERENCE
from robeval.runs.refusals import require_meaningful, require_measured, require_trusted
from robeval.runs.run import Run, saved_run
from robeval.runs.thresholds import Threshold, thresholds_of
from robeval.spec.config import load_settings
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan, Sweeps, attacks_of
from robeval.spec.progress import Progress
from robeval.spec.settings import Settings, given

_FOR_SAVED_RUNS = {"min", "max", "max_drop", "confident", "baseline", "junit", "config", "images", "trust_model"}


def gate(
    subject: Any = None,
    *,
    model: Any = None,
    save_baseline: str | Path | None = None,
    progress: Progress = SILENT,
    **options: Any,
) -> Verdict:
    """Checks a model, or a saved run, against thresholds. Given both, it first checks that the run is of that model.

    A failed threshold is a verdict that is false; whatever keeps a verdict from meaning anything is an exception.
    """
    saved = saved_run(subject)
    if not saved and subject is not None and model is not None:
        raise InputError(f"--model goes with a saved run, and {subject} is not a run folder.")
    settings = load_settings(model=None if saved else model if subject is None else subject, **options)
    save_to = Path(save_baseline) if save_baseline else None
    baseline, thresholds = _baseline(settings, save_to), thresholds_of(settings)
    absolute = [threshold for threshold in thresholds if threshold.kind != "max-drop"]
    if not thresholds and not save_to:
        raise InputError("There are no thresholds. Give some, such as --min accuracy=90%, or run: robeval init RUN")
    if baseline and absolute == thresholds:
        raise InputError("A baseline gates nothing by itself. Say how far a metric may fall: --max-drop accuracy=1%")
    gated = absolute if save_to and not baseline else thresholds  # the first baseline has nothing to drop from

    if saved:
        _require_as_saved(saved, model, options)
    run = saved or _new_run(settings, thresholds, gated, baseline, progress)
    rows = verdict_rows(run, gated, baseline, settings.confident)
    verdict = Verdict(run, rows, settings.confident, baseline)
    if save_to and (verdict.passed or not gated):
        Baseline.of(run).write(save_to)
        verdict = replace(verdict, saved_baseline=save_to)
    if gated:
        write_json(run.folder / VERDICT, verdict.to_json())
        append_github_summary(verdict)
        if settings.junit:
            write_junit(verdict, settings.junit)
    if not saved:
        _report(run)
    return verdict


def _baseline(settings: Settings, save_to: Path | None) -> Baseline | None:
    if save_to and save_to.exists():
        Baseline.read(save_to)  # only a baseline may be overwritten
    path = settings.baseline
    if path is None or (save_to and not path.exists() and path.resolve() == save_to.resolve()):
        return None
    if not path.is_dir():
        return Baseline.read(path)
    require_trusted(run := Run(path))
    return Baseline.of(run)


def _require_as_saved(run: Run, model: Any, options: dict[str, Any]) -> None:
    if ignored := [key for key in given(options) if key not in _FOR_SAVED_RUNS]:
        raise InputError(f"--{ignored[0].replace('_', '-')} cannot change a saved run. Gate the model itself instead.")
    if model is not None:
        from robeval.models.loading import file_hash

        measured = run.record["model"]
        if file_hash(Path(model)) != measured["sha256"]:
            raise InputError(f"{run.folder} is not a run of {model}: it measured another {measured['name']}.")


def _new_run(
    settings: Settings,
    thresholds: list[Threshold],
    gated: list[Threshold],
    baseline: Baseline | None,
    progress: Progress,
) -> Run:
    from robeval.engine.execution import execute
    from robeval.engine.preparation import prepare_to_resume

    if settings.model is None or settings.data is None:
        raise InputError("The gate needs your model and your labelled images (--data). It never uses the samples.")
    attacks = [threshold.attack for threshold in thresholds if threshold.attack]
    needs_sweeps = any(threshold.metric.base in INTERFERENCE for threshold in thresholds)
    if baseline:
        attacks += baseline.plan.attacks  # smaller budgets feed larger ones, so pairing needs them all
    elif not thresholds and settings.threats:
        attacks += attacks_of(settings, [])
    ordered = tuple(sorted(set(attacks), key=lambda attack: (attack[1], str(attack[0]))))
    plan = Plan.of(settings, ordered, Sweeps.of(settings) if needs_sweeps else None)
    plan = replace(plan, images=bool(settings.images), target=settings.target, effort=settings.effort)

    def vet(record: dict[str, Any]) -> None:
        require_meaningful(record)
        require_measured(record, gated, baseline)

    with keeping_names_private(plan.images):
        subject = prepare_to_resume(settings.out, settings, progress)
        run = execute("gate", settings, plan, subject, progress, vet=vet)
    if run.status != "complete":
        _report(run)
    return run


def _report(run: Run) -> None:
    from robeval.report.writing import write_run

    write_run(run)
