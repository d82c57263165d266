"""Takes the pairs through their sweeps, in blocks of their own."""

from functools import partial

import numpy as np

from robeval.engine.blocks import blocks_of, pairs_a_block
from robeval.engine.jobs import Classifying, Images, Sweeping
from robeval.engine.shards import Shards
from robeval.engine.workload import Tell, Workload
from robeval.measures.interpolation import strip
from robeval.measures.pairs import choose_pairs
from robeval.runs.files import Shard, join_shards, rows_of
from robeval.runs.paths import worst_pairs
from robeval.setup.subject import Subject
from robeval.spec.images import stream
from robeval.spec.plan import Sweeps

_FEWEST_CANDIDATES = 1000  # unlabelled images that are classified to find pairs among; more pairs take two each


class Interpolation(Workload):
    name = "pairs"

    def __init__(self, subject: Subject, shards: Shards, sweeps: Sweeps) -> None:
        self.steps = sweeps.steps
        self.pairs, self.labels = _pairs_and_labels(subject, shards, sweeps)
        super().__init__(subject, shards, blocks_of(len(self.pairs), pairs_a_block(shards.store.record, self.steps)))
        self.order = stream(self.plan.seed, "order of pairs").permutation(len(self.pairs))
        # The logits of a model that rounds jitter, and a class may then win at a single point.
        self.skips = self.plan.effort != "thorough" and not subject.classifier.runtime.has_steps
        self._worst: Shard = {}

    def _run(self, block: range, tell: Tell) -> None:
        tell("interpolating")
        self.shard_names = [name for name in self.shard_names if name.startswith(Sweeping.prefix)]
        widest = max(self.subject.classifier.shape.values // 4, 4 * len(self.subject.classes))
        most = int(np.clip(20_000_000 // (widest * self.steps), 4, 250))
        facts = self._facts(Sweeping(self.steps, self.skips), np.sort(self.order[block]), most, self._ends)

        # Each shard has the curves of its own worst pairs. Only the worst of all get pictures.
        so_far = join_shards([self._worst, {name: facts[name] for name in ("pairs", "curves")}])
        worst = so_far["pairs"]["pair"][worst_pairs(so_far["pairs"])]
        self._worst = {name: rows_of(table, np.isin(table["pair"], worst)) for name, table in so_far.items()}
        self.shard_names.append(self.shards.summary("paths", worst.tolist(), self._worst_paths))

    def _ends(self, pairs: np.ndarray) -> Images:
        return self._images(self.pairs[pairs].ravel(), self.labels)

    def _worst_paths(self) -> Shard:
        paths = self._worst["curves"]
        if self.plan.images:
            ends = self._ends(paths["pair"]).pixels
            paths = paths | {"strip": np.stack([*map(strip, ends[::2], ends[1::2])])}
        return {"paths": paths}


def _pairs_and_labels(subject: Subject, shards: Shards, sweeps: Sweeps) -> tuple[np.ndarray, np.ndarray]:
    seed = shards.store.record.plan.seed
    if subject.labels is not None:
        return choose_pairs(subject.labels, sweeps, seed), subject.labels
    candidates = np.sort(subject.dataset.sample(max(2 * sweeps.pairs, _FEWEST_CANDIDATES), seed))
    classified = shards.run(Classifying(), candidates, max(64, shards.size), partial(_unnamed, subject))
    labels = np.zeros(len(subject.dataset), int)
    labels[candidates] = groups = join_shards(classified.values())["images"]["label"]
    if not np.ptp(groups):  # images that the model puts in one class are paired all the same
        groups = np.arange(len(groups)) % 2
    return candidates[choose_pairs(groups, sweeps, seed)], labels


def _unnamed(subject: Subject, numbers: np.ndarray) -> Images:
    return Images(numbers, subject.pixels(numbers))
