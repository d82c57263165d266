"""A model as a job finds it: loaded once, here or on a cluster's node."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from robeval.models.classifier import Classifier
from robeval.models.runtime import NoTwinError
from robeval.runs.record import TwinInfo
from robeval.spec.errors import InputError, cause

if TYPE_CHECKING:
    from robeval.search.model import SearchModel

Result = TypeVar("Result")


class Worker:
    def __init__(self, classifier: Classifier, trial_pixels: np.ndarray, device: str = "cpu") -> None:
        self.classifier, self.trial_pixels, self.device = classifier, trial_pixels, device
        self._models: dict[int | None, SearchModel] = {}  # by their side readout
        self._gpu_fault = ""  # why the search moved to the CPU

    @property
    def uses_gpu(self) -> bool:
        return self.classifier.runtime.runs_on == "cuda" or any(model.on_gpu for model in self._models.values())

    def describe_twin(self) -> TwinInfo:
        def describe(model: "SearchModel") -> TwinInfo:
            twin = model.twin
            return TwinInfo(
                available=twin is not None,
                reason=model.why_no_twin,
                disagreement=twin.disagreement if twin else None,
                size=twin.size(self.trial_pixels) if twin else None,
                device=model.device.type,
                gpu_fault=self._gpu_fault if twin else "",
            )

        return self.searching(describe)

    def searching(self, work: Callable[["SearchModel"], Result], side: int | None = None) -> Result:
        """Work that fails on a GPU is done again on the CPU, unless the user asked for the GPU."""
        from robeval.models.twin.twin import choose_device  # these bring in torch, which sweeps do without
        from robeval.search.model import SearchModel

        device = "cpu" if self._gpu_fault else choose_device(self.device).type
        try:
            if side not in self._models:
                runtime = self.classifier.runtime if side is None else self.classifier.runtime.on_side_readout(side)
                self._models[side] = SearchModel(replace(self.classifier, runtime=runtime), self.trial_pixels, device)
            return work(self._models[side])
        except (NoTwinError, RuntimeError) as error:  # running out of memory is one of the latter
            if device == "cpu":
                raise
            if self.device == "cuda":
                raise InputError(
                    f"--device cuda cannot be honoured: the search fails on the GPU ({cause(error)}). "
                    "--device auto then searches on the CPU."
                ) from error
            self._models, self._gpu_fault = {}, cause(error)
        return self.searching(work, side)
