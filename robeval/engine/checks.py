"""The trust checks. What robeval can remedy by itself, it does; these are what is left."""

from typing import Any

import numpy as np

from robeval.engine.recipes import Preprocessing
from robeval.models.batches import same_scores
from robeval.models.classifier import Classifier
from robeval.models.heads import AUXILIARY_NAME
from robeval.models.metadata.description import Description
from robeval.models.runtime import Runtime
from robeval.models.scores import UNDECIDED
from robeval.runs.run import Run
from robeval.runs.weak_searches import often, weak_searches
from robeval.spec.checks import Check
from robeval.spec.errors import UntrustworthyError, some
from robeval.spec.images import Shape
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
    if not runtime.is_quantised or same_scores(runtime.exact_logits(inputs), runtime.logits(inputs), 0.05):
        return []
    cause = (
        "onnxruntime's int8 sums overflow on this processor (x86 without VNNI). The figures are what the model does "
        "here, and it behaves differently on others."
    )
    remedy = "Measure on the kind of processor that you ship on, or quantise with reduce_range=True."
    return [Check("int8-overflow", cause, remedy)]


def of_inputs(left_out: dict[str, int], description: Description, guessed: Shape | None) -> list[Check]:
    found = []
    if left_out:
        counts = "; ".join(f"{what}: {count:,}" for what, count in left_out.items())
        found.append(
            Check("files-left-out", f"Some files are not measured ({counts}).", "Check that this is what you meant.")
        )
    if description.fault:
        cause = f"The model's preprocessing was not taken from {description.source}: {description.fault}."
        found.append(Check("metadata-unused", cause, "State the preprocessing with flags."))
    if guessed:
        cause = f"The model takes any size, and ran at that of your pictures, {guessed.height}x{guessed.width}."
        found.append(Check("size-unknown", cause, "Give the size that it was trained at with --size."))
    return found


def of_overruled(description: Description, used: Recipe) -> list[Check]:
    own = description.recipe
    if not own or _numbers(own) == _numbers(used):
        return []
    cause = f"Your flags replace all the numbers of the model's own preprocessing, from {description.source}."
    return [Check("metadata-unused", cause, f"Those were: {own.numbers()}.")]


def _numbers(recipe: Recipe) -> tuple[float, set[float], set[float]]:
    return recipe.scale, set(recipe.mean), set(recipe.std)


def of_unstated_head(runtime: Runtime) -> list[Check]:
    if not (others := [name for name in runtime.output_names if AUXILIARY_NAME.search(name) and name != runtime.head]):
        return []
    cause = f"The output '{runtime.head}' was measured. By its name, {some(others)} serves only in training."
    return [Check("auxiliary-head", cause, f"State the one that you use, such as --head {runtime.head}.")]


def near_chance(labels: np.ndarray, predictions: np.ndarray, classes: int) -> bool:
    """By the mean recall, so that always naming the commonest class counts as chance."""
    recall = np.mean([np.mean(predictions[labels == label] == label) for label in np.unique(labels)])
    return len(labels) >= 20 and bool(recall < 1 / classes + 0.12 * (1 - 1 / classes))


def of_preprocessing(found: Preprocessing) -> list[Check]:
    remedy = "State the preprocessing that the model was trained with: run robeval init and check robeval.toml."
    if found.origin in ("guessed", "assumed"):
        cause = f"Without labels the preprocessing could only be {found.origin}: {found.recipe.numbers()}."
        return [Check("preprocessing-unknown", cause, remedy)]
    if found.near_ties:
        ties = "; ".join(recipe.numbers() for recipe in found.near_ties[:3])
        cause = f"Other preprocessing is about as accurate, and may be less robust: {ties}."
        return [Check("preprocessing-tie", cause, remedy)]
    return []


def of_stated_recipe(accuracies: dict[Recipe, float]) -> list[Check]:
    if not accuracies:
        return []
    (_, low), (better, high) = accuracies.items()
    cause = f"On a sample, the stated preprocessing gives {low:.0%} accuracy, and {better.numbers()} gives {high:.0%}."
    return [Check("better-preprocessing", cause, "Check which of the two the model was trained with.")]


def of_twin(twin: dict[str, Any]) -> list[Check]:
    """From `Worker.describe_twin`."""
    if not twin["available"]:
        cause = f"The attacks ran black-box, without gradients: {twin['reason']}."
        return [Check("no-gradients", cause, "A float export of the same model may give gradients.")]
    return _of_gpu_fault(f" ({twin['gpu_fault']})") if twin["gpu_fault"] else []


def _of_gpu_fault(detail: str) -> list[Check]:
    cause = f"The search failed on the GPU{detail}, and ran on the CPU."
    return [Check("gpu-failed", cause, "That is slower, and just as strong.")]


def of_results(run: Run) -> list[Check]:
    images, in_sweeps = run.facts["images"], int(np.sum(run.facts.get("pairs", {}).get("undecided", 0)))
    labels = images["label"] if run.is_labelled else None
    found = of_predictions(labels, images["prediction"], len(run.classes), in_sweeps)
    if "searched" in run.facts:
        found += weak_searches(run, run.plan.threats) + _of_examples(run) + _of_searches(run) + _of_black_box(run)
        if run.record["device"]["twin"] == "cuda" and not run.facts["searched"]["on_gpu"].all():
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


def _of_examples(run: Run) -> list[Check]:
    found = run.facts.get("found")
    if not (count := len(np.unique(found["image"][found["adversarial_label"] == UNDECIDED])) if found else 0):
        return []
    cause = f"On {count:,} images, a change within the budget made the model's outputs NaN or infinite."
    return [Check("not-finite-examples", cause, "They count as broken. Look for a logarithm, a root or an overflow.")]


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
            remedy = "auto searched them black-box." if method.name == "auto" else "Use --method auto."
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
        white = [run.findings(threat, m) >= 0 for m in methods if m.kind.uses_gradients]
        only_black = int(np.sum((run.findings(threat) >= 0) & ~np.any(white, axis=0))) if white else 0
        if only_black > max(1, 0.01 * run.record["data"]["images"]):
            cause = f"At {threat}, a black-box method broke {only_black:,} images that the others did not."
            remedy = "The gradients mislead: rely on the worst case, and use --method auto --effort thorough."
            found.append(Check("black-box-wins", cause, remedy))
    return found
