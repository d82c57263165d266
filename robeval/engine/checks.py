"""The trust checks on a run's results."""

import numpy as np

from robeval.models.scores import UNDECIDED
from robeval.runs.record import Record
from robeval.runs.results import Results
from robeval.runs.weak_searches import often, weak_searches
from robeval.setup.checks import near_chance
from robeval.spec.checks import Check
from robeval.spec.methods import AUTO


def of_twin(record: Record) -> list[Check]:
    if not (twin := record.twin):
        return []
    if not twin.available and any(method.uses_gradients for method in record.plan.methods):
        cause = f"The attacks ran black-box, without gradients: {twin.reason}."
        return [Check("no-gradients", cause, "A float export of the same model may give gradients.")]
    return _of_gpu_fault(f" ({twin.gpu_fault})") if twin.gpu_fault else []


def _of_gpu_fault(detail: str) -> list[Check]:
    cause = f"The search failed on the GPU{detail}, and ran on the CPU."
    return [Check("gpu-failed", cause, "That is slower, and just as strong.")]


def of_results(run: Results) -> list[Check]:
    images, in_sweeps = run.facts["images"], int(np.sum(run.facts.get("pairs", {}).get("undecided", 0)))
    labels = images["label"] if run.is_labelled else None
    found = of_predictions(labels, images["prediction"], len(run.classes), in_sweeps)
    if "searched" in run.facts:
        found += (
            weak_searches(run, run.plan.threats + run.plan.open_threats)
            + _of_examples(run)
            + _of_searches(run)
            + _of_black_box(run)
        )
        if run.info.device.twin == "cuda" and not run.facts["searched"]["on_gpu"].all():
            found += _of_gpu_fault(" part of the way")
    return found


def of_predictions(
    labels: np.ndarray | None, predictions: np.ndarray, classes: int, other_faults: int = 0
) -> list[Check]:
    found = []
    if faults := int(np.sum(predictions == UNDECIDED)) + other_faults:
        cause = f"The model's outputs were NaN or infinite for {faults:,} inputs."
        found.append(Check("not-finite", cause, "Check the preprocessing; float16 models can overflow.", "serious"))
    if labels is not None and near_chance(labels, predictions, classes):
        cause = f"Accuracy is near chance ({np.mean(labels == predictions):.1%})."
        found.append(Check("near-chance", cause, "Check the preprocessing and the order of the classes.", "serious"))
    return found


def _of_examples(run: Results) -> list[Check]:
    found = run.facts.get("found")
    if not (count := len(np.unique(found["image"][found["adversarial_label"] == UNDECIDED])) if found else 0):
        return []
    cause = f"On {count:,} images, a change within the budget made the model's outputs NaN or infinite."
    return [Check("not-finite-examples", cause, "They count as broken. Look for a logarithm, a root or an overflow.")]


def _of_searches(run: Results) -> list[Check]:
    searched, found = run.facts["searched"], []
    for method, threat in run.plan.attacks:
        own = run.searched_by(method, threat)
        attacked = len(np.unique(searched["image"][own]))
        survived = own & (run.findings(threat, method) < 0)[searched["row"]]
        flat = len(np.unique(searched["image"][survived & often("flat", searched)]))
        denied = len(np.unique(searched["image"][survived & (searched["denied"] > 0)]))
        late = int(searched["late"][own].sum())
        where = f"{method} at {threat}"
        if flat > 0.02 * attacked:
            cause = f"{where}: gradients were zero or not finite on {flat:,} surviving images."
            remedy = "auto searched them black-box." if method == AUTO else "Use --method auto."
            found.append(Check("flat-gradients", cause, remedy))
        if denied > 0.02 * attacked:
            cause = f"{where}: on {denied:,} surviving images the twin was fooled, but the model's own file never was."
            severity = "serious" if denied > max(2, 0.1 * attacked) else "warning"
            remedy = "Add --method square or sparse-rs, with --device cpu: they search on the file itself."
            found.append(Check("twin-misleads", cause, remedy, severity))
        if late > max(1, 0.02 * attacked) and {"steps", "queries", "generations"} & set(method.parameters):
            cause = f"{where}: {late:,} images fell only in the last tenth of the search."
            found.append(Check("late-successes", cause, "A longer search would break more. Use --method auto."))
    return found


def _of_black_box(run: Results) -> list[Check]:
    """Where gradients are honest, a search without them finds nothing more."""
    found = []
    for threat in run.plan.threats:
        white = [run.findings(threat, method) >= 0 for method in run.plan.methods_on(threat) if method.uses_gradients]
        only_black = int(np.sum((run.findings(threat) >= 0) & ~np.any(white, axis=0))) if white else 0
        if only_black > max(1, 0.01 * len(run.outcomes.images)):
            cause = f"At {threat}, a black-box method broke {only_black:,} images that the others did not."
            remedy = "The gradients mislead: rely on the worst case, and use --method auto --effort thorough."
            found.append(Check("black-box-wins", cause, remedy))
    return found
