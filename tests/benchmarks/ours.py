"""robeval's engine with the model already loaded, as the peers have theirs."""

import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from robeval.engine.crew import LocalCrew
from robeval.engine.shards import Shards, sharding
from robeval.engine.stages import run_stages
from robeval.engine.worker import Worker
from robeval.runs.files import join_shards
from robeval.runs.store import Store
from robeval.spec.methods import Method
from robeval.spec.plan import Plan, Sweeps
from robeval.spec.progress import Progress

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


def _timed(subject, worker, plan):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        if plan.attacks:
            worker.describe_twin()
        crew = LocalCrew(worker)
        store = Store(Path(folder), {"passes": [], **sharding(subject.classifier.shape, worker.uses_gpu, crew)}, None)
        run_stages(subject, plan, shards := Shards(store, crew, Progress()))
        seconds = time.perf_counter() - started
        return join_shards(map(store.load, shards.names)), seconds


def attack(subject, method, threat, device="cpu"):
    """The time includes building the twin, judging, the search for 8-bit examples, and writing the shards."""
    return repeated(lambda: _attack(subject, method, threat, device))


def _attack(subject, method, threat, device):
    worker = Worker(subject.classifier, subject.trial_pixels(), device)
    facts, seconds = _timed(subject, worker, Plan(((Method.parse(method), threat),)))
    correct = np.sum(facts["images"]["label"] == facts["images"]["prediction"])
    broken = len(np.unique(facts["found"]["image"])) if "found" in facts else 0
    queries = facts["searched"]["queries"].sum() + facts["searched"]["gradients"].sum()
    return Result(int(correct - broken), int(queries), seconds)


def sweep(subject, pairs):
    worker = Worker(subject.classifier, subject.trial_pixels())
    facts, seconds = _timed(subject, worker, Plan(sweeps=Sweeps(pairs, None, 100)))
    return facts["pairs"], seconds
