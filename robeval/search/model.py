"""The model as a search sees it: the fastest ways to logits and to gradients."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robeval.models.batches import best_batch
from robeval.models.classifier import Classifier
from robeval.models.runtime import NoTwinError
from robeval.models.twin.backward import pass_through_dead_layers
from robeval.models.twin.feature_map import FeatureMap, feature_map_of
from robeval.models.twin.networks import GraphNetwork
from robeval.models.twin.twin import CLOSE, Twin, build_twin, cheap_copy, choose_device, graph_copy
from robeval.spec import deadline


class SearchModel:
    def __init__(self, classifier: Classifier, trial_pixels: np.ndarray, device: str = "cpu") -> None:
        """On a CPU it makes do without a twin. On a GPU, a twin that fails is an error."""
        self.classifier, self.device = classifier, choose_device(device)
        self.twin: Twin | None = None
        self._trial_pixels = trial_pixels
        self.why_no_twin = ""
        self.batch = 2 << round(math.log2(best_batch(classifier.shape.values)))
        if self.on_gpu:
            self.twin = build_twin(classifier, trial_pixels, self.device)
            self.batch = _batch_that_fits(self.twin, trial_pixels)
        else:
            try:
                self.twin = build_twin(classifier, trial_pixels, self.device)
            except NoTwinError as error:
                self.why_no_twin = str(error)
        self.cheap_twin = cheap_copy(self.twin, trial_pixels) if self.twin else None
        # On a CPU, onnxruntime's forward pass is the faster, as long as it can take whole batches.
        self._twin_is_faster = self.on_gpu or not classifier.runtime.quick_is_batched
        # A twin that rounds differently from the file gives only the direction, and the file says how far it led.
        twin = self.twin
        self._twin_is_trusted = twin is not None and (twin.is_exact or (self.on_gpu and twin.disagreement < CLOSE))
        self.slack = twin.slack if twin and self._twin_is_trusted else 0.0

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @cached_property
    def feature_map(self) -> FeatureMap | None:
        twin = self._twin_for(cheap=True)
        if twin and not isinstance(twin.network, GraphNetwork) and self.classifier.runtime.format != "ONNX":
            twin = graph_copy(twin, self._trial_pixels)
        return feature_map_of(twin, torch.from_numpy(self._trial_pixels).to(self.device)) if twin else None

    def logits(self, x: Tensor, cheap: bool = False) -> Tensor:
        twin = self._twin_for(cheap)
        if not (self._twin_is_trusted and (self._twin_is_faster or twin is not self.twin)):
            return torch.from_numpy(self.classifier.logits(x.cpu().numpy())).to(x.device)
        with torch.no_grad():
            return self._in_batches(len(x), lambda part: (self._run(twin, x[part]),))[0]

    def gradient(
        self, x: Tensor, loss: Callable[[Tensor, slice], Tensor], revive: bool = False, cheap: bool = False
    ) -> tuple[Tensor, Tensor]:
        twin = self._twin_for(cheap)

        def differentiate(part: slice) -> tuple[Tensor, Tensor]:
            assert twin is not None
            with torch.enable_grad():
                logits = self._run(twin, inputs := twin.inside(x[part]).requires_grad_())
                if revive:
                    pass_through_dead_layers(logits)
                return logits.detach(), torch.autograd.grad(loss(logits, part).sum(), inputs)[0]

        logits, gradient = self._in_batches(len(x), differentiate)
        return logits if self._twin_is_trusted else self.logits(x), gradient.contiguous()

    def feature_gradient(self, x: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """Of one batch, at the feature map."""
        assert self.feature_map
        deadline.check()
        with torch.enable_grad():
            logits, features = self.feature_map.logits_and_features(x.detach().requires_grad_())
            gradient = self.feature_map.layout.as_places(torch.autograd.grad(loss(logits).sum(), features)[0])
        return logits.detach() if self._twin_is_trusted else self.logits(x), gradient

    def _twin_for(self, cheap: bool) -> Twin | None:
        return self.cheap_twin if cheap and self.cheap_twin else self.twin

    def _run(self, twin: Twin | None, x: Tensor) -> Tensor:
        """torch compiles its kernels again for each new batch size, so small images are padded to a few sizes."""
        assert twin is not None
        multiple = max(4, 1 << max(0, len(x).bit_length() - 3))  # four sizes to an octave
        if self.batch < 32 or len(x) == 1 or not (spare := -len(x) % multiple):
            return twin(x)
        padding = x.detach()[:1].expand(spare, -1, -1, -1)
        return twin(torch.cat([x, padding]))[: len(x)]

    def _in_batches(self, count: int, run: Callable[[slice], tuple[Tensor, ...]]) -> list[Tensor]:
        results, start = [], 0
        while start < count:
            deadline.check()
            try:
                results.append(run(slice(start, start + self.batch)))
                start += self.batch
            except torch.OutOfMemoryError:
                if self.batch == 1:
                    raise
                self.batch //= 2
        return [parts[0] if len(parts) == 1 else torch.cat(parts) for parts in zip(*results, strict=True)]


def _batch_that_fits(twin: Twin, pixels: np.ndarray) -> int:
    """A power of two that takes at most half of the GPU's free memory."""
    x = torch.tensor(pixels, device=twin.device, requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.autograd.grad(twin(x).sum(), x)
    per_image = max(1, (torch.cuda.max_memory_allocated() - before) // len(x))
    return 2 ** int(np.log2(np.clip(torch.cuda.mem_get_info()[0] / 2 / per_image, 1, 4096)))
