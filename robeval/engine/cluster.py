"""Spreads the units of work over Ray. Only the driver reads the data and writes the run."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from typing import Any
from unittest import mock

from robeval.engine.executors import Work
from robeval.engine.worker import Worker
from robeval.setup.memory import keep_freed_memory
from robeval.spec import deadline
from robeval.spec.errors import InputError, RobevalError, cause

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
try:
    import ray
except ImportError:
    raise InputError('--ray needs Ray. Install robeval with its extra, such as: pip install ".[ray]"') from None

_RETRIES = 3  # of a job whose worker dies
_SECONDS_TO_FIND_A_WORKER = 120


@contextmanager
def confined() -> Iterator[None]:
    """Ray nodes that start in here stay on loopback, and look nothing up.

    Even with the dashboard and usage statistics off, a head node starts a server that asks the cloud providers'
    metadata addresses where it runs. No option stops that, so the server is not started. The variable that keeps
    a node on loopback is read once, as Ray is imported, which the user's program may have done already.
    """
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def ray_executors(address: str, workers: list[Worker]) -> Iterator[list["RayExecutor"]]:
    """One for each model. They share the actors."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(address)
            stack.callback(ray.shutdown)
        pool = stack.enter_context(closing(_Pool(workers)))
        yield [RayExecutor(pool, model) for model in range(len(workers))]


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
    """Loads the models once. Every call refers to them, since Ray may restart the actor between any two."""

    def __init__(self) -> None:
        keep_freed_memory()
        self.workers: list[Worker] = []

    def load(self, references: list[Any]) -> None:
        self.workers = self.workers or ray.get(references)

    def do(self, references: list[Any], model: int, job: Callable[[Worker], Any]) -> Any:
        self.load(references)
        return job(self.workers[model])


class _Pool:
    """An actor for each GPU, or else for each core. Ray restarts a lost one, and gives it its job again.

    Ray's own pool gives jobs to actors that have no node yet, and on a busy cluster those may never get one.
    """

    def __init__(self, workers: list[Worker]) -> None:
        resources = ray.cluster_resources()
        gpus = 0 if workers[0].device == "cpu" else int(resources.get("GPU", 0))
        cores = int(resources.get("CPU", 0))
        if not (size := gpus or cores):
            raise InputError("The Ray cluster has no cores to work with.")
        share = {"num_gpus": min(gpus, 1), "num_cpus": min(cores // size, 4)}
        kind = ray.remote(_Actor).options(**share, max_restarts=-1, max_task_retries=_RETRIES)
        self.actors: list[Any] = [kind.remote() for _ in range(size)]
        self.references = [ray.put(worker) for worker in workers]
        self.starting = {actor.load.remote(self.references): actor for actor in self.actors}
        self.idle: list[Any] = []

    def close(self) -> None:
        for actor in self.actors:
            ray.kill(actor)


class RayExecutor:
    def __init__(self, pool: _Pool, model: int) -> None:
        self.pool, self.model, self.size = pool, model, len(pool.actors)

    def run(self, jobs: Iterable[Work]) -> Iterator[tuple[Work, Any]]:
        """Jobs are drawn as actors come free, so that only the shards in work are in memory."""
        pool, jobs = self.pool, iter(jobs)
        busy: dict[Any, tuple[Any, Work]] = {}
        coming = next(jobs, None)
        while coming or busy:
            while coming and pool.idle:
                actor = pool.idle.pop()
                busy[actor.do.remote(pool.references, self.model, coming)] = actor, coming
                coming = next(jobs, None)
            ready = _first_ready([*busy, *pool.starting], patient=bool(busy))
            result = _result(ready)
            if ready in busy:
                actor, job = busy.pop(ready)
                pool.idle.append(actor)
                yield job, result
            else:
                pool.idle.append(pool.starting.pop(ready))


def _first_ready(calls: list[Any], patient: bool) -> Any:
    for seconds in count():
        deadline.check()
        if ready := ray.wait(calls, timeout=max(0, min(1, deadline.seconds_left())))[0]:
            return ready[0]
        if not patient and seconds >= _SECONDS_TO_FIND_A_WORKER:
            break
    raise RobevalError(f"The Ray cluster had no free worker for {_SECONDS_TO_FIND_A_WORKER} s.")


def _result(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise RobevalError(f"Ray workers keep dying. Is robeval installed on each node? {cause(error)}") from error
