"""The judge alone decides that an image is broken. It shares no code with any attack, and never asks the twin."""

from typing import NamedTuple

import numpy as np

from robeval.models.classifier import Classifier
from robeval.spec.images import from_levels, to_levels
from robeval.spec.task import Task
from robeval.spec.threats import ROUNDING_SLACK, Threat


class Finding(NamedTuple):
    example: np.ndarray  # exactly what the model was given
    label: int
    distance: float
    survives_png: bool


def judge(
    classifier: Classifier,
    threat: Threat,
    task: Task,
    clean: np.ndarray,
    labels: np.ndarray,
    inputs: np.ndarray,
) -> dict[int, Finding]:
    """The inputs, by place, that lie in [0, 1] and in the budget, and on which the user's own file fails.

    It fails with a wrong class, and with scores that are NaN or infinite, whatever the task.
    """
    valid = np.flatnonzero(((inputs >= 0) & (inputs <= 1)).all(axis=(1, 2, 3)))
    if not len(valid):
        return {}
    inputs = inputs[valid].astype(np.float32, copy=False)
    # An input that is an image of the data's depth, but for float rounding, is judged as that image.
    saved = from_levels(to_levels(inputs, classifier.recipe.levels), classifier.recipe.levels)
    is_png = np.abs(saved - inputs).max(axis=(1, 2, 3)) < ROUNDING_SLACK
    inputs[is_png] = saved[is_png]

    sizes = threat.distances(inputs.astype(np.float64) - clean[valid])
    allowed = np.flatnonzero(threat.allows(sizes))
    if not len(allowed):
        return {}
    predictions = classifier.predict(inputs[allowed])
    fooled = task.is_fooled(predictions, labels[valid[allowed]])
    return {
        int(valid[place]): Finding(inputs[place].copy(), int(label), float(sizes[place]), bool(is_png[place]))
        for place, label in zip(allowed[fooled], predictions[fooled], strict=True)
    }
