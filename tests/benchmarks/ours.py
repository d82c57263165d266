"""robeval's engine with the model already loaded, as the peers have theirs."""

import tempfile
import time
from pathlib import Path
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


class Result(NamedTuple):
    survivors: int
    queries: int  # forward passes, with or without a gradient
    seconds: float


def _timed(subject, worker, plan):
    with tempfile.TemporaryDirectory() as folder:
        crew = LocalCrew(worker)
        store = Store(Path(folder), {"passes": [], **sharding(subject.classifier.shape, worker.uses_gpu, crew)}, None)
        started = time.perf_counter()
        run_stages(subject, plan, shards := Shards(store, crew, Progress()))
        seconds = time.perf_counter() - started
        return join_shards(map(store.load, shards.names)), seconds


def attack(subject, method, threat, device="cpu"):
    """The time includes judging, the search for 8-bit examples, and writing the shards."""
    worker = Worker(subject.classifier, subject.trial_pixels(), device)
    worker.describe_twin()
    facts, seconds = _timed(subject, worker, Plan(((Method.parse(method), threat),)))
    correct = np.sum(facts["images"]["label"] == facts["images"]["prediction"])
    broken = len(np.unique(facts["found"]["image"])) if "found" in facts else 0
    queries = facts["searched"]["queries"].sum() + facts["searched"]["gradients"].sum()
    return Result(int(correct - broken), int(queries), seconds)


def sweep(subject, pairs):
    worker = Worker(subject.classifier, subject.trial_pixels())
    facts, seconds = _timed(subject, worker, Plan(sweeps=Sweeps(pairs, None, 100)))
    return facts["pairs"], seconds
