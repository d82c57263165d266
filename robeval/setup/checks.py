"""The trust checks on a model and its data. What robeval can remedy by itself, it does; these are what is left."""

import numpy as np

from robeval.models.batches import same_scores
from robeval.models.classifier import Classifier
from robeval.models.heads import AUXILIARY_NAME
from robeval.models.metadata.description import Description
from robeval.models.runtime import Runtime
from robeval.spec.checks import Check
from robeval.spec.errors import UntrustworthyError, some
from robeval.spec.images import Shape
from robeval.spec.recipes import Preprocessing, Recipe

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
