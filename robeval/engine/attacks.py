"""Takes each block of images through the model, and then through every threat."""

import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from robeval.engine.blocks import blocks_of, images_a_block
from robeval.engine.jobs import Attacking, Classifying
from robeval.engine.shards import Shards
from robeval.engine.workload import Tell, Workload
from robeval.runs.record import PassInfo
from robeval.search.auto.audit import auto_passes
from robeval.search.passes import CurveHistory, History, Pass
from robeval.setup.subject import Subject
from robeval.spec.methods import AUTO, Method
from robeval.spec.threats import ROUNDING_SLACK


class Attacks(Workload):
    name = "images"

    def __init__(self, subject: Subject, shards: Shards) -> None:
        count = len(subject.dataset)
        blocks = blocks_of(count, images_a_block(shards.store.record), len(subject.classes))
        super().__init__(subject, shards, blocks)
        self.order = subject.dataset.sample(count, self.plan.seed)
        self.labels, self.ranks = np.zeros((2, count), np.int64)
        self.curves: dict[type, CurveHistory] = {}
        self.histories = [entry for kind in self.plan.kinds for entry in self._histories_of(kind, count)]

    def _histories_of(self, kind: type, count: int) -> Iterator[tuple[Method, History]]:
        """The curve, and then the smallest budget first: an image that has fallen is not attacked again."""
        for method in self.plan.methods:
            budgets, broken_at = self.plan.budgets_of(method, kind), np.zeros(count)
            for threat in self.plan.open_threats if method == AUTO else ():
                if type(threat) is kind:
                    self.curves[kind] = CurveHistory(threat, broken_at)
                    yield method, self.curves[kind]
            for threat in budgets[-1:] if method.is_minimal else budgets:
                if threat.budget >= ROUNDING_SLACK:
                    yield method, History(threat, broken_at)

    def _run(self, block: range, tell: Tell) -> None:
        tell("classifying")
        self._admit(np.sort(self.order[block]), block.start)
        read = partial(self._images, labels=self.labels)
        for method, history in self.histories:
            threat = history.threat
            budgets = tuple(self.plan.budgets_of(method, type(threat)))
            for due in self._passes(method, history):
                tell(f"{method.name} at {threat}")
                stage = Attacking(method, threat, budgets, self.plan.seed, due.level, due.route)
                # Each level has about four times the tracks of the one before.
                facts = self._facts(stage, due.images, max(4, self.shards.size // 4**due.level), read)
                history.add(due, facts["searched"], facts.get("found"))
                self.passes.append(_described(method, history, due))

    def _admit(self, numbers: np.ndarray, start: int) -> None:
        """Those that the model gets right are open to attack."""
        read = partial(self._images, labels=self.subject.labels)
        images = self._facts(Classifying(), numbers, max(64, self.shards.size), read)["images"]
        self.labels[numbers] = labels = images["label"]
        # Earlier blocks rank first, so that an audit's sample only grows.
        self.ranks[numbers] = [start << 32 | zlib.crc32(f"{key} {self.plan.seed}".encode()) for key in images["hash"]]
        is_open = (labels == images["prediction"]) & self.shards.task.can_fail(labels)
        for _, history in self.histories:
            history.broken_at[numbers[is_open]] = np.inf

    def _passes(self, method: Method, history: History) -> Iterator[Pass]:
        if method != AUTO:
            if len(waiting := np.flatnonzero(history.waiting())):
                yield Pass(waiting, "every image")
            return
        side_readouts = len(self.subject.classifier.runtime.side_readouts)
        covered = np.zeros(self.total, bool)
        while ((among := self._worth_searching(history)) & ~covered).any():
            yield from auto_passes(history, among, self.ranks, self.plan.effort, side_readouts)
            covered |= among

    def _worth_searching(self, history: History) -> np.ndarray:
        """Where a curve from gradients puts an image far beyond a budget, that is its answer."""
        curve, twin = self.curves.get(type(history.threat)), self.shards.store.record.twin
        if curve and curve is not history and twin and twin.available and self.plan.effort != "thorough":
            return curve.near(history)
        return np.ones(self.total, bool)


def _described(method: Method, history: History, done: Pass) -> PassInfo:
    reason = done.reason
    if done.route.black_box:
        reason = f"flat gradients, black-box: {reason}"
    if done.route.side is not None:
        reason = f"side readout {done.route.side + 1}: {reason}"
    threat = str(history.threat)
    return PassInfo(method=str(method), threat=threat, level=done.level, images=len(done.images), reason=reason)
