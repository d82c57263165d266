"""Which points of a path to visit. Logits along a path are smooth, so most of them can be interpolated."""

from collections.abc import Callable

import numpy as np

Visit = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # pairs and points, as `Classify` answers

# Checked on the benchmark's sweeps, where these find the same intruders as all the points do.
_FIRST_INTERVALS = 8
_INTRUDING = 0.05  # where an intruder has this probability, its area needs finer steps
_FINEST_FOR_AREAS = 0.04  # of a path
_BENDS = 1.0  # a class may overtake the winner by this multiple of the bend that was seen at the interval's ends


def sampled_paths(visit: Visit, labels: np.ndarray, steps: int, skips: bool) -> tuple[np.ndarray, np.ndarray]:
    """Predictions (pairs, points) and probabilities (pairs, points, classes). Intervals in doubt are halved."""
    visited = np.zeros((len(labels), steps + 1), bool)
    visited[:, np.linspace(0, steps, min(steps, _FIRST_INTERVALS if skips else steps) + 1).round().astype(int)] = True
    pairs, points = np.nonzero(visited)
    answers, chances = visit(pairs, points)
    predictions = np.zeros(visited.shape, int)
    probabilities = np.zeros((*visited.shape, chances.shape[1]), chances.dtype)
    while True:
        visited[pairs, points], predictions[pairs, points], probabilities[pairs, points] = True, answers, chances
        if visited.all():
            return predictions, probabilities
        pairs, points = _doubtful(visited, predictions, probabilities, labels)
        if not len(pairs):
            return _filled(visited, predictions, probabilities)
        answers, chances = visit(pairs, points)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(1e-30))


def _doubtful(
    visited: np.ndarray, predictions: np.ndarray, probabilities: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The middles of the intervals to halve. Interval i lies between visited points i and i + 1, in reading order."""
    pairs, points = np.nonzero(visited)
    winners, chances = predictions[visited], probabilities[visited]
    logits, widths = _logits(chances), np.diff(points)[:, None]
    is_inner = (points > 0) & (points < visited.shape[1] - 1)

    # The bend at a point: how the slope of each class's lead over the winner there changes.
    bends = np.zeros_like(logits)
    bends[1:-1] = np.diff(np.diff(logits, axis=0) / widths, axis=0)
    bends = np.abs(bends - np.take_along_axis(bends, winners[:, None], 1)) * is_inner[:, None]
    leads = logits - np.take_along_axis(logits, winners[:, None], 1)
    reach = np.maximum(leads[:-1], leads[1:]) + _BENDS * np.maximum(bends[:-1], bends[1:]) * widths / 4
    np.put_along_axis(reach, winners[:-1, None], -1, 1)
    may_change = (winners[:-1] != winners[1:]) | ~(reach < 0).all(axis=1)  # not a number is doubtful too

    intrudes = np.zeros(probabilities.shape[::2], bool)
    intrudes[pairs, winners] = True
    np.put_along_axis(intrudes, np.hstack([labels, predictions[:, [0, -1]]]), False, 1)
    has_area = (chances * intrudes[pairs]).max(axis=1) > _INTRUDING
    is_coarse = (has_area[:-1] | has_area[1:]) & (widths[:, 0] > _FINEST_FOR_AREAS * visited.shape[1])

    halved = np.flatnonzero((may_change | is_coarse) & (widths[:, 0] > 1))
    return pairs[halved], (points[halved] + points[halved + 1]) // 2


def _filled(visited: np.ndarray, predictions: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    every = np.arange(visited.shape[1])
    before = np.maximum.accumulate(np.where(visited, every, 0), axis=1)
    after = np.minimum.accumulate(np.where(visited, every, every[-1])[:, ::-1], axis=1)[:, ::-1]
    pairs, points = np.nonzero(~visited)
    left, right = before[pairs, points], after[pairs, points]
    share = ((points - left) / (right - left)).astype(np.float32)[:, None]
    between = np.exp((1 - share) * _logits(probabilities[pairs, left]) + share * _logits(probabilities[pairs, right]))
    probabilities[pairs, points] = between / between.sum(axis=1, keepdims=True)
    predictions[pairs, points] = predictions[pairs, left]
    return predictions, probabilities
