"""Cuts a stage's work into jobs, has the missing ones done, and stores each result as a shard."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robeval.engine.executors import Executor
from robeval.engine.jobs import Images, Job, Stage
from robeval.runs.files import Shard
from robeval.runs.store import Store
from robeval.spec.images import Shape
from robeval.spec.task import Task


def shard_size(shape: Shape, on_gpu: bool) -> int:
    """Enough images to fill batches late in a search, and few enough to bound memory and what a crash loses."""
    return int(np.clip(1_600_000 // shape.values, 4, 500)) * (4 if on_gpu else 1)


@dataclass(frozen=True)
class Shards:
    store: Store
    executor: Executor
    task: Task
    identity: object  # of the run

    @property
    def size(self) -> int:
        """From the record, as the number of workers is, so that a run resumes with the same shards anywhere."""
        return self.store.record.shard_size

    def run(self, stage: Stage, items: np.ndarray, most: int, read: Callable[[np.ndarray], Images]) -> dict[str, Shard]:
        """The shards by name, in the order of the items. None has over `most`."""
        workers = self.store.record.workers
        count = min(workers * math.ceil(len(items) / most / workers), len(items))  # no worker stands idle
        parts = {self._name(stage.prefix, stage, part.tolist()): part for part in np.array_split(items, count)}
        shards = {name: shard for name in parts if (shard := self.store.load(name))}
        jobs = (Job(name, stage, self.task, part, read(part)) for name, part in parts.items() if name not in shards)
        for job, result in self.executor.run(jobs):
            shards[job.name] = self.store.save(job.name, result)
        return {name: shards[name] for name in parts}

    def summary(self, prefix: str, work: object, make: Callable[[], Shard]) -> str:
        """The name of one shard, which is made in this process."""
        if self.store.load(name := self._name(prefix, work)) is None:
            self.store.save(name, make())
        return name

    def _name(self, prefix: str, *work: object) -> str:
        """A shard that is found under this name holds the result of this very work."""
        return f"{prefix}-{hashlib.sha256(repr([self.identity, self.task, work]).encode()).hexdigest()[:16]}"
