"""Which images to blend. Pairs follow from the labels and the seed alone, so that models are compared on the same."""

from collections.abc import Iterator
from itertools import combinations, cycle, product

import numpy as np

from robeval.spec import limits
from robeval.spec.images import stream
from robeval.spec.plan import Sweeps


def choose_pairs(labels: np.ndarray, sweeps: Sweeps, seed: int) -> np.ndarray:
    """(pairs, 2) image indices of different classes, the lower class first."""
    random = stream(seed, "pairs")
    by_class = np.split(labels.argsort(stable=True), np.unique(labels, return_counts=True)[1].cumsum()[:-1])
    members = [random.permutation(images)[: sweeps.per_class].tolist() for images in by_class]
    sizes = np.array([len(images) for images in members])
    possible = int(sizes.sum() ** 2 - (sizes**2).sum()) // 2
    if sweeps.per_class or possible <= sweeps.pairs:
        limits.require_within(possible, limits.PAIRS, "The number of pairs")
        every = [pair for classes in combinations(members, 2) for pair in product(*classes)]
        return np.array(every, int).reshape(-1, 2)

    queues = [cycle(images) for images in members]
    chosen: dict[tuple[int, int], None] = {}
    taken: dict[tuple[int, int], int] = {}
    for first, second in _class_pairs(random.permutation(len(members)).tolist()):
        if taken.setdefault((first, second), 0) == sizes[first] * sizes[second]:
            continue
        pair = next(queues[first]), next(queues[second])
        while pair in chosen:
            pair = members[first][random.integers(sizes[first])], members[second][random.integers(sizes[second])]
        chosen[pair] = None
        taken[first, second] += 1
        if len(chosen) == sweeps.pairs:
            break
    return np.array(list(chosen))


def _class_pairs(order: list[int]) -> Iterator[tuple[int, int]]:
    """Endless round-robin tournaments: in each round every class plays once."""
    seats: list[int | None] = [*order, None] if len(order) % 2 else [*order]
    while True:
        for first, second in zip(seats[: len(seats) // 2], reversed(seats), strict=False):
            if first is not None and second is not None:
                yield min(first, second), max(first, second)
        seats.insert(1, seats.pop())
