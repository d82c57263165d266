"""Who does the units of work."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from robeval.engine.worker import Worker
from robeval.spec.progress import Advance

Work = Callable[[Worker], Any]  # a method of `Worker`, with its arguments


class Job(NamedTuple):
    name: str  # comes back with the result
    work: Work


class Crew(Protocol):
    size: int  # how many jobs it does at a time

    def run(self, jobs: Iterable[Job], advance: Advance) -> Iterator[tuple[str, Any]]:
        """Names with their results, in any order. `advance` may be told how far the current job has come."""


class LocalCrew:
    size = 1

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def run(self, jobs: Iterable[Job], advance: Advance) -> Iterator[tuple[str, Any]]:
        self.worker.advance = advance
        for job in _ahead(iter(jobs)) if self.worker.uses_gpu else jobs:
            yield job.name, job.work(self.worker)


def _ahead(jobs: Iterator[Job]) -> Iterator[Job]:
    """Decodes the next job's images while the GPU works on this one's."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, jobs, None)
        while job := coming.result():
            coming = pool.submit(next, jobs, None)
            yield job
