"""What the gate refuses to judge, so that it never passes by accident."""

from collections.abc import Collection, Sequence

from robeval.gating.baseline import Baseline
from robeval.gating.thresholds import Threshold
from robeval.runs.metrics import WORST, ClassMean, Interference, available, metric_of
from robeval.runs.pairing import differences, differing_flags
from robeval.runs.record import Record
from robeval.runs.run import Run
from robeval.runs.weak_searches import WEAK_SEARCH, weak_searches
from robeval.spec.classes import class_index
from robeval.spec.errors import InputError, UntrustworthyError, some


def require_meaningful(record: Record, accept_inferred: bool = False) -> None:
    """Refuses a run whose numbers would not mean what a threshold assumes."""
    plan, origin = record.plan, record.preprocessing.origin
    if record.demonstration:
        raise InputError("A demonstration cannot be gated. Give your own model, and your images with --data.")
    if not record.is_labelled:
        raise InputError("Unlabelled data cannot be gated: a model that always gives one answer would pass.")
    if origin not in ("stated", "metadata") and not accept_inferred:
        raise InputError(
            f"The preprocessing was only {origin}, and a gate must not rest on a guess. Run robeval init with the same "
            "model and data, check robeval.toml, and run again."
        )
    if record.model.size_is_guessed and not accept_inferred:
        raise InputError(
            "The model takes images of any size, and a gate must not rest on the size that your pictures happen to "
            "have. Give the one that it was trained at, such as --size 224."
        )
    if plan.target is not None:
        raise InputError("A targeted run cannot be gated: it leaves out every other way to fool the model.")
    if plan.effort == "quick":
        raise InputError("--effort quick is for smoke tests and overstates robustness. Gate on standard or thorough.")


def require_measured(record: Record, thresholds: list[Threshold], baseline: Baseline | None) -> None:
    plan = record.plan
    if baseline:
        _require_comparable(record, baseline)
    for threshold in thresholds:
        metric = threshold.metric
        if metric.of_class not in (None, WORST):
            class_index(str(metric.of_class), record.classes)
        if isinstance(metric, Interference) and len(record.classes) == 2:
            raise InputError(f"{metric} does not apply: with two classes there is no third to interfere.")
        if isinstance(metric, Interference) and not plan.sweeps:
            raise InputError(
                f"{metric} was not measured in this run. It needs sweeps: gate the model, without --pairs 0."
            )
        if threshold.attack and threshold.attack not in plan.attacks:
            measured = some(metric_of(threat, method) for method, threat in plan.attacks) or "none"
            raise InputError(
                f"{metric} was not measured with {threshold.attack.method} in this run. Attacks measured: {measured}. "
                "To gate on a method other than auto, the metric must name it like that."
            )
        if threshold.kind == "max-drop" and baseline is None:
            raise InputError(f"--max-drop {metric} needs --baseline. Make one with --save-baseline FILE.")
        if threshold.kind == "max-drop" and baseline and metric.overall not in available(baseline.outcomes):
            raise InputError(f"{metric} was not measured in the baseline. Save a new baseline.")


def _require_comparable(record: Record, baseline: Baseline) -> None:
    plan = record.plan
    if plan.attacks and plan.seed != baseline.plan.seed:
        raise InputError(
            f"The baseline was measured with --seed {baseline.plan.seed} and this run with {plan.seed}, so the same "
            "model would differ from itself by luck. Use the baseline's seed, or save a new baseline."
        )
    if flags := differing_flags(baseline.scope, record.preprocessing.recipe.scope):
        raise InputError(
            f"The baseline and this run differ in {' and '.join(flags)}, so they answer different questions. Measure "
            "as the baseline did, or save a new one."
        )
    if different := differences(baseline.data, baseline.plan, record):
        is_sampled = "data" in different and record.data.limit and baseline.search_version < 2
        hint = " Since robeval 0.2, --limit draws another sample from classes of unequal size." if is_sampled else ""
        raise InputError(f"The baseline has other {' and '.join(different)} than this run.{hint} Save a new baseline.")
    if plan.attacks and record.search_version < baseline.search_version:
        raise InputError(
            "This run's search is older, and weaker, than the baseline's. Upgrade robeval and measure again."
        )


def require_every_class(record: Record, thresholds: list[Threshold], labels: Collection[int]) -> None:
    """A mean over the classes would flatter a sample that lacks the rare ones."""
    means = [t.metric for t in thresholds if isinstance(t.metric, ClassMean) and t.metric.of_class is None]
    if means and (count := len(set(labels))) < record.data.classes:
        raise InputError(
            f"{means[0]} cannot be gated: the sample has no images of {record.data.classes - count:,} of the data's "
            f"{record.data.classes:,} classes. Give it more --time."
        )


def require_trusted(run: Run, thresholds: Sequence[Threshold] = (), accept_inferred: bool = False) -> None:
    """Thresholds that all name their method ask for that method's figure, however weak."""
    run.require_complete()
    require_meaningful(run.info, accept_inferred)
    serious = [check for check in run.checks if check.is_serious and check.name != WEAK_SEARCH]
    unnamed = {attack.threat for t in thresholds if (attack := t.attack) and not t.metric.names_method}
    names_any = any(threshold.metric.names_method for threshold in thresholds)
    serious += weak_searches(run, among=unnamed if names_any else run.plan.threats + run.plan.open_threats)
    if serious:
        raise UntrustworthyError(f"{run.folder} cannot be trusted. {serious[0].cause} {serious[0].remedy}")
