"""One part of a run, such as its attacks or its sweeps, which goes through its items in blocks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from robeval.engine.jobs import Images, Stage
from robeval.engine.shards import Shards
from robeval.runs.files import Shard, join_shards
from robeval.runs.record import Coverage, PassInfo
from robeval.setup.subject import Subject

Tell = Callable[[str], None]  # what is being done now

_PACED_BLOCKS = 3  # the latest so many give the pace, since the first bear the warm-up and the widest audit


class Workload(ABC):
    name: ClassVar[str]  # in the record's coverage

    def __init__(self, subject: Subject, shards: Shards, blocks: list[range]) -> None:
        self.subject, self.shards, self.plan = subject, shards, shards.store.record.plan
        self.blocks, self.total = blocks, blocks[-1].stop  # those still to do
        self.done = 0
        self.shard_names: list[str] = []
        self.passes: list[PassInfo] = []
        self._timings: list[tuple[int, float]] = []  # items, and their seconds

    @abstractmethod
    def _run(self, block: range, tell: Tell) -> None: ...

    def advance(self, tell: Tell) -> None:
        started, block = time.monotonic(), self.blocks[0]
        self._run(block, tell)
        self._timings.append((len(block), time.monotonic() - started))
        self.done, self.blocks = block.stop, self.blocks[1:]

    def restore(self, earlier: Coverage, tell: Tell) -> None:
        """Goes through the blocks that an earlier run finished, whose shards are there to be read."""
        while self.blocks and self.blocks[0].stop <= earlier.done:
            self.advance(tell)
        self._timings = [(1, earlier.pace)] if self.done else []

    @property
    def pace(self) -> float:
        """Seconds an item, or 0 until a block has shown it."""
        latest = self._timings[1:][-_PACED_BLOCKS:] or self._timings
        return sum(seconds for _, seconds in latest) / max(1, sum(items for items, _ in latest))

    def snapshot(self) -> tuple[Coverage, list[str], list[PassInfo]]:
        """Between blocks, it describes the finished ones."""
        return Coverage(done=self.done, total=self.total, pace=self.pace), [*self.shard_names], [*self.passes]

    def _facts(self, stage: Stage, items: np.ndarray, most: int, read: Callable[[np.ndarray], Images]) -> Shard:
        shards = self.shards.run(stage, items, most, read)
        self.shard_names += shards
        return join_shards(shards.values())

    def _images(self, numbers: np.ndarray, labels: np.ndarray | None) -> Images:
        names = self.subject.dataset.ids[numbers] if self.plan.images else None
        return Images(numbers, self.subject.pixels(numbers), None if labels is None else labels[numbers], names)
