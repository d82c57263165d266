"""Balanced accuracy and macro F1: means over the classes, however few images some of them have."""

import numpy as np

from robeval.runs import statistics
from robeval.runs.statistics import Estimate

_VALUES_AT_ONCE = 2_000_000


def class_mean(labels: np.ndarray, predictions: list[np.ndarray], is_f1: bool, of_class: int | None) -> Estimate:
    """Of one model's predictions, or the second model's less the first's."""
    rows = np.column_stack([labels, *predictions])
    if of_class is not None:
        rows = rows[(rows == of_class).any(axis=1)]
    # Images with the same label and predictions are resampled together.
    cells, sizes = np.unique(rows, axis=0, return_counts=True)
    classes, places = np.unique(cells, return_inverse=True)
    actual, *predicted = places.reshape(cells.shape).T
    images = np.bincount(actual, sizes, len(classes))
    wanted = classes >= 0 if of_class is None else classes == of_class
    present = wanted & (images > 0)

    def totals(of: np.ndarray, weights: np.ndarray) -> np.ndarray:
        keys = of + len(classes) * np.arange(len(weights))[:, None]
        return np.bincount(keys.ravel(), weights.ravel(), len(weights) * len(classes)).reshape(len(weights), -1)

    def mean(weights: np.ndarray, is_f1: bool, scale: np.ndarray | float = 1) -> tuple[np.ndarray, np.ndarray]:
        """For each row of weights, with the classes' total weight."""
        has = totals(actual, weights)
        # A class counts by its resampled size. Else one of a single image would be the same in every resample.
        masses = np.where(images > 0, has / images.clip(1), 1) * wanted
        means = []
        for answers in predicted:
            right = totals(actual, weights * (answers == actual))
            tries = (has + totals(answers, weights)) / 2 if is_f1 else has
            counted = masses * (tries > 0)
            means.append((counted * scale * right / tries.clip(1e-300)).sum(axis=1) / counted.sum(axis=1))
        return means[-1] - (means[0] if len(means) > 1 else 0), masses[:, present].sum(axis=1)

    parts = [mean(weights, is_f1) for weights in statistics.group_weights(sizes, _VALUES_AT_ONCE // len(sizes))]
    resamples, masses = map(np.concatenate, zip(*parts, strict=True))
    # One more image would weigh most in the smallest class.
    bounds = statistics.resampled_bounds(resamples, masses * images[present].min(), (1 - len(predicted), 1))

    # On few images, F1 strays from what a large sample would give by up to its distance from the recall.
    recall, f1 = (mean(sizes[None], kind, 1 / images.clip(1))[0].item() for kind in (False, is_f1))
    low, high = bounds[0] + min(0, recall - f1), bounds[1] + max(0, recall - f1)
    value = mean(sizes[None], is_f1)[0].item()
    return Estimate(
        value, max(1 - len(predicted), min(low, value)), min(1, max(high, value)), int(images[present].sum())
    )
