"""The units of work. Each is a function of its task alone, whether it runs here, on resume or on a cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from robeval.engine.judge import Finding
from robeval.measures.interpolation import strip, sweep
from robeval.models.classifier import UNDECIDED, Classifier
from robeval.runs.files import Shard, Table
from robeval.spec.images import pixel_hash
from robeval.spec.methods import Method
from robeval.spec.progress import Advance, ignore
from robeval.spec.threats import ROUNDING_SLACK, Threat

if TYPE_CHECKING:
    from robeval.engine.searcher import Searcher

_PATHS_KEPT = 4


@dataclass(frozen=True)
class Search:
    method: Method
    threat: Threat
    budgets: list[Threat]  # all of the method's in this norm: an example may need a larger one to survive as a PNG
    level: int
    target: int | None
    seed: int


@dataclass
class Worker:
    classifier: Classifier
    trial_pixels: np.ndarray
    device: str = "cpu"

    @cached_property
    def searcher(self) -> "Searcher":
        from robeval.engine.searcher import Searcher  # brings in torch, which sweeps do without

        return Searcher(self.classifier, self.trial_pixels, self.device)

    @property
    def uses_gpu(self) -> bool:
        return self.classifier.runtime.runs_on == "cuda" or ("searcher" in vars(self) and self.searcher.on_gpu)

    def describe_twin(self, advance: Advance = ignore) -> dict[str, object]:
        twin = self.searcher.twin
        return {
            "available": twin is not None,
            "reason": self.searcher.why_no_twin,
            "disagreement": twin and twin.disagreement,
            "device": self.searcher.device.type,
        }

    def classify(self, pixels: np.ndarray, advance: Advance = ignore) -> Table:
        return {
            "hash": np.array([pixel_hash(image) for image in pixels]),
            "prediction": self.classifier.predict(pixels),
        }

    def sweep(
        self,
        pairs: np.ndarray,
        ends: np.ndarray,
        labels: np.ndarray,
        steps: int,
        pictures: bool,
        advance: Advance = ignore,
    ) -> Shard:
        """`pairs` numbers the paths; `ends` and `labels` hold two entries for each."""
        # Preprocessing commutes with blending, so only the ends need it.
        first, second = (self.classifier.values(ends[:, end]) for end in (0, 1))
        paths = sweep(self.classifier.classify_values, first, second, labels, steps)
        summary = paths.summary()
        places, intruders = np.nonzero(paths.intruders)
        worst = np.lexsort((-summary["label_changes"], -summary["interference_area"]))[:_PATHS_KEPT]
        drawn = [paths.curves(place) | ({"strip": strip(*ends[place])} if pictures else {}) for place in worst]
        return {
            "pairs": {"pair": pairs, **summary, "undecided": (paths.predictions == UNDECIDED).sum(axis=1)},
            "intrusions": {"pair": pairs[places], "intruder": intruders, "area": paths.areas[places, intruders]},
            "paths": {"pair": pairs[worst], **{key: np.stack([path[key] for path in drawn]) for key in drawn[0]}},
        }

    def search(
        self, task: Search, pixels: np.ndarray, labels: np.ndarray, advance: Advance = ignore
    ) -> tuple[Table, list[tuple[int, Finding]]]:
        """What the search of each image took and how near it came; and the confirmed examples, by place."""
        from robeval.attacks import METHODS
        from robeval.engine.probe import JudgedProbe

        seed = (task.seed, task.method.name, task.level)
        probe = JudgedProbe(self.searcher, pixels, labels, task.threat, task.target, seed, advance)
        parameters = {"level": task.level} if task.method.name == "auto" else task.method.parameters
        probe.is_open_ended = task.method.name == "auto"
        if probe.standing.any():
            METHODS[task.method.name](probe, **parameters)
        facts = {**probe.counts, "closed": probe.closed, "promised": probe.promised}
        effort = {name: values.cpu().numpy() for name, values in facts.items()}
        return effort, self._with_pngs(task, pixels, labels, probe.findings)

    def _with_pngs(
        self, task: Search, pixels: np.ndarray, labels: np.ndarray, findings: dict[int, Finding]
    ) -> list[tuple[int, Finding]]:
        """A float example gives way to an 8-bit one, unless it alone answers a smaller budget."""
        import torch

        from robeval.attacks.rounding import round_examples
        from robeval.engine.probe import JudgedProbe

        waiting = {place: finding for place, finding in findings.items() if not finding.survives_png}
        kept, rounded = dict(findings), dict[int, Finding]()
        tried: set[int] = set()
        for threat in task.budgets if task.threat.norm != "pixels" else []:
            places = [place for place, finding in waiting.items() if finding.distance <= threat.budget + ROUNDING_SLACK]
            if not places:
                continue
            probe = JudgedProbe(self.searcher, pixels[places], labels[places], threat, task.target, task.seed)
            round_examples(probe, torch.tensor(np.stack([waiting[place].example for place in places])).to(probe.clean))
            for row, finding in probe.findings.items():
                if finding.survives_png:
                    rounded[places[row]] = finding
                    del waiting[places[row]]
                    if places[row] not in tried and not task.method.kind.minimal:
                        del kept[places[row]]
            tried.update(places)
        return [*kept.items(), *rounded.items()]
