"""The passes that attacks make over the images which are still standing."""

import zlib
from dataclasses import replace
from functools import partial

import numpy as np

from robeval.engine.crew import Work
from robeval.engine.escalation import BROKEN, Passed, escalate
from robeval.engine.examples import save_findings
from robeval.engine.judge import Finding
from robeval.engine.shards import Shards, Stage
from robeval.engine.subject import Subject
from robeval.engine.worker import Worker
from robeval.runs.files import Shard, Table
from robeval.runs.weak_searches import often
from robeval.spec.methods import Method
from robeval.spec.plan import Plan, Search
from robeval.spec.threats import ROUNDING_SLACK, Threat

_PATIENT_LEVEL = 2


class Passes:
    def __init__(self, subject: Subject, plan: Plan, shards: Shards, images: Table) -> None:
        self.subject, self.plan, self.shards, self.labels = subject, plan, shards, images["label"]
        self.target = plan.target_among(subject.classes)
        self.attackable = (self.labels == images["prediction"]) & (self.labels != self.target)
        self.lots = np.array([zlib.crc32(f"{key} {plan.seed}".encode()) for key in images["hash"]])

    def attack(self, method: Method, budgets: list[Threat]) -> None:
        """Smallest budget first: an image that has fallen is not attacked again."""
        self.standing = self.attackable.copy()
        for threat in budgets[-1:] if method.kind.minimal else budgets:
            if threat.budget < ROUNDING_SLACK or not self.standing.any():
                continue
            task = Search(method, threat, budgets, self.target, self.plan.seed)
            self.dead, self.flat = np.zeros((2, len(self.standing)), bool)
            if method.name == "auto":
                self._auto(task)
            else:
                self._pass(task, 0, np.flatnonzero(self.standing), "every image")

    def _auto(self, task: Search) -> None:
        """Gradients may vanish on a few images only, which an audit's sample would miss."""
        self._escalate(task, self.standing)
        # Until a dead layer wakes, the logits stand still, so the first level took such an image for hopeless.
        if self.plan.effort == "standard" and len(dead := np.flatnonzero(self.standing & self.dead & ~self.flat)):
            self._pass(task, _PATIENT_LEVEL, dead, "a dead layer")
        self._escalate(replace(task, black_box=True), self.standing & self.flat)
        for side in range(len(self.subject.classifier.runtime.side_readouts)):
            self._escalate(replace(task, side=side), self.standing)

    def _escalate(self, task: Search, chosen: np.ndarray) -> None:
        if len(images := np.flatnonzero(chosen)):
            escalate(partial(self._pass, task), images, self.lots[images], task.threat, self.plan.effort)

    def _pass(self, task: Search, level: int, images: np.ndarray, reason: str) -> Passed:
        task, store = replace(task, level=level), self.shards.store
        names = {"method": str(task.method), "threat": str(task.threat), "level": level}
        reason = f"flat gradients, black-box: {reason}" if task.black_box else reason
        reason = reason if task.side is None else f"side readout {task.side + 1}: {reason}"
        store.update(passes=[*store.record["passes"], {**names, "images": len(images), "reason": reason}])

        def work(indices: np.ndarray) -> Work:
            return partial(Worker.search, task=task, pixels=self.subject.pixels(indices), labels=self.labels[indices])

        def as_shard(indices: np.ndarray, result: tuple[Table, list[tuple[int, Finding]]]) -> Shard:
            effort, findings = result
            searched = {"image": indices, **effort, **{key: np.full(len(indices), name) for key, name in names.items()}}
            found = [(int(indices[place]), finding) for place, finding in findings]
            broken = [image for image, _ in found] if store.pictures else []
            clean = dict(zip(broken, self.subject.pixels(broken), strict=True))
            return {"searched": searched, **save_findings(store, str(task.method), task.threat, found, clean)}

        is_again = level > 0 or task.black_box or task.side is not None
        title = f"{task.threat}, {len(images):,} images again" if is_again else f"{task.method.name} at {task.threat}"
        prefix, size = f"attack-{len(store.record['passes']):03}", max(4, self.shards.size // 4**level)
        facts = self.shards.run(Stage(title, prefix, images, size, work, as_shard, is_again, task))
        searched = facts["searched"]
        self.dead[images] |= often("dead", searched)
        self.flat[images] |= often("flat", searched)
        if "found" in facts:
            self.standing[facts["found"]["image"]] = False
        return Passed(np.where(self.standing[images], searched["closed"], BROKEN), searched["promised"])
