"""The gate."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from robeval.api import SILENT, keeping_names_private, time_limit
from robeval.api.withdrawing import Outputs
from robeval.gating.baseline import Baseline
from robeval.gating.refusals import require_meaningful, require_measured, require_trusted
from robeval.gating.thresholds import Threshold, thresholds_of
from robeval.gating.verdict import Verdict, verdict_on
from robeval.report.ci import append_github_summary, write_junit
from robeval.runs.files import write_json
from robeval.runs.metrics import Interference, metric_of
from robeval.runs.record import VERDICT
from robeval.runs.run import Run, saved_run
from robeval.spec.config import load_settings
from robeval.spec.errors import InputError
from robeval.spec.methods import AUTO
from robeval.spec.plan import Attack, Plan, Sweeps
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
    with Outputs.of(subject, options).withdrawn():
        return _gate(subject, model, Path(save_baseline) if save_baseline else None, progress, options)


def _gate(subject: Any, model: Any, save_to: Path | None, progress: Progress, options: dict[str, Any]) -> Verdict:
    saved = saved_run(subject)
    if not saved and subject is not None and model is not None:
        raise InputError(f"--model goes with a saved run, and {subject} is not a run folder.")
    settings = load_settings(model=None if saved else model if subject is None else subject, **options)
    flags = Settings.checked({key: value for key, value in options.items() if key != "config"})
    baseline, thresholds = _baseline(settings, flags, save_to), thresholds_of(settings, flags)
    drops = [threshold for threshold in thresholds if threshold.kind == "max-drop"]
    if not thresholds and not save_to:
        raise InputError("There are no thresholds. Give some, such as --min accuracy=90%, or run: robeval init RUN")
    if baseline and not drops:
        raise InputError("A baseline gates nothing by itself. Say how far a metric may fall: --max-drop accuracy=1%")
    unchecked = drops if save_to and not baseline else []  # the first baseline has nothing to drop from
    gated = [threshold for threshold in thresholds if threshold not in unchecked]

    if saved:
        _require_as_saved(saved, model, options)
    if baseline and "seed" not in settings.model_fields_set:
        settings = settings.model_copy(update={"seed": baseline.plan.seed})
    run = saved or _new_run(settings, _plan(settings, flags, thresholds, baseline), gated, baseline, progress)
    try:
        verdict = verdict_on(run, gated, unchecked, baseline, settings.confident)
        verdict = replace(verdict, notes=(*verdict.notes, *_of_ungated(run, flags, thresholds)))
        if save_to and (verdict.passed or not gated):
            verdict = _with_baseline_saved(verdict, save_to)
        if gated:
            write_json(run.folder / VERDICT, verdict.to_json())
    finally:
        if not saved:
            _report(run)
    if gated:
        append_github_summary(verdict)
    if settings.junit:
        write_junit(verdict, settings.junit)
    return verdict


def _with_baseline_saved(verdict: Verdict, path: Path) -> Verdict:
    """A run that stopped on time does not replace a larger baseline, or one slow machine would weaken later gates."""
    new, old = Baseline.of(verdict.run), Baseline.read(path) if path.exists() else None
    if old and old.data == new.data and len(old.outcomes.images) > len(new.outcomes.images):
        refusal = (
            f"The baseline {path} was not replaced: it has {len(old.outcomes.images):,} images, and this run only "
            f"{len(new.outcomes.images):,}. Give more --time, or delete the file first."
        )
        if not verdict.rows:
            raise InputError(refusal)
        return replace(verdict, notes=(*verdict.notes, refusal))
    new.write(path)
    return replace(verdict, saved_baseline=path)


def _baseline(settings: Settings, flags: Settings, save_to: Path | None) -> Baseline | None:
    if save_to and save_to.exists():
        Baseline.read(save_to)  # only a baseline may be overwritten
    if (path := settings.baseline) is None:
        return None
    if save_to and not path.exists() and path.resolve() == save_to.resolve():
        if flags.baseline:  # in CI, a baseline that was never committed would pass every model
            raise InputError(f"The baseline {path} does not exist. Make the first with --save-baseline alone.")
        return None
    if not path.is_dir():
        return Baseline.read(path)
    require_trusted(run := Run(path), thresholds_of(settings, flags))
    return Baseline.of(run)


def _plan(settings: Settings, flags: Settings, thresholds: list[Threshold], baseline: Baseline | None) -> Plan:
    """What the thresholds need, and what the flags ask for. The file's budgets are for `evaluate`."""
    attacks = {threshold.attack for threshold in thresholds if threshold.attack}
    # Smaller budgets feed larger ones, so pairing with a baseline needs them all.
    attacks |= set(baseline.plan.attacks if baseline else ())
    needed = {threat for _, threat in attacks}
    extra = [threat for threat in (flags if thresholds else settings).threats if threat not in needed]
    attacks |= {Attack(AUTO, threat) for threat in extra if not any(m.applies_to(threat) for m in settings.methods)}
    # Further methods lower the worst case. With a baseline, the file's are those that it was saved with.
    is_stated = "method" in (flags if baseline else settings).model_fields_set
    threats = [*needed, *extra] if is_stated else extra
    attacks |= {Attack(m, threat) for m in settings.methods for threat in threats if m.applies_to(threat)}
    used = {method for method, _ in attacks}
    if "method" in flags.model_fields_set and (idle := [method for method in flags.methods if method not in used]):
        raise InputError(
            f"--method {idle[0]} suits none of the gate's thresholds. Add one such as --min {idle[0]}/THREAT=..."
        )

    needs_sweeps = any(isinstance(threshold.metric, Interference) for threshold in thresholds)
    ordered = tuple(sorted(attacks, key=lambda attack: (attack.threat, str(attack.method))))
    plan = Plan.of(settings, ordered, Sweeps.of(settings) if needs_sweeps else None)
    return replace(plan, images=bool(settings.images), target=settings.target, effort=settings.effort)


def _of_ungated(run: Run, flags: Settings, thresholds: list[Threshold]) -> list[str]:
    gated = {threshold.attack.threat for threshold in thresholds if threshold.attack}
    metrics = [metric_of(threat) for threat in flags.threats if threat not in gated]
    figures = ", ".join(f"{metric} is {metric.show(run.estimates[metric].value)}" for metric in metrics)
    return [f"Measured, but with no threshold to meet: {figures}."] if metrics else []


def _require_as_saved(run: Run, model: Any, options: dict[str, Any]) -> None:
    if ignored := [key for key in given(options) if key not in _FOR_SAVED_RUNS]:
        raise InputError(f"--{ignored[0].replace('_', '-')} cannot change a saved run. Gate the model itself instead.")
    if model is not None:
        from robeval.models.loading import file_hash

        measured = run.info.model
        if file_hash(Path(model)) != measured.sha256:
            raise InputError(f"{run.folder} is not a run of {model}: it measured another {measured.name}.")


def _new_run(
    settings: Settings, plan: Plan, gated: list[Threshold], baseline: Baseline | None, progress: Progress
) -> Run:
    started = progress.started()
    from robeval.engine.execution import Measurement, execute
    from robeval.setup.preparation import prepare_to_resume

    if settings.model is None or settings.data is None:
        raise InputError("The gate needs your model and your labelled images (--data). It never uses the samples.")

    with keeping_names_private(plan.images), time_limit(settings.time, started):
        measurement = Measurement.of("gate", settings, plan, prepare_to_resume(settings.out, settings, progress))
        require_meaningful(measurement.record)
        require_measured(measurement.record, gated, baseline)
        return execute([measurement], progress)[0]


def _report(run: Run) -> None:
    from robeval.report.writing import write_run

    write_run(run)
