"""Cuts each stage of a run into shards, has the missing ones worked out, and stores them."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from robeval.engine.crew import Crew, Job
from robeval.engine.escalation import BROKEN, Passed, escalate
from robeval.engine.judge import Finding
from robeval.engine.subject import Subject
from robeval.engine.worker import Search
from robeval.measures.pairs import choose_pairs
from robeval.runs.files import Shard, Table, join_shards
from robeval.runs.store import Store, slug
from robeval.spec.methods import Method
from robeval.spec.plan import Plan, Sweeps
from robeval.spec.progress import Progress
from robeval.spec.threats import ROUNDING_SLACK, Threat


def shard_size(subject: Subject, on_gpu: bool) -> int:
    """Large enough to fill batches late in a search, and small enough to bound memory and what a crash loses."""
    return int(np.clip(1_600_000 // subject.classifier.shape.values, 4, 500)) * (4 if on_gpu else 1)


@dataclass
class Stages:
    subject: Subject
    plan: Plan
    store: Store
    crew: Crew
    progress: Progress
    target: int | None = None
    shards: list[str] = field(default_factory=list)  # those that belong to the run so far
    passes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def shard_size(self) -> int:
        return self.store.record["shard_size"]

    def classify(self) -> Table:
        subject = self.subject

        def shard(indices: np.ndarray, result: Table) -> Shard:
            ids = subject.dataset.ids[indices] if self.plan.images else result["hash"]
            labels = result["prediction"].clip(0) if subject.labels is None else subject.labels[indices]
            return {"images": {"id": ids, "label": labels, **result}}

        every, size = np.arange(len(subject.dataset)), max(64, self.shard_size)
        return self._stage("Classifying", "clean", every, size, "classify", lambda i: (subject.pixels(i),), shard)[
            "images"
        ]

    def sweep(self, sweeps: Sweeps, labels: np.ndarray) -> None:
        one_class = len(np.unique(labels)) == 1
        # Unlabelled images that the model puts in one class are paired all the same.
        pairs = choose_pairs(np.arange(len(labels)) % 2 if one_class else labels, sweeps, self.plan.seed)

        def arguments(numbers: np.ndarray) -> tuple[Any, ...]:
            ends = self.subject.pixels(pairs[numbers].ravel())
            ends = ends.reshape(-1, 2, *ends.shape[1:])
            return numbers, ends, labels[pairs[numbers]], sweeps.steps, self.plan.images

        def shard(numbers: np.ndarray, result: Shard) -> Shard:
            result["pairs"] |= {"first": pairs[numbers, 0], "second": pairs[numbers, 1]}
            return result

        widest = max(self.subject.classifier.shape.values // 4, 4 * len(self.subject.classes))
        size = int(np.clip(20_000_000 // (widest * sweeps.steps), 4, 250))
        self._stage("Interpolating", "sweep", np.arange(len(pairs)), size, "sweep", arguments, shard)

    def features(self, layers: tuple[str, ...], labels: np.ndarray) -> None:
        from robeval.engine.features import measure_features

        self.shards.append("features")
        if not self.store.load("features"):
            self.store.save("features", measure_features(self.subject, layers, labels, self.progress))

    def attack(self, method: Method, budgets: list[Threat], images: Table) -> None:
        """Smallest budget first: an image that has fallen is not attacked again."""
        standing = (images["label"] == images["prediction"]) & (images["label"] != self.target)
        lots = np.array([zlib.crc32(f"{key} {self.plan.seed}".encode()) for key in images["hash"]])
        for threat in budgets[-1:] if method.kind.minimal else budgets:
            if threat.budget < ROUNDING_SLACK or not standing.any():
                continue
            search = partial(self._search, method, threat, budgets, images["label"], standing)
            if method.name == "auto":
                escalate(search, np.flatnonzero(standing), lots[standing], threat, self.plan.effort)
            else:
                search(0, np.flatnonzero(standing), "every image")

    def _search(
        self,
        method: Method,
        threat: Threat,
        budgets: list[Threat],
        labels: np.ndarray,
        standing: np.ndarray,
        level: int,
        images: np.ndarray,
        reason: str,
    ) -> Passed:
        """One pass. It takes the images that it breaks out of `standing`."""
        task = Search(method, threat, budgets, level, self.target, self.plan.seed)
        self.passes.append(
            {"method": str(method), "threat": str(threat), "level": level, "images": len(images), "reason": reason}
        )
        self.store.update(passes=self.passes)

        def shard(indices: np.ndarray, result: tuple[Table, list[tuple[int, Finding]]]) -> Shard:
            effort, findings = result
            names = {"method": str(method), "threat": str(threat), "level": level}
            searched = {"image": indices, **effort, **{key: np.full(len(indices), name) for key, name in names.items()}}
            found = [(int(indices[place]), finding) for place, finding in findings]
            broken = [image for image, _ in found] if self.store.pictures else []
            clean = dict(zip(broken, self.subject.pixels(broken), strict=True))
            return {"searched": searched, **save_findings(self.store, str(method), threat, found, clean)}

        title = f"{method.name} at {threat}" + (f", level {level}" if level else "")
        facts = self._stage(
            title,
            f"attack-{len(self.passes):03}",
            images,
            max(4, self.shard_size // 4**level),
            "search",
            lambda indices: (task, self.subject.pixels(indices), labels[indices]),
            shard,
        )
        if "found" in facts:
            standing[facts["found"]["image"]] = False
        return Passed(np.where(standing[images], facts["searched"]["closed"], BROKEN), facts["searched"]["promised"])

    def _stage(
        self,
        title: str,
        prefix: str,
        items: np.ndarray,
        size: int,
        unit: str,
        arguments: Callable[[np.ndarray], tuple[Any, ...]],
        as_shard: Callable[[np.ndarray, Any], Shard],
    ) -> Shard:
        """The stage's facts, without the drawn paths, which are large."""
        parts = {f"{prefix}-{n:05}": part for n, part in enumerate(np.array_split(items, -(-len(items) // size)))}
        self.shards += parts
        shards = {name: shard for name in parts if (shard := self.store.load(name))}
        done = sum(len(parts[name]) for name in shards)
        jobs: Iterator[Job] = (Job(name, unit, arguments(parts[name])) for name in parts if name not in shards)
        with self.progress.stage(title, len(items)) as advance:
            for name, result in self.crew.run(jobs, lambda amount: advance(done + amount)):
                shard = as_shard(parts[name], result)
                self.store.save(name, shard)
                shards[name] = {key: table for key, table in shard.items() if key != "paths"}
                advance(done := done + len(parts[name]))
        return join_shards(shards[name] for name in parts)


def save_findings(
    store: Store, method: str, threat: Threat, found: list[tuple[int, Finding]], clean: dict[int, np.ndarray]
) -> Shard:
    """Writes each example, and the image that it was made from."""
    if not found:
        return {}
    images, findings = zip(*found, strict=True)
    originals = {image: store.save_picture(f"originals/{image}", clean[image]) for image in images if image in clean}
    folder = f"examples/{threat.slug}/{slug(method)}"
    table = {
        "image": images,
        "method": [method] * len(found),
        "norm": [threat.norm] * len(found),
        "adversarial_label": [finding.label for finding in findings],
        "distance": [finding.distance for finding in findings],
        "survives_png": [finding.survives_png for finding in findings],
        "example": [store.save_picture(f"{folder}-{image}", finding.example) for image, finding in found],
        "original": [originals.get(image, "") for image in images],
    }
    return {"found": {column: np.array(values) for column, values in table.items()}}
