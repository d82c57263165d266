"""Readouts for tails that mix probabilities: ensembles, test-time augmentation, class weights and merged classes."""

from collections.abc import Iterator

import numpy as np

from robeval.models.tail.readout import MASKED, Mixture, Tap
from robeval.models.tail.tail import Role, Tail
from robeval.models.tail.trials import Rows, made_up_logits, replayed
from robeval.spec.images import stream

_MOST_WEIGHTS = 50_000_000  # probabilities times classes


def weighted_mixtures(tail: Tail, widths: set[int]) -> Iterator[tuple[Mixture, Rows]]:
    """Where a tensor is linear in the last softmaxes and sigmoids, its weights can be measured. With trial values."""
    flow = tail.flow
    squashes = flow.with_role(tail.recorded, Role.SOFTMAX, Role.SIGMOID)
    following = flow.leading_to(tail.output, squashes)
    last = [name for name in following if name in squashes]
    if not flow.depends_only_on(tail.output, last) or sum(map(tail.width, last)) * max(widths) > _MOST_WEIGHTS:
        return
    sizes = tuple(1 if flow.steps[name].role is Role.SIGMOID else _last_side(tail, name) for name in last)
    sums = [name for name in reversed(following) if tail.width(name) in widths and flow.depends_only_on(name, last)]
    for taps in _layouts(tail, last, sizes):
        if (weights := next(filter(None, (_weights(tail, taps, sizes, name) for name in sums)), None)) is not None:
            inputs = tuple(tap._replace(name=flow.sources(tap.name)[0]) for tap in taps)
            rows = [
                np.hstack([made_up_logits(size, (tap, member)) for member in range(_members(tail, tap.name, size))])
                for tap, size in zip(taps, sizes, strict=True)
            ]
            yield Mixture(taps=inputs, sizes=sizes, terms=weights[0], log_weights=weights[1]), rows


def even_mixtures(tail: Tail, widths: set[int]) -> Iterator[tuple[Mixture, Rows]]:
    """A stand-in for any other way to combine members, such as a vote. In its trial values, the members agree."""
    layers = [name for name in tail.recorded if tail.flow.is_layer(name) and _last_side(tail, name) in widths]
    sizes = tuple(_last_side(tail, name) for name in layers)
    if len(set(sizes)) != 1:
        return
    counts = [_members(tail, name, sizes[0]) for name in layers]
    terms = np.arange(sum(counts) * max(widths)).reshape(sum(counts), -1).T
    log_weights = np.zeros(terms.shape, np.float32)
    for taps in _layouts(tail, layers, sizes):
        mixture = Mixture(taps=taps, sizes=sizes, terms=terms, log_weights=log_weights, is_exact=False)
        yield mixture, [np.tile(made_up_logits(sizes[0]), count) for count in counts]


def _last_side(tail: Tail, name: str) -> int:
    """The length of the axis that holds the classes."""
    sides = [side for side in tail.recorded[name].shape[1:] if side > 1]
    is_row = tail.recorded[name].ndim == 1 and tail.batch == 1
    return tail.recorded[name].size if is_row else sides[-1] if sides and tail.width(name) > 1 else 1


def _members(tail: Tail, name: str, size: int) -> int:
    return int(tail.width(name)) // size


def _layouts(tail: Tail, names: list[str], sizes: tuple[int, ...]) -> list[tuple[Tap, ...]]:
    """Members that share a tensor lie side by side for each image, or one whole batch after another."""
    stacked = tuple(Tap(name, _members(tail, name, size)) for name, size in zip(names, sizes, strict=True))
    side_by_side = tuple(map(Tap, names))
    is_batch_first = all(tail.recorded[name].shape[:1] == (tail.batch,) for name in names)
    return list(dict.fromkeys([side_by_side, stacked] if is_batch_first else [stacked, side_by_side]))


def _weights(
    tail: Tail, taps: tuple[Tap, ...], sizes: tuple[int, ...], name: str
) -> tuple[np.ndarray, np.ndarray] | None:
    """A mixture's `terms` and `log_weights`, if the named tensor is linear in the tapped probabilities."""
    ends = np.cumsum([int(tail.width(tap.name)) for tap in taps])

    def mixed(probabilities: np.ndarray) -> np.ndarray:
        return replayed(tail, taps, np.split(probabilities, ends[:-1], axis=1), name)

    points = stream("mixture").random((4, ends[-1]), np.float32)
    constant = mixed(np.zeros_like(points))[0]
    middle = mixed((points + points[::-1]) / 2)
    tolerance = 2e-3 * np.abs(middle).max()  # float16 sums are this rough
    if not np.allclose(middle, (mixed(points) + mixed(points[::-1])) / 2, 0, tolerance):
        return None
    slopes = (mixed(np.eye(ends[-1], dtype=np.float32)) - constant).T
    if not np.allclose(mixed(points), points @ slopes.T + constant, 0, tolerance):
        return None

    parts = [
        part.reshape(len(slopes), -1, size) for part, size in zip(np.hsplit(slopes, ends[:-1]), sizes, strict=True)
    ]
    parts = [np.dstack([np.zeros_like(part), part]) if part.shape[2] == 1 else part for part in parts]
    is_lone_score = len(slopes) == 1
    if is_lone_score:  # the first class has what the second lacks
        parts = [np.concatenate([-part, part]) for part in parts]
    # A member's probabilities sum to 1, so constants can move in and out of its weights until none is negative.
    floors = [part.min(axis=2, keepdims=True) for part in parts]
    parts = [part - floor for part, floor in zip(parts, floors, strict=True)]
    if not is_lone_score:
        constant = constant + sum(floor.sum(axis=(1, 2)) for floor in floors)
        parts[0][:, 0] += (constant - constant.min())[:, None]
    weights = np.hstack([part.reshape(len(part), -1) for part in parts])
    weights[weights < 1e-6 * weights.max()] = 0  # what subtracting the constant left over
    terms = np.argsort(-weights, axis=1)[:, : max(1, np.count_nonzero(weights, axis=1).max())]
    return terms, np.log(np.take_along_axis(weights, terms, axis=1)).clip(MASKED)
