"""Spreads the units of work over Ray. Only the driver reads the data and writes the run."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any
from unittest import mock

from robeval.engine.crew import Job, Work
from robeval.engine.memory import keep_freed_memory
from robeval.engine.worker import Worker
from robeval.spec.errors import InputError, RobevalError, cause
from robeval.spec.progress import Advance

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
try:
    import ray
except ImportError:
    raise InputError('--ray needs Ray. Install robeval with its extra, such as: pip install ".[ray]"') from None

_TRIES = 4
_SECONDS_TO_FIND_A_WORKER = 120


@contextmanager
def confined() -> Iterator[None]:
    """Ray nodes that start in here stay on loopback, and look nothing up.

    Even with the dashboard and usage statistics off, a head node starts a server that asks the cloud providers'
    metadata addresses where it runs. No option stops that, so the server is not started.
    """
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def ray_crew(address: str, worker: Worker) -> Iterator["RayCrew"]:
    ours = not ray.is_initialized()
    if ours:
        _connect(address)
    crew = None
    try:
        yield (crew := RayCrew(worker))
    finally:
        if ours:
            ray.shutdown()
        elif crew:
            crew.dismiss()


def _connect(address: str) -> None:
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            with confined():
                ray.init("local", include_dashboard=False, **quiet)
        else:
            ray.init(address, **quiet)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot reach a Ray cluster at {address}: {cause(error)}") from error


class _Actor:
    """Loads the model once."""

    def __init__(self, worker: Worker) -> None:
        keep_freed_memory()
        self.worker = worker

    def do(self, work: Work) -> Any:
        return work(self.worker)


class RayCrew:
    """An actor for each GPU, or else for each core."""

    def __init__(self, worker: Worker) -> None:
        resources = ray.cluster_resources()
        gpus, cores = int(resources.get("GPU", 0)) * (worker.device != "cpu"), int(resources.get("CPU", 0))
        self.size = gpus or cores
        if not self.size:
            raise InputError("The Ray cluster has no cores to work with.")
        self._hire = ray.remote(_Actor).options(num_gpus=min(gpus, 1), num_cpus=min(cores // self.size, 4)).remote
        self._worker = ray.put(worker)
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}
        for _ in range(self.size):
            self._start_actor()

    def run(self, jobs: Iterable[Job], advance: Advance) -> Iterator[tuple[str, Any]]:
        """Jobs are drawn as actors come free, so that only the shards in work are in memory."""
        fresh, losses = iter(jobs), Counter[Any]()
        waiting = deque(islice(fresh, 1))
        busy: dict[Any, tuple[Any, Job]] = {}
        while waiting or busy:
            while self._idle and waiting:
                actor, job = self._idle.pop(), waiting.popleft()
                busy[actor.do.remote(job.work)] = actor, job
                waiting.extend(islice(fresh, not waiting))
            ready, _ = ray.wait([*busy, *self._starting], timeout=None if busy else _SECONDS_TO_FIND_A_WORKER)
            if not ready:
                raise RobevalError(f"The Ray cluster had no free worker for {_SECONDS_TO_FIND_A_WORKER} s.")
            actor, done = busy.pop(ready[0], None) or (self._starting.pop(ready[0]), None)
            try:
                result = ray.get(ready[0])
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            except ray.exceptions.RayError as error:  # Ray retries tasks by itself, but never an actor's
                losses[done and done.name] += 1
                if max(losses.values()) >= _TRIES:
                    message = f"Ray workers keep dying. Is robeval installed on each node? {cause(error)}"
                    raise RobevalError(message) from error
                waiting.extend([done] if done else [])
                self._start_actor()
                continue
            self._idle.append(actor)
            if done:
                yield done.name, result

    def dismiss(self) -> None:
        for actor in (*self._idle, *self._starting.values()):
            ray.kill(actor)

    def _start_actor(self) -> None:
        actor: Any = self._hire(self._worker)
        self._starting[actor.__ray_ready__.remote()] = actor
