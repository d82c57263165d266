"""Notices labels that are the model's classes in another order."""

import numpy as np

from robeval.setup.trial import clearly_better
from robeval.spec.errors import InputError, some


def require_label_order(labels: np.ndarray, attempts: list[np.ndarray], classes: list[str]) -> None:
    """`attempts` holds the predictions under each recipe that may be the right one."""
    fits = [
        (np.mean(np.array(order)[predictions] == labels), np.mean(predictions == labels), order)
        for predictions in attempts
        if (order := _better_order(labels, predictions, len(classes)))
    ]
    if not fits:
        return
    reordered, direct, order = max(fits)
    names = [classes[label] for label in order]
    offset = len(order) > 2 and order == np.roll(np.arange(len(order)), -order[0]).tolist()
    fix = f'--classes "{",".join(names)}"' if len(names) <= 40 else f"--classes with a file of: {some(names)}"
    raise InputError(
        f"The labels seem to be {'offset by one from' if offset else 'in another order than'} the model's outputs: "
        f"accuracy is {direct:.0%} as they are, and {reordered:.0%} reordered. If that is so, pass {fix}"
    )


def _better_order(labels: np.ndarray, predictions: np.ndarray, classes: int) -> list[int] | None:
    """For each output, the label that it really stands for, where a reordering explains the model far better."""
    # An offset shows even with one image a class.
    candidates = [np.roll(np.arange(classes), shift) for shift in (1, -1)]
    candidates.append(np.array(sorted(range(classes), key=str)))  # numbers sorted as text
    if len(labels) >= 4 * len(np.unique(labels)) and _has_lost_class(labels, predictions):
        candidates.append(_best_assignment(labels, predictions, classes))
    order = max(candidates, key=lambda order: np.sum(order[predictions] == labels))
    reordered, direct = order[predictions] == labels, predictions == labels
    # A model that mistakes a whole class for another would gain too; but then it would not get most of both right.
    moved = ~np.isin(labels, np.flatnonzero(order == np.arange(classes)))
    if not moved.any() or not clearly_better(reordered, direct, 3):
        return None
    recalls = [reordered[labels == label].mean() for label in np.unique(labels[moved])]
    is_real = np.mean(recalls) > max(0.4, 1.35 / classes) and direct[moved].mean() < reordered[moved].mean() / 3
    return order.tolist() if is_real and (len(recalls) > 1 or classes > 2) and np.median(recalls) > 0 else None


def _has_lost_class(labels: np.ndarray, predictions: np.ndarray) -> bool:
    """Only then can a reordering triple the accuracy of the classes that it moves."""
    return any(np.mean(predictions[labels == label] == label) < 1 / 3 for label in np.unique(labels))


def _best_assignment(labels: np.ndarray, predictions: np.ndarray, classes: int) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment  # slow to import

    met, places = np.unique([labels, predictions % classes], return_inverse=True)
    counts = np.eye(len(met)) / (2 * len(met))  # where nothing speaks for a change, a class keeps its place
    np.add.at(counts, tuple(places.reshape(2, -1)[::-1]), 1)
    order = np.arange(classes)
    order[met] = met[linear_sum_assignment(counts, maximize=True)[1]]
    return order
