"""The stages of a run, in order."""

from functools import partial

import numpy as np

from robeval.engine.crew import Work
from robeval.engine.passes import Passes
from robeval.engine.shards import Shards, Stage
from robeval.engine.subject import Subject
from robeval.engine.worker import Worker
from robeval.measures.interpolation import strip
from robeval.measures.pairs import choose_pairs
from robeval.runs.files import Shard, Table
from robeval.runs.paths import worst_pairs
from robeval.spec.plan import Plan, Sweeps
from robeval.spec.threats import NORMS


def run_stages(subject: Subject, plan: Plan, shards: Shards) -> None:
    images = _classify(subject, plan, shards)
    if plan.sweeps:
        _interpolate(subject, plan, plan.sweeps, shards, images["label"])
    if plan.layers:
        from robeval.engine.features import measure_features

        shards.add("features", partial(measure_features, subject, plan.layers, images["label"], shards.progress))
    passes = Passes(subject, plan, shards, images)
    for norm in NORMS:
        for method in plan.methods:
            passes.attack(method, plan.budgets_of(method, norm))


def _classify(subject: Subject, plan: Plan, shards: Shards) -> Table:
    def work(indices: np.ndarray) -> Work:
        return partial(Worker.classify, pixels=subject.pixels(indices))

    def as_shard(indices: np.ndarray, result: Table) -> Shard:
        ids = subject.dataset.ids[indices] if plan.images else result["hash"]
        labels = result["prediction"].clip(0) if subject.labels is None else subject.labels[indices]
        return {"images": {"id": ids, "label": labels, **result}}

    every = np.arange(len(subject.dataset))
    return shards.run(Stage("Classifying", "clean", every, max(64, shards.size), work, as_shard))["images"]


def _interpolate(subject: Subject, plan: Plan, sweeps: Sweeps, shards: Shards, labels: np.ndarray) -> None:
    # Unlabelled images that the model puts in one class are paired all the same.
    pairs = choose_pairs(labels if np.ptp(labels) else np.arange(len(labels)) % 2, sweeps, plan.seed)

    def ends(numbers: np.ndarray) -> np.ndarray:
        return subject.pixels(pairs[numbers].ravel()).reshape(-1, 2, *subject.classifier.shape)

    def work(numbers: np.ndarray) -> Work:
        end_labels = labels[pairs[numbers]]
        return partial(Worker.sweep, pairs=numbers, ends=ends(numbers), labels=end_labels, steps=sweeps.steps)

    def as_shard(numbers: np.ndarray, result: Shard) -> Shard:
        result["pairs"] |= {"first": pairs[numbers, 0], "second": pairs[numbers, 1]}
        return result

    widest = max(subject.classifier.shape.values // 4, 4 * len(subject.classes))
    size = int(np.clip(20_000_000 // (widest * sweeps.steps), 4, 250))
    facts = shards.run(Stage("Interpolating", "sweep", np.arange(len(pairs)), size, work, as_shard))

    def worst_paths() -> Shard:
        """Each shard has the curves of its worst pairs. Only the worst of all get pictures."""
        drawn = np.isin(facts["curves"]["pair"], worst_pairs(facts["pairs"]))
        paths = {column: values[drawn] for column, values in facts["curves"].items()}
        if plan.images:
            paths["strip"] = np.stack([strip(first, second) for first, second in ends(paths["pair"])])
        return {"paths": paths}

    shards.add("paths", worst_paths)
