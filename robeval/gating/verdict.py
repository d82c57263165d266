"""The gate: it compares a run with thresholds."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robeval.gating.baseline import Baseline
from robeval.gating.refusals import require_every_class, require_measured, require_trusted
from robeval.gating.thresholds import Threshold
from robeval.runs.commands import command_line
from robeval.runs.metrics import WORST, BreakingPoint, Metric, available
from robeval.runs.outcomes import Outcomes
from robeval.runs.run import Run
from robeval.runs.statistics import Estimate
from robeval.spec.classes import class_index
from robeval.spec.errors import InputError, some

_ROUNDING = 1e-9
_CLASSES_NAMED = 5


class Row(NamedTuple):
    name: str  # holds no value, so that CI can follow it from run to run
    passed: bool
    bound: float
    value: float  # what was compared with the bound
    required: str
    measured: str
    classes: list[str]  # on failure, those that fell


@dataclass(frozen=True)
class Verdict:
    run: Run
    rows: list[Row]
    confident: bool = False
    baseline: Baseline | None = None
    saved_baseline: Path | None = None
    unchecked: tuple[Threshold, ...] = ()  # drops, while there is no baseline to drop from
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return bool(self.rows) and all(row.passed for row in self.rows)

    @property
    def status(self) -> str:
        return "complete"  # a run that the gate cannot trust gets no verdict

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(
            [*(f"{row.name}: {row.measured}, needs {row.required}" for row in self.rows), *self.notes, self.last_line]
        )

    @property
    def last_line(self) -> str:
        if not self.rows:
            return "Nothing was gated."
        failed = sum(not row.passed for row in self.rows)
        if failed:
            return f"Gate failed: {failed} of {len(self.rows)} thresholds not met."
        unchecked = f", {len(self.unchecked)} not checked" if self.unchecked else ""
        return f"Gate passed: {len(self.rows)} of {len(self.rows) + len(self.unchecked)} thresholds met{unchecked}."

    @property
    def examples_command(self) -> str:
        run = self.run
        return f"robeval report {run.folder}" if run.plan.images else command_line(run.info)

    def to_json(self) -> dict[str, Any]:
        return self.run.to_json() | {
            "status": self.status,
            "passed": self.passed,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "confident": self.confident,
            "thresholds": [row._asdict() for row in self.rows],
            "unchecked": [str(threshold) for threshold in self.unchecked],
            "notes": list(self.notes),
            "hashes": {"model": self.run.info.model.sha256, "data": self.run.info.data.sha256},
            "baseline": self.baseline and {"model": self.baseline.model, "metrics": self._changes(self.baseline)},
        }

    def _changes(self, baseline: Baseline) -> dict[str, Any]:
        (before, after), changes = _paired(baseline, self.run), {}
        for metric in (metric for metric in self.run.estimates if metric in available(before)):
            old, new, change = metric.estimate(before), metric.estimate(after), metric.change(before, after)
            if old and new and change:
                changes[str(metric)] = {"value": old.value, "now": new.value, "change": change.to_json()}
        return changes


def _paired(baseline: Baseline, run: Run) -> tuple[Outcomes, Outcomes]:
    return baseline.outcomes.shared_with(run.outcomes), run.outcomes.shared_with(baseline.outcomes)


def verdict_on(
    run: Run, gated: list[Threshold], unchecked: list[Threshold], baseline: Baseline | None, confident: bool
) -> Verdict:
    require_trusted(run, [*gated, *unchecked])
    require_measured(run.info, gated, baseline)
    require_every_class(run.info, gated, run.outcomes.labels.tolist())
    notes, paired = [*filter(None, [run.coverage_note])], None
    if baseline:
        before, after = paired = _paired(baseline, run)
        if not np.array_equal(before.labels, after.labels):
            raise InputError("The baseline has its classes in another order than this run. Save a new baseline.")
        require_every_class(run.info, [t for t in gated if t.kind == "max-drop"], after.labels.tolist())
        if len(after.images) < run.info.data.images:
            notes.append(f"Drops are measured on the {len(after.images):,} images that the run and the baseline share.")
    rows = [_row(run, threshold, paired, confident) for threshold in gated]

    if unchecked:
        notes.append(f"Not checked, as there is no baseline yet: {', '.join(map(str, unchecked))}.")
    has_dropped = any(t.kind == "max-drop" and t.attack and not row.passed for t, row in zip(gated, rows, strict=True))
    if baseline and has_dropped and baseline.search_version < run.info.search_version:
        notes.append(
            "The baseline was measured with an older search, so the drop may come from today's stronger search and not "
            "from the model. To tell, save the baseline again from the baseline's own model."
        )
    return Verdict(run, rows, confident, baseline, unchecked=tuple(unchecked), notes=tuple(notes))


def _row(run: Run, threshold: Threshold, paired: tuple[Outcomes, Outcomes] | None, confident: bool) -> Row:
    metric, is_drop = threshold.metric, threshold.kind == "max-drop"
    # On this scale more is always better, and the threshold is a floor.
    floor = -threshold.bound if is_drop else metric.sign * threshold.bound

    def estimate(label: int | None) -> Estimate | None:
        return metric.change(*paired, label) if is_drop and paired else metric.estimate(run.outcomes, label)

    def standing(found: Estimate) -> float:
        return min(metric.sign * found.low, metric.sign * found.high) if confident else metric.sign * found.value

    every = range(len(run.classes))
    gated = [None] if metric.of_class is None else every if metric.of_class == WORST else [_class_of(metric, run)]
    estimates = {label: found for label in gated if (found := estimate(label))}
    if empty := ["any class" if label is None else run.classes[label] for label in gated if label not in estimates]:
        is_sample = not run.info.covers_all or (paired and len(paired[0].images) < run.info.data.images)
        hint = " It is judged on a sample, which more --time would enlarge." if is_sample else ""
        raise InputError(f"{metric} cannot be gated: there are no {metric.unit} of {some(empty)}.{hint}")
    if is_drop and paired and isinstance(metric, BreakingPoint):
        olds = [metric.estimate(paired[0], label) for label in estimates]
        if not any(old and old.value for old in olds):
            raise InputError(f"{metric} cannot drop: it is 0 in the baseline, which gets half of those images wrong.")
    label, worst = min(estimates.items(), key=lambda entry: standing(entry[1]))
    passed = standing(worst) >= floor - _ROUNDING

    fallen: list[str] = []
    if not passed:
        by_class = {label: found for label in every if (found := estimate(label))} if label is None else estimates
        below = sorted((standing(found), label) for label, found in by_class.items() if label is not None)
        fallen = [
            f"{run.classes[label]} ({metric.show(by_class[label].value, is_drop)})"
            for level, label in below[:_CLASSES_NAMED]
            if level < floor - _ROUNDING and (not is_drop or metric.sign * by_class[label].value < 0)
        ]
    of_class = f", {run.classes[label]}" if label is not None and metric.of_class == WORST else ""
    return Row(
        name=str(threshold),
        passed=bool(passed),
        bound=threshold.bound,
        value=float(standing(worst) * (-1 if is_drop else metric.sign)),
        required=f"{'at least' if metric.sign > 0 else 'at most'} {metric.show(metric.sign * floor + 0.0, is_drop)}",
        measured=f"{metric.show_estimate(worst, is_drop)}{of_class}",
        classes=fallen,
    )


def _class_of(metric: Metric, run: Run) -> int:
    return class_index(str(metric.of_class), run.classes)
