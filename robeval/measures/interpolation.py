"""Sweeps from one image to another, and the classes that intrude on the way (Ding, Arabian and Möller 2023)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robeval.measures.sampling import sampled_paths
from robeval.spec.images import images_at_once, to_levels

Classify = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # images, to predictions and probabilities

_CURVES = 6
_STRIP_IMAGES, _STRIP_SIDE = 11, 128


class Paths(NamedTuple):
    predictions: np.ndarray  # (pairs, points)
    probabilities: np.ndarray  # (pairs, points, classes)
    areas: np.ndarray  # (pairs, classes), summing to 100 for each pair
    ends: np.ndarray  # (pairs, classes): a label, or the prediction at either end
    intruders: np.ndarray  # (pairs, classes): any other class that wins somewhere

    def summary(self) -> dict[str, np.ndarray]:
        return {
            "interference_area": (self.areas * self.intruders).sum(axis=1),
            "interference_share": np.take_along_axis(self.intruders, self.predictions, axis=1).mean(axis=1),
            "other_area": (self.areas * ~self.ends).sum(axis=1),
            "label_changes": (np.diff(self.predictions) != 0).sum(axis=1),
        }

    def curves(self, pairs: np.ndarray) -> dict[str, np.ndarray]:
        """The probabilities of the classes that matter on these paths."""
        priority = self.areas + 100 * self.intruders + 200 * self.ends  # an area is at most 100
        classes = np.argsort(-priority[pairs])[:, :_CURVES]
        curves = self.probabilities[pairs[:, None], :, classes].astype(np.float16)
        return {"classes": classes, "intrudes": self.intruders[pairs[:, None], classes], "curves": curves}


def blend(first: np.ndarray, second: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """(pairs, shares, C, H, W): (1 − T)·first + T·second, exact at both ends."""
    weights = np.stack([1 - shares, shares], axis=1).astype(np.float32)
    ends = np.stack([first, second], axis=1).reshape(len(first), 2, -1)
    return np.einsum("se,pev->psv", weights, ends).reshape(len(first), len(shares), *first.shape[1:])


def _blend_each(first: np.ndarray, second: np.ndarray, pairs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """One image for each entry of `pairs`, which is sorted."""
    numbers, starts = np.unique(pairs, return_index=True)
    own_shares = np.split(shares, starts[1:])
    return np.concatenate([blend(first[[n]], second[[n]], own)[0] for n, own in zip(numbers, own_shares, strict=True)])


def sweep(
    classify: Classify,
    first: np.ndarray,
    second: np.ndarray,
    labels: np.ndarray,
    steps: int,
    batch: int = 1,
    skips: bool = False,
) -> Paths:
    """`labels` is (pairs, 2). `classify` gets enough images at a time to fill the model's `batch`."""
    at_once = max(images_at_once(first[0].size) // 4, batch)

    def visit(pairs: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [
            classify(_blend_each(first, second, pairs[at : at + at_once], points[at : at + at_once] / steps))
            for at in range(0, len(pairs), at_once)
        ]
        return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    predictions, probabilities = sampled_paths(visit, labels, steps, skips)
    np.nan_to_num(probabilities, copy=False)  # a trust check reports them
    # The trapezoid rule, on a scale of 0 to 100.
    areas = (probabilities.sum(axis=1, dtype=float) - probabilities[:, [0, -1]].sum(axis=1) / 2) * (100 / steps)
    ends, winners = np.zeros((2, *areas.shape), bool)
    np.put_along_axis(ends, np.hstack([labels, predictions[:, [0, -1]]]), True, axis=1)
    np.put_along_axis(winners, predictions, True, axis=1)
    return Paths(predictions, probabilities, areas, ends, winners & ~ends)


def strip(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Small 8-bit HWC pictures along one path."""
    every = -(-max(first.shape[1:]) // _STRIP_SIDE)
    first, second = (image[None, :, ::every, ::every] for image in (first, second))
    return to_levels(blend(first, second, np.linspace(0, 1, _STRIP_IMAGES))[0].transpose(0, 2, 3, 1), 255)
