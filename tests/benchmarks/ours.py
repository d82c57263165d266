"""robeval's engine with the model already loaded, as the peers have theirs."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from robeval.engine.execution import Measurement, execute
from robeval.spec.methods import AUTO, Method
from robeval.spec.plan import Attack, Plan, Sweeps
from robeval.spec.progress import Progress
from robeval.spec.settings import Settings

_LEAST_SECONDS = 5


class Result(NamedTuple):
    survivors: int
    queries: int  # forward passes, with or without a gradient
    seconds: float


def repeated(measure):
    """Measures again until that has taken long enough to mean something, and gives the mean time."""
    results = [measure()]
    while sum(result.seconds for result in results) < _LEAST_SECONDS:
        results.append(measure())
    return results[0]._replace(seconds=fmean(result.seconds for result in results))


def timed(subject, plan, device="cpu"):
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(out=Path(folder), device=device)
        measurement = Measurement.of("evaluate", settings, replace(plan, images=False), subject)
        started = time.perf_counter()
        [run] = execute([measurement], Progress())
        seconds = time.perf_counter() - started
        run.require_complete()
        return run, seconds


def auto(subject, threat):
    return timed(subject, Plan((Attack(AUTO, threat),)))


def attack(subject, method, threat, device="cpu"):
    """The time includes building the twin, judging, the search for 8-bit examples, the shards and the checks."""

    def measure():
        run, seconds = timed(subject, Plan((Attack(Method.parse(method), threat),)), device)
        queries = run.facts["searched"]["queries"].sum() + run.facts["searched"]["gradients"].sum()
        return Result(int(run.outcomes.held(threat).sum()), int(queries), seconds)

    return repeated(measure)


def sweep(subject, pairs):
    run, seconds = timed(subject, Plan(sweeps=Sweeps(pairs, None, 100)))
    return run.facts, seconds
