"""Where jobs run. This is the executor for this process; `cluster` has Ray's."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from robeval.engine.worker import Worker

Work = TypeVar("Work", bound=Callable[[Worker], Any])


class Executor(Protocol):
    size: int  # how many jobs it does at a time

    def run(self, jobs: Iterable[Work]) -> Iterator[tuple[Work, Any]]:
        """Each job with its result, in any order."""


class LocalExecutor:
    size = 1

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def run(self, jobs: Iterable[Work]) -> Iterator[tuple[Work, Any]]:
        for job in _ahead(iter(jobs)) if self.worker.uses_gpu else jobs:
            yield job, job(self.worker)


def _ahead(jobs: Iterator[Work]) -> Iterator[Work]:
    """Decodes the next job's images while the GPU works on this one's."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: next(jobs, None))
        while job := coming.result():
            coming = pool.submit(lambda: next(jobs, None))
            yield job
