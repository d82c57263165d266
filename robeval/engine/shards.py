"""Cuts a stage of a run into shards, has the missing ones worked out, and stores them."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from robeval.engine.crew import Crew, Job, Work
from robeval.runs.files import Shard, join_shards
from robeval.runs.store import Store
from robeval.spec.images import Shape
from robeval.spec.progress import Progress


def sharding(shape: Shape, on_gpu: bool, crew: Crew) -> dict[str, int]:
    """It goes in the record, so that a run resumes with the same shards on any hardware.

    A shard is large enough to fill batches late in a search, and small enough to bound memory and what a crash loses.
    """
    size = int(np.clip(1_600_000 // shape.values, 4, 500)) * (4 if on_gpu else 1)
    return {"shard_size": size, "workers": crew.size}


@dataclass(frozen=True)
class Stage:
    title: str
    prefix: str  # of its shards' names
    items: np.ndarray  # images or pairs, by number
    size: int  # the most in a shard
    work: Callable[[np.ndarray], Work]
    as_shard: Callable[[np.ndarray, Any], Shard]  # from some items and the result of their work
    minor: bool = False
    task: object = None  # whatever sets its work apart from that of the run's other stages with this prefix


@dataclass
class Shards:
    store: Store
    crew: Crew
    progress: Progress
    identity: object = None  # of the run
    names: list[str] = field(default_factory=list)  # of those that belong to the run so far

    @property
    def size(self) -> int:
        return self.store.record["shard_size"]

    def run(self, stage: Stage) -> Shard:
        """The stage's facts."""
        workers = self.store.record["workers"]
        count = min(workers * math.ceil(len(stage.items) / stage.size / workers), len(stage.items))  # none stands idle
        parts = {
            self._name(stage.prefix, stage.task, part.tolist()): part for part in np.array_split(stage.items, count)
        }
        self.names += parts
        shards = {name: shard for name in parts if (shard := self.store.load(name))}
        done = sum(len(parts[name]) for name in shards)
        jobs = (Job(name, stage.work(part)) for name, part in parts.items() if name not in shards)
        with self.progress.stage(stage.title, len(stage.items), stage.minor) as advance:
            for name, result in self.crew.run(jobs, lambda amount: advance(done + amount)):
                shards[name] = stage.as_shard(parts[name], result)
                self.store.save(name, shards[name])
                advance(done := done + len(parts[name]))
        return join_shards(shards[name] for name in parts)

    def add(self, prefix: str, make: Callable[[], Shard]) -> None:
        """One shard, which is made here."""
        self.names.append(name := self._name(prefix))
        if not self.store.load(name):
            self.store.save(name, make())

    def _name(self, prefix: str, *work: object) -> str:
        """A shard that is found under this name holds the result of this very work."""
        return f"{prefix}-{hashlib.sha256(repr([self.identity, work]).encode()).hexdigest()[:16]}"
