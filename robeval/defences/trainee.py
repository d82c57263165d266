"""A model file's graph with trainable weights, which can be written back."""

import math

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor

from robeval.models.batches import same_scores
from robeval.models.classifier import Classifier
from robeval.models.onnx_runtime import OnnxRuntime
from robeval.models.runtime import NoTwinError
from robeval.models.twin.graph import Graph, Step
from robeval.models.twin.networks import Batching, batchings
from robeval.models.twin.optimise import channels_last
from robeval.models.twin.twin import Twin
from robeval.spec.errors import InputError

_LINEAR = ("Conv", "Gemm", "MatMul")
_NORMS = ("BatchNormalization", "LayerNormalization", "GroupNormalization", "InstanceNormalization")
_LEARNING = (*_LINEAR, *_NORMS, "PRelu", "Add")
_VIEWS = ("Identity", "Reshape", "Transpose", "Unsqueeze", "Cast")


class Trainee:
    def __init__(
        self,
        classifier: Classifier,
        runtime: OnnxRuntime,
        layers: tuple[str, ...],
        pixels: np.ndarray,
        device: torch.device,
    ) -> None:
        self.model = runtime.exposed
        self.twin = Twin(lambda inputs: self._run(inputs)[0], classifier, device)
        self.graph, self._run, _ = self._proven(runtime, layers, torch.from_numpy(pixels).to(device))
        stored = {tensor.name for tensor in self.model.graph.initializer}
        self.uses = {name: use for name, use in _weight_uses(self.graph).items() if name in stored}
        if not self.uses:
            raise InputError(f"{runtime.name} has no weights that robeval can train.")
        for name in self.uses:
            self.graph.constants[name] = channels_last(self.graph.constants[name]).requires_grad_()
        self.weights = {name: self.graph.constants[name] for name in self.uses}

    def __call__(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and each layer's features."""
        logits, *features = (output.reshape(len(pixels), -1) for output in self._run(self.twin.inputs(pixels)))
        return logits, features

    @torch.no_grad()
    def start_afresh(self, generator: torch.Generator) -> None:
        """He's initialisation; normalisation layers become the identity."""
        for name, (step, place) in self.uses.items():
            weight = self.weights[name]
            if step.operator in _LINEAR and place < 2:
                outputs_first = step.operator == "Conv" or getattr(step.function, "keywords", {}).get("transB")
                fan_in = weight.numel() / weight.shape[0 if outputs_first else -1]
                weight.copy_(torch.randn(weight.shape, generator=generator) * math.sqrt(2 / fan_in))
            elif step.operator != "PRelu":
                weight.fill_(step.operator in _NORMS and place == 1)
        for step in (step for step in self.graph.steps if step.operator == "BatchNormalization"):
            for name, value in zip(step.inputs[3:], (0, 1), strict=True):
                if name in self.graph.constants:
                    self.graph.constants[name].fill_(value)

    def to_onnx(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        for tensor in model.graph.initializer:
            weight = self.graph.constants.get(tensor.name)
            if weight is not None and weight.is_floating_point():
                dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
                tensor.CopyFrom(numpy_helper.from_array(weight.detach().cpu().numpy().astype(dtype), tensor.name))
        return model

    def _proven(self, runtime: OnnxRuntime, layers: tuple[str, ...], pixels: Tensor) -> Batching:
        expected = self.twin.classifier.logits(pixels.cpu().numpy())
        reason = "the twin's outputs differ from the file's"
        try:
            for batching in batchings(runtime, layers):
                batching.graph.to(pixels.device)
                self._run = batching.run
                try:
                    if same_scores(expected, self(pixels)[0].cpu().numpy(), 0.02):
                        return batching
                except (NoTwinError, RuntimeError) as error:
                    reason = str(error)
        except NoTwinError as error:
            reason = str(error)
        raise InputError(f"{runtime.name} cannot be trained: {reason}.")


def _weight_uses(graph: Graph) -> dict[str, tuple[Step, int]]:
    """The constants that a layer learns, each with the step and the input that it feeds.

    An addition counts only after the first layer: before it, that is the model's preprocessing.
    """
    origins = {name: name for name, value in graph.constants.items() if value.is_floating_point()}
    uses, after_a_layer = {}, set[str]()
    for step in graph.steps:
        if step.operator in _VIEWS and step.inputs[0] in origins:
            origins[step.outputs[0]] = origins[step.inputs[0]]
        if step.operator in _LINEAR or not after_a_layer.isdisjoint(step.inputs):
            after_a_layer.update(step.outputs)
            for place, name in enumerate(step.inputs[:3] if step.operator in _LEARNING else []):
                if name in origins and graph.constants[origins[name]].ndim:
                    uses[origins[name]] = step, place
    return uses
