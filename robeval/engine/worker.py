"""The units of work. Each is a function of its arguments alone, whether it runs here, on resume or on a cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from robeval.engine.judge import Finding
from robeval.measures.interpolation import sweep
from robeval.models.classifier import UNDECIDED, Classifier
from robeval.runs.files import Shard, Table
from robeval.runs.paths import worst_pairs
from robeval.spec.images import pixel_hash
from robeval.spec.plan import Search
from robeval.spec.progress import Advance, ignore

if TYPE_CHECKING:
    from robeval.engine.searcher import Searcher


@dataclass
class Worker:
    classifier: Classifier
    trial_pixels: np.ndarray
    device: str = "cpu"
    advance: Advance = ignore  # is told how far the current unit has come

    @cached_property
    def searcher(self) -> "Searcher":
        from robeval.engine.searcher import Searcher  # brings in torch, which sweeps do without

        return Searcher(self.classifier, self.trial_pixels, self.device)

    @property
    def uses_gpu(self) -> bool:
        return self.classifier.runtime.runs_on == "cuda" or ("searcher" in vars(self) and self.searcher.on_gpu)

    def describe_twin(self) -> dict[str, Any]:
        twin = self.searcher.twin
        return {
            "available": twin is not None,
            "reason": self.searcher.why_no_twin,
            "disagreement": twin and twin.disagreement,
            "device": self.searcher.device.type,
        }

    def classify(self, pixels: np.ndarray) -> Table:
        hashes = np.array([pixel_hash(image) for image in pixels])
        return {"hash": hashes, "prediction": self.classifier.predict(pixels)}

    def sweep(self, pairs: np.ndarray, ends: np.ndarray, labels: np.ndarray, steps: int) -> Shard:
        """`pairs` numbers the paths; `ends` and `labels` hold two entries for each."""
        # Preprocessing commutes with blending, so only the ends need it.
        first, second = (self.classifier.values(ends[:, end]) for end in (0, 1))
        paths = sweep(self.classifier.classify_values, first, second, labels, steps)
        summary = paths.summary()
        places, intruders = np.nonzero(paths.intruders)
        worst = worst_pairs(summary)
        return {
            "pairs": {"pair": pairs, **summary, "undecided": (paths.predictions == UNDECIDED).sum(axis=1)},
            "intrusions": {"pair": pairs[places], "intruder": intruders, "area": paths.areas[places, intruders]},
            "curves": {"pair": pairs[worst], **paths.curves(worst)},
        }

    def search(self, task: Search, pixels: np.ndarray, labels: np.ndarray) -> tuple[Table, list[tuple[int, Finding]]]:
        """What the search of each image took and how near it came; and the confirmed examples, by place."""
        from robeval.engine.search import search

        return search(self.searcher, task, pixels, labels, self.advance)
