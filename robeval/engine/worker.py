"""The units of work. Each is a function of its arguments alone, whether it runs here, on resume or on a cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from robeval.engine.judge import Finding
from robeval.measures.interpolation import sweep
from robeval.models.batches import best_batch
from robeval.models.classifier import Classifier
from robeval.models.runtime import NoTwinError
from robeval.models.scores import UNDECIDED
from robeval.runs.files import Shard, Table
from robeval.runs.paths import worst_pairs
from robeval.spec.errors import InputError, cause
from robeval.spec.images import pixel_hash
from robeval.spec.plan import Search
from robeval.spec.progress import Advance, ignore

if TYPE_CHECKING:
    from robeval.engine.searcher import Searcher

Result = TypeVar("Result")


@dataclass
class Worker:
    classifier: Classifier
    trial_pixels: np.ndarray
    device: str = "cpu"
    advance: Advance = ignore  # is told how far the current unit has come
    _searchers: dict[int | None, "Searcher"] = field(default_factory=dict)  # by their side readout
    gpu_fault: str = ""  # why the search moved to the CPU

    @property
    def uses_gpu(self) -> bool:
        return self.classifier.runtime.runs_on == "cuda" or any(
            searcher.on_gpu for searcher in self._searchers.values()
        )

    def describe_twin(self) -> dict[str, Any]:
        searcher = self._with_searcher(lambda searcher: searcher)
        return {
            "available": searcher.twin is not None,
            "reason": searcher.why_no_twin,
            "disagreement": searcher.twin and searcher.twin.disagreement,
            "device": searcher.device.type,
            "gpu_fault": self.gpu_fault if searcher.twin else "",
        }

    def classify(self, pixels: np.ndarray) -> Table:
        hashes = np.array([pixel_hash(image) for image in pixels])
        return {"hash": hashes, "prediction": self.classifier.predict(pixels)}

    def sweep(self, pairs: np.ndarray, ends: np.ndarray, labels: np.ndarray, steps: int) -> Shard:
        """`pairs` numbers the paths; `ends` and `labels` hold two entries for each."""
        # Preprocessing commutes with blending, so only the ends need it.
        first, second = (self.classifier.values(ends[:, end]) for end in (0, 1))
        batch = best_batch(self.classifier.shape.values, on_gpu=self.classifier.runtime.runs_on == "cuda")
        paths = sweep(self.classifier.classify_values, first, second, labels, steps, batch)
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

        return self._with_searcher(lambda searcher: search(searcher, task, pixels, labels, self.advance), task.side)

    def _with_searcher(self, work: Callable[["Searcher"], Result], side: int | None = None) -> Result:
        """Work that fails on a GPU is done again on the CPU, unless the user asked for the GPU."""
        from robeval.engine.searcher import Searcher  # brings in torch, which sweeps do without
        from robeval.models.twin.twin import choose_device

        device = "cpu" if self.gpu_fault else choose_device(self.device).type
        try:
            if side not in self._searchers:
                runtime = self.classifier.runtime if side is None else self.classifier.runtime.on_side_readout(side)
                self._searchers[side] = Searcher(replace(self.classifier, runtime=runtime), self.trial_pixels, device)
            return work(self._searchers[side])
        except (NoTwinError, RuntimeError) as error:  # running out of memory is one of the latter
            if device == "cpu":
                raise
            if self.device == "cuda":
                raise InputError(
                    f"--device cuda cannot be honoured: the search fails on the GPU ({cause(error)}). "
                    "--device auto then searches on the CPU."
                ) from error
            self._searchers, self.gpu_fault = {}, cause(error)
        return self._with_searcher(work, side)
