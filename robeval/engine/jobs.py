"""The units of work. Each is a function of its own fields alone, whether it runs here, on resume or on a cluster."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from robeval.engine.worker import Worker
from robeval.measures.interpolation import sweep
from robeval.models.batches import best_batch
from robeval.models.scores import UNDECIDED
from robeval.runs.files import Shard
from robeval.runs.paths import worst_pairs
from robeval.runs.store import slug
from robeval.search.judge import Finding
from robeval.search.passes import Route
from robeval.spec.images import pixel_hash
from robeval.spec.methods import Method
from robeval.spec.task import Task
from robeval.spec.threats import Threat

if TYPE_CHECKING:
    from robeval.search.model import SearchModel


class Images(NamedTuple):
    numbers: np.ndarray  # their places in the data
    pixels: np.ndarray
    labels: np.ndarray | None = None
    names: np.ndarray | None = None  # unless they are private

    @property
    def hashes(self) -> np.ndarray:
        return np.array([pixel_hash(image) for image in self.pixels])

    @property
    def ids(self) -> np.ndarray:
        return self.hashes if self.names is None else self.names


@dataclass(frozen=True)
class Job:
    name: str
    stage: "Stage"
    task: Task
    items: np.ndarray  # images or pairs, by number
    images: Images  # two for each pair

    def __call__(self, worker: Worker) -> Shard:
        return self.stage.run(self, worker)


@dataclass(frozen=True)
class Stage(ABC):
    """Its fields are all that sets its work apart, as the names of shards rely on."""

    prefix: ClassVar[str]

    @abstractmethod
    def run(self, job: Job, worker: Worker) -> Shard: ...


@dataclass(frozen=True)
class Classifying(Stage):
    prefix = "clean"

    def run(self, job: Job, worker: Worker) -> Shard:
        images = job.images
        predictions = worker.classifier.predict(images.pixels)
        labels = predictions.clip(0) if images.labels is None else images.labels
        table = {"image": images.numbers, "id": images.ids, "hash": images.hashes}
        return {"images": table | {"label": labels, "prediction": predictions}}


@dataclass(frozen=True)
class Sweeping(Stage):
    steps: int
    skips: bool = False  # points that cannot matter

    prefix = "sweep"

    def run(self, job: Job, worker: Worker) -> Shard:
        classifier, images, pairs = worker.classifier, job.images, job.items
        assert images.labels is not None
        # Preprocessing commutes with blending, so only the ends need it.
        first, second = (classifier.values(images.pixels[end::2]) for end in (0, 1))
        batch = best_batch(classifier.shape.values, on_gpu=classifier.runtime.runs_on == "cuda")
        paths = sweep(
            classifier.classify_values, first, second, images.labels.reshape(-1, 2), self.steps, batch, self.skips
        )

        table = {"pair": pairs, **paths.summary(), "undecided": (paths.predictions == UNDECIDED).sum(axis=1)}
        for suffix, values in (("", images.numbers), ("_id", images.ids), ("_label", images.labels)):
            table |= {f"first{suffix}": values[::2], f"second{suffix}": values[1::2]}
        places, intruders = np.nonzero(paths.intruders)
        worst = worst_pairs(table)
        return {
            "pairs": table,
            "intrusions": {"pair": pairs[places], "intruder": intruders, "area": paths.areas[places, intruders]},
            "curves": {"pair": pairs[worst], **paths.curves(worst)},
        }


@dataclass(frozen=True)
class Attacking(Stage):
    method: Method
    threat: Threat
    budgets: tuple[Threat, ...]  # all of the method's of this kind: an example may need a larger one to be a PNG
    seed: int
    level: int
    route: Route

    prefix = "attack"

    def run(self, job: Job, worker: Worker) -> Shard:
        return worker.searching(lambda model: self._search(job, model), self.route.side)

    def _search(self, job: Job, model: "SearchModel") -> Shard:
        from robeval.search.attacking import attack  # these bring in torch, which sweeps do without
        from robeval.search.judged_probe import JudgedProbe

        numbers, pixels, labels, _ = job.images

        def new_probe(places: Any, threat: Threat, seed: object) -> JudgedProbe:
            assert labels is not None
            black_box = self.route.black_box
            return JudgedProbe(model, pixels[places], labels[places], threat, job.task, seed, black_box=black_box)

        effort, findings = attack(new_probe, self.method, self.threat, self.budgets, self.level, self.seed)
        if self.route.side is not None:  # it does not speak for the model, so it cannot mislead about it either
            effort["denied"][:] = 0
        suffix = f"-{job.name[-6:]}" if self.threat.is_open else ""  # a later search may find a smaller one
        shared = {"method": str(self.method), "threat": str(self.threat), "level": self.level, "on_gpu": model.on_gpu}
        searched = {"image": numbers, **effort, **{key: np.full(len(numbers), value) for key, value in shared.items()}}
        return {"searched": searched, **found_shard(str(self.method), self.threat, job.images, findings, suffix)}


def found_shard(
    method: str, threat: Threat, images: Images, findings: list[tuple[int, Finding]], suffix: str = ""
) -> Shard:
    """From findings by their places among the images. It holds their pixels until it is stored."""
    if not findings:
        return {}
    places = [place for place, _ in findings]
    examples, labels, distances, survive_png = zip(*(finding for _, finding in findings), strict=True)
    table = {
        "image": images.numbers[places],
        "method": [method] * len(places),
        "kind": [threat.kind] * len(places),
        "adversarial_label": labels,
        "distance": distances,
        "survives_png": survive_png,
        "stem": [
            f"examples/{threat.slug}/{slug(method)}-{number}{suffix}{'' if is_png else '-float'}"
            for number, is_png in zip(images.numbers[places], survive_png, strict=True)
        ],
        "example": examples,
        "original": images.pixels[places],
    }
    return {"found": {column: np.array(values) for column, values in table.items()}}
