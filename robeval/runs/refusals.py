"""What the gate refuses to judge, so that it never passes by accident."""

from collections.abc import Sequence
from typing import Any

from robeval.runs.baseline import Baseline, differences, differing_flags
from robeval.runs.metrics import INTERFERENCE, WORST
from robeval.runs.run import Run
from robeval.runs.thresholds import Threshold
from robeval.runs.weak_searches import WEAK_SEARCH, weak_searches
from robeval.spec.classes import class_index
from robeval.spec.errors import InputError, UntrustworthyError, some
from robeval.spec.plan import Plan
from robeval.spec.recipes import Recipe


def require_meaningful(record: dict[str, Any], accept_inferred: bool = False) -> None:
    """Refuses a run whose numbers would not mean what a threshold assumes."""
    plan, origin = Plan.from_json(record["plan"]), record["preprocessing"]["origin"]
    if record["demonstration"]:
        raise InputError("A demonstration cannot be gated. Give your own model, and your images with --data.")
    if record["data"]["labels"] != "given":
        raise InputError("Unlabelled data cannot be gated: a model that always gives one answer would pass.")
    if origin not in ("stated", "metadata") and not accept_inferred:
        raise InputError(
            f"The preprocessing was only {origin}, and a gate must not rest on a guess. Run robeval init with the same "
            "model and data, check robeval.toml, and run again."
        )
    if record["model"]["size_is_guessed"] and not accept_inferred:
        raise InputError(
            "The model takes images of any size, and a gate must not rest on the size that your pictures happen to "
            "have. Give the one that it was trained at, such as --size 224."
        )
    if plan.target is not None:
        raise InputError("A targeted run cannot be gated: it leaves out every other way to fool the model.")
    if plan.effort == "quick":
        raise InputError("--effort quick is for smoke tests and overstates robustness. Gate on standard or thorough.")


def require_measured(record: dict[str, Any], thresholds: list[Threshold], baseline: Baseline | None) -> None:
    plan = Plan.from_json(record["plan"])
    if baseline:
        _require_comparable(record, baseline)
    for threshold in thresholds:
        metric = threshold.metric
        if metric.of_class not in (None, WORST):
            class_index(str(metric.of_class), record["classes"])
        if metric.base in INTERFERENCE and len(record["classes"]) == 2:
            raise InputError(f"{metric} does not apply: with two classes there is no third to interfere.")
        if metric.base in INTERFERENCE and not plan.sweeps:
            raise InputError(f"{metric} was not measured in this run. Use robeval evaluate, or gate the model itself.")
        if threshold.attack and threshold.attack not in plan.attacks:
            measured = some(f"{method}/{threat}" for method, threat in plan.attacks) or "none"
            raise InputError(
                f"{metric} was not measured with {threshold.attack[0]} in this run. Attacks measured: {measured}. "
                "To gate on a method other than auto, the metric must name it like that."
            )
        if threshold.kind == "max-drop" and baseline is None:
            raise InputError(f"--max-drop {metric} needs --baseline. Make one with --save-baseline FILE.")
        if threshold.kind == "max-drop" and baseline and metric.overall not in baseline.outcomes.available:
            raise InputError(f"{metric} was not measured in the baseline. Save a new baseline.")


def _require_comparable(record: dict[str, Any], baseline: Baseline) -> None:
    plan = Plan.from_json(record["plan"])
    if plan.attacks and plan.seed != baseline.plan.seed:
        raise InputError(
            f"The baseline was measured with --seed {baseline.plan.seed} and this run with {plan.seed}, so the same "
            "model would differ from itself by luck. Use the baseline's seed, or save a new baseline."
        )
    if flags := differing_flags(baseline.scope, Recipe.from_json(record["preprocessing"]).scope):
        raise InputError(
            f"The baseline and this run differ in {' and '.join(flags)}, so they answer different questions. Measure "
            "as the baseline did, or save a new one."
        )
    if different := differences(baseline.data, baseline.plan, record):
        is_sampled = "data" in different and record["data"]["limit"] and baseline.search_version < 2
        hint = " Since robeval 0.2, --limit draws another sample from classes of unequal size." if is_sampled else ""
        raise InputError(f"The baseline has other {' and '.join(different)} than this run.{hint} Save a new baseline.")
    if plan.attacks and record["search_version"] < baseline.search_version:
        raise InputError(
            "This run's search is older, and weaker, than the baseline's. Upgrade robeval and measure again."
        )


def require_trusted(run: Run, thresholds: Sequence[Threshold] = (), accept_inferred: bool = False) -> None:
    """Thresholds that all name their method ask for that method's figure, however weak."""
    run.require_complete()
    require_meaningful(run.record, accept_inferred)
    serious = [check for check in run.checks if check.is_serious and check.name != WEAK_SEARCH]
    named = {threshold.attack[1] for threshold in thresholds if threshold.attack and threshold.metric.method}
    unnamed = {threshold.attack[1] for threshold in thresholds if threshold.attack and not threshold.metric.method}
    serious += weak_searches(run, among=unnamed if named else run.plan.threats)
    if serious:
        raise UntrustworthyError(f"{run.folder} cannot be trusted. {serious[0].cause} {serious[0].remedy}")
