"""The trust checks. What robeval can remedy by itself, it does; these are what is left."""

import numpy as np

from robeval.engine.recipes import Preprocessing
from robeval.models.batches import same_scores
from robeval.models.classifier import UNDECIDED, Classifier
from robeval.runs.files import Table
from robeval.runs.run import Run
from robeval.spec.checks import Check
from robeval.spec.errors import UntrustworthyError
from robeval.spec.recipes import Recipe

_TRAINING_MODE = "It was probably exported in training mode. Call model.eval() first, then export it again."


def require_repeatable(classifier: Classifier, pixels: np.ndarray) -> None:
    scores, inputs = classifier.runtime.scores, classifier.inputs(pixels)
    together = scores(inputs)
    if not same_scores(together, scores(inputs), 1e-4):
        raise UntrustworthyError(f"The model gives different outputs for the same image. {_TRAINING_MODE}")
    beside_black = scores(np.concatenate([inputs[:1], classifier.inputs(0 * pixels[:1])]))
    if not same_scores(together[:1], beside_black[:1], 0.02):
        raise UntrustworthyError(f"The model's output for an image depends on the rest of its batch. {_TRAINING_MODE}")


def of_processor(classifier: Classifier, pixels: np.ndarray) -> list[Check]:
    runtime, inputs = classifier.runtime, classifier.inputs(pixels)
    if not runtime.is_quantised or same_scores(runtime.exact(inputs), runtime.quick(inputs, beneath=True), 0.05):
        return []
    cause = (
        "onnxruntime's int8 sums overflow on this processor (x86 without VNNI). The figures are what the model does "
        "here, and it behaves differently on others."
    )
    remedy = "Measure on the kind of processor that you ship on, or quantise with reduce_range=True."
    return [Check("int8-overflow", cause, remedy)]


def near_chance(labels: np.ndarray, predictions: np.ndarray, classes: int) -> bool:
    """By the mean recall, so that always naming the commonest class counts as chance."""
    recall = np.mean([np.mean(predictions[labels == label] == label) for label in np.unique(labels)])
    return len(labels) >= 20 and bool(recall < 1 / classes + 0.12 * (1 - 1 / classes))


def of_preprocessing(found: Preprocessing) -> list[Check]:
    remedy = "State the preprocessing that the model was trained with: run robeval init and check robeval.toml."
    if found.origin in ("guessed", "assumed"):
        cause = f"Without labels the preprocessing could only be {found.origin}: {found.recipe.flags()}."
        return [Check("preprocessing-unknown", cause, remedy)]
    if found.near_ties:
        ties = "; ".join(recipe.flags() for recipe in found.near_ties[:3])
        cause = f"Other preprocessing is about as accurate, and may be less robust: {ties}."
        return [Check("preprocessing-tie", cause, remedy)]
    return []


def of_stated_recipe(accuracies: dict[Recipe, float]) -> list[Check]:
    if not accuracies:
        return []
    (_, low), (better, high) = accuracies.items()
    cause = f"On a sample, the stated preprocessing gives {low:.0%} accuracy, and {better.flags()} gives {high:.0%}."
    return [Check("better-preprocessing", cause, "Check which of the two the model was trained with.")]


def of_missing_twin(reason: str, has_dense_threats: bool) -> list[Check]:
    cause = f"The attacks ran black-box, without gradients: {reason}."
    weaker = "Black-box search is weaker on linf and l2, so the true figures may be lower. " * has_dense_threats
    return [Check("no-gradients", cause, f"{weaker}A float export of the same model may give gradients.")]


def of_results(run: Run) -> list[Check]:
    images, in_sweeps = run.facts["images"], int(np.sum(run.facts.get("pairs", {}).get("undecided", 0)))
    labels = images["label"] if run.is_labelled else None
    found = of_predictions(labels, images["prediction"], len(run.classes), in_sweeps)
    if "searched" in run.facts:
        found += _of_searches(run) + _of_black_box(run)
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


def often(kind: str, searched: Table) -> np.ndarray:
    """For each search, whether over a third of its gradients were of this kind."""
    return 3 * searched[kind] > searched["gradients"]


def _of_searches(run: Run) -> list[Check]:
    searched, found = run.facts["searched"], []
    for method, threat in run.plan.attacks:
        own = (searched["method"] == str(method)) & (searched["threat"] == str(threat))
        attacked = len(np.unique(searched["image"][own]))
        survived = own & (run.findings(threat, method) < 0)[searched["image"]]
        flat = len(np.unique(searched["image"][survived & often("flat", searched)]))
        denied = len(np.unique(searched["image"][survived & (searched["denied"] > 0)]))
        late = int(searched["late"][own].sum())
        where = f"{method} at {threat}"
        if flat > 0.02 * attacked:
            cause = f"{where}: gradients were zero or not finite on {flat:,} surviving images."
            remedy = "auto searched them black-box, which is weaker." if method.name == "auto" else "Use --method auto."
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


def _of_black_box(run: Run) -> list[Check]:
    """Where gradients are honest, a search without them finds nothing more."""
    found = []
    for threat in run.plan.threats:
        methods = [method for method, other in run.plan.attacks if other == threat]
        white = [run.findings(threat, m) >= 0 for m in methods if m.kind.needs_gradients or m.name == "auto"]
        only_black = int(np.sum((run.findings(threat) >= 0) & ~np.any(white, axis=0))) if white else 0
        if only_black > max(1, 0.01 * run.record["data"]["images"]):
            cause = f"At {threat}, a black-box method broke {only_black:,} images that the others did not."
            remedy = "The gradients mislead: rely on the worst case, and use --method auto --effort thorough."
            found.append(Check("black-box-wins", cause, remedy))
    return found
