"""Who does the units of work."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from robeval.engine.worker import Worker
from robeval.spec.progress import Advance


class Job(NamedTuple):
    key: Any  # comes back with the result
    unit: str  # a method of `Worker`
    arguments: tuple[Any, ...]


class Crew(Protocol):
    def run(self, jobs: Iterable[Job], advance: Advance) -> Iterator[tuple[Any, Any]]:
        """Keys with their results, in any order. `advance` may be told how far the current job has come."""


class LocalCrew:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def run(self, jobs: Iterable[Job], advance: Advance) -> Iterator[tuple[Any, Any]]:
        for job in jobs:
            yield job.key, getattr(self.worker, job.unit)(*job.arguments, advance=advance)
