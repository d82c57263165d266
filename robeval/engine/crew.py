"""Who does the units of work."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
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
        for job in _ahead(iter(jobs)) if self.worker.uses_gpu else jobs:
            yield job.key, getattr(self.worker, job.unit)(*job.arguments, advance=advance)


def _ahead(jobs: Iterator[Job]) -> Iterator[Job]:
    """Decodes the next job's images while the GPU works on this one's."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, jobs, None)
        while job := coming.result():
            coming = pool.submit(next, jobs, None)
            yield job
