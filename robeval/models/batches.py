"""Runs many images through a function in batches of a good size."""

from collections.abc import Callable

import numpy as np

from robeval.spec import deadline

MASKED_BELOW = -1e8  # such a logit rules its class out, and says nothing of the range


def best_batch(values_per_image: int, on_gpu: bool = False) -> int:
    """On a CPU, a batch whose activations stay in the cache is the fastest. A GPU needs enough work to fill it.

    The size follows from the image alone, not from timing, so that a run repeats exactly.
    """
    values, most = (6_400_000, 2048) if on_gpu else (200_000, 128)
    return min(max(values // values_per_image, 2), most)


def in_batches(
    run: Callable[[np.ndarray], list[np.ndarray]], inputs: np.ndarray, fixed: int | None = None, on_gpu: bool = False
) -> list[np.ndarray]:
    """Each output as (images, values). A `fixed` batch is filled up with repeats."""
    size = fixed or best_batch(inputs[0].size, on_gpu)
    results = []
    for start in range(0, len(inputs), size):
        deadline.check()
        batch = inputs[start : start + size]
        filled = np.resize(batch, (size, *batch.shape[1:])) if fixed and len(batch) < size else batch
        results.append([output.reshape(len(filled), -1)[: len(batch)] for output in run(filled)])
    return [np.concatenate(parts).astype(np.float32, copy=False) for parts in zip(*results, strict=True)]


def same_scores(first: np.ndarray, second: np.ndarray, tolerance: float = 1e-3) -> bool:
    """Equal but for float rounding, each row on its own scale."""
    if first.shape != second.shape:
        return False
    first, second = np.nan_to_num(first, posinf=1e30, neginf=-1e30), np.nan_to_num(second, posinf=1e30, neginf=-1e30)
    scale = np.abs(first).max(axis=1, keepdims=True, where=first > MASKED_BELOW, initial=0)
    return bool((np.abs(first - second) <= tolerance * scale + 1e-5).all())
