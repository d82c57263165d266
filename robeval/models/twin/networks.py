"""The ways to run a model differentiably on a whole batch. `twin.build` takes the first that proves right."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import onnx.inliner
import torch
from torch import Tensor

from robeval.models.onnx_graph import reaching
from robeval.models.runtime import Network
from robeval.models.twin.graph import Graph, opset_of
from robeval.models.twin.optimise import channels_last, optimise
from robeval.models.twin.stem import speed_up_stem

if TYPE_CHECKING:
    from robeval.models.onnx_runtime import OnnxRuntime

_STEP_GRADIENTS = ("RoundBackward", "FloorBackward", "CeilBackward", "TruncBackward", "SignBackward")


def onnx_networks(runtime: "OnnxRuntime", device: torch.device) -> Iterator[Network]:
    model = onnx.inliner.inline_local_functions(runtime.model) if runtime.model.functions else runtime.model
    outputs = runtime.taps[-1:]

    def network(source: onnx.ModelProto, whole_batch: bool) -> Network:
        graph = optimise(Graph(source.graph, opset_of(source), outputs))
        if whole_batch and device.type == "cpu":
            speed_up_stem(graph)
        graph.to(device)
        return lambda inputs: graph({runtime.input_name: inputs if runtime.has_batch_axis else inputs[0]})[0]

    if runtime.has_batch_axis and not runtime.batch_dependent:
        yield network(model if runtime.batch is None else reaching(model, outputs, runtime.batch), whole_batch=True)
    # vmap batches any graph, however deeply its fixed batch is written into it.
    yield partial(_in_fixed_batches, torch.vmap(network(model, whole_batch=False)), runtime.batch or 1)


def torch_networks(forward: Network, batch: int | None) -> Iterator[Network]:
    network = _ThroughSteps(forward)
    if batch is None:
        yield lambda inputs: network(channels_last(inputs))
        yield lambda inputs: network(inputs.clone(memory_format=torch.contiguous_format))  # .view() needs this
    yield partial(_in_fixed_batches, lambda groups: torch.stack([network(group) for group in groups]), batch or 1)


def _in_fixed_batches(run_groups: Network, batch: int, inputs: Tensor) -> Tensor:
    filled = torch.cat([inputs, inputs[:1].expand(-len(inputs) % batch, *inputs.shape[1:])]).contiguous()
    return run_groups(filled.unflatten(0, (-1, batch))).reshape(len(filled), -1)[: len(inputs)]


class _ThroughSteps:
    """Passes gradients straight through the rounding inside a torch model, whose code cannot be changed."""

    def __init__(self, forward: Network) -> None:
        self.forward, self.has_steps = forward, True

    def __call__(self, inputs: Tensor) -> Tensor:
        logits = self.forward(inputs)
        if self.has_steps and logits.grad_fn is not None:
            steps = [node for node in _autograd_nodes(logits.grad_fn) if node.name().startswith(_STEP_GRADIENTS)]
            for node in steps:
                node.register_hook(lambda _, incoming: incoming)
            self.has_steps = bool(steps)
        return logits


def _autograd_nodes(root: Any) -> set[Any]:
    nodes, waiting = {root}, [root]
    while waiting:
        earlier = {node for node, _ in waiting.pop().next_functions if node is not None} - nodes
        nodes |= earlier
        waiting += earlier
    return nodes
