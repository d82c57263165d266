"""Which of a model's outputs holds the class scores."""

import re
from collections.abc import Callable

import numpy as np

from robeval.models.inputs import Hints
from robeval.models.scores import Decision, as_logits, output_kind
from robeval.spec import limits
from robeval.spec.errors import InputError, suggest

_SCORE_NAME = re.compile("logit|prob|score|softmax|pred|class", re.IGNORECASE)
_FEATURE_NAME = re.compile("feat|embed|hidden|latent|pool", re.IGNORECASE)
# As Inception, GoogLeNet and their like name the heads that serve only in training.
AUXILIARY_NAME = re.compile(r"(?<![a-z])aux(iliary)?(?![a-z])", re.IGNORECASE)
_BOX_NAME = re.compile("box|detection", re.IGNORECASE)

Outputs = dict[str, np.ndarray]


def possible_heads(outputs: Outputs, batch: int, hints: Hints, is_ranking: Callable[[str, bool], bool]) -> list[str]:
    """The outputs that could be the scores, the likeliest first. Several must pass `require_agreement`."""
    shapes = ", ".join(f"{name} {list(values.shape)}" for name, values in outputs.items())
    if hints.head is None and any(_BOX_NAME.search(name) for name in outputs):
        raise InputError(f"The model is a detector (it gives {shapes}). robeval evaluates image classifiers.")
    considered = outputs if hints.head is None else _named(outputs, hints.head, shapes)
    widths = _rows_of_numbers(considered, batch, shapes)

    def is_sorted(name: str) -> bool:
        values = outputs[name].reshape(batch, -1).astype(float)
        has_indices = any(other.dtype.kind in "iu" and other.size == values.size for other in outputs.values())
        if widths[name] == 1:
            return hints.head is None and (has_indices or len(widths) > 1) and is_ranking(name, True)
        return bool((np.diff(values) <= 0).all()) and is_ranking(name, has_indices)

    names = [name for name in widths if not is_sorted(name)]
    if not names:
        raise InputError(
            f"The model gives only its highest scores, sorted: {shapes}. robeval needs one score for each class, in "
            "the classes' order. Export the model without its final top-k or maximum."
        )
    names = [name for name in names if not AUXILIARY_NAME.search(name)] or names
    names = [name for name in names if _SCORE_NAME.search(name) or not _FEATURE_NAME.search(name)] or names
    names = [name for name in names if max(widths[name], 2) >= hints.classes] or names
    names = [name for name in names if max(widths[name], 2) == hints.classes] or names
    if len({max(widths[name], 2) for name in names}) > 1:
        raise _ambiguity(names, f"they are of different sizes ({shapes})")
    limits.require_within(widths[names[0]], limits.CLASSES, "The model's class count")
    return sorted(names, key=lambda name: (widths[name] == 1, not _SCORE_NAME.search(name)))


def require_agreement(heads: Outputs, threshold: float | None) -> None:
    """Each is (images, scores). Two heads that are one model in two forms put the classes in the same order."""
    kinds = [output_kind(scores) for scores in heads.values()]
    decisions = [Decision(kind, threshold).of(scores) for kind, scores in zip(kinds, heads.values(), strict=True)]
    logits = [as_logits(scores, kind.is_bounded, np) for kind, scores in zip(kinds, heads.values(), strict=True)]
    if logits[0].shape[1] == 2:  # two classes have few orders, so the images are put in order
        logits = [np.diff(values).T for values in logits]
    for decided, values in zip(decisions[1:], logits[1:], strict=True):
        if (decided != decisions[0]).any() or not _in_same_order(logits[0], values):
            raise _ambiguity(list(heads), "they disagree")


def require_matching_labels(head: str, scores: np.ndarray, decision: Decision, labels: Outputs) -> None:
    """A label may be spelt as any number, but the same decision must always get the same one."""
    is_tied = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
    decisions = [rule.of(scores)[~is_tied].tolist() for rule in (decision, Decision(decision.output))]
    for name, values in labels.items():
        spelt = values[~is_tied, 0].tolist()
        if all(len(set(zip(decided, spelt, strict=True))) > len(set(decided)) for decided in decisions):
            raise InputError(
                f"The model's output '{name}' looks like its label, but does not follow the largest score in '{head}'. "
                f"If you decide by those scores, pass --head {head}. If you use the label, export the scores that "
                "it is taken from, or give its --threshold."
            )


def _in_same_order(first: np.ndarray, second: np.ndarray) -> bool:
    """Row by row, but for rounding and ties."""
    first, second = np.nan_to_num(first).clip(-15, 15), np.nan_to_num(second).clip(-15, 15)
    ordered = np.take_along_axis(second, np.lexsort((second, first)), axis=1)
    return bool((ordered > np.maximum.accumulate(ordered, axis=1) - 0.02 * np.ptp(second) - 1e-9).all())


def _named(outputs: Outputs, head: str, shapes: str) -> Outputs:
    for name in (head, f"output.{head}"):  # torch's outputs go by their key or position too
        if name in outputs:
            return {name: outputs[name]}
    raise InputError(f"--head {head}: the model has no such output.{suggest(head, outputs)} It gives {shapes}.")


def _rows_of_numbers(outputs: Outputs, batch: int, shapes: str) -> dict[str, int]:
    """The outputs that give a row of numbers for each image, with its length."""
    numbers = {name: values for name, values in outputs.items() if values.dtype.kind == "f"}
    # Whole numbers may be quantised scores, or one-hot.
    numbers = numbers or {
        name: values
        for name, values in outputs.items()
        if values.dtype.kind in "biu" and (values.dtype.itemsize == 1 or values.sum() == batch < values.size)
    }
    widths = {name: values.size // batch for name, values in numbers.items()}
    rows = {name: width for name, width in widths.items() if width and width in (*numbers[name].shape, 1)}
    if not rows:
        fault = "a map or a list, as a segmenter or a detector does" if numbers else "only a label, without scores"
        raise InputError(f"The model gives {fault}: {shapes}. robeval needs one score for each class.")
    return rows


def _ambiguity(names: list[str], reason: str) -> InputError:
    choices = " or ".join(f"--head {name}" for name in names)
    return InputError(f"Several outputs could be the class scores, and {reason}. Name the one you use: {choices}")
