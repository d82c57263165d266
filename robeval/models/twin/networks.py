"""The ways to run a model differentiably on a whole batch. `build_twin` takes the first that proves right."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import onnx.inliner
import torch
from torch import Tensor

from robeval.models.onnx_graph import reaching
from robeval.models.runtime import Network
from robeval.models.twin.backward import pass_through_steps
from robeval.models.twin.graph import Graph, opset_of
from robeval.models.twin.optimise import channels_last, optimise
from robeval.models.twin.stem import speed_up_stem

if TYPE_CHECKING:
    from robeval.models.onnx_runtime import OnnxRuntime


class Batching(NamedTuple):
    graph: Graph
    run: Callable[[Tensor], list[Tensor]]  # inputs to the graph's outputs, each with the batch first
    is_direct: bool


def batchings(runtime: "OnnxRuntime", outputs: list[str]) -> Iterator[Batching]:
    """The graph as it is, or with its batch freed; then under vmap, which batches any graph."""
    model = onnx.inliner.inline_local_functions(runtime.model) if runtime.model.functions else runtime.model

    def call(graph: Graph, inputs: Tensor) -> list[Tensor]:
        return graph({runtime.input_name: inputs if runtime.has_batch_axis else inputs[0]})

    if runtime.has_batch_axis and not runtime.batch_dependent:
        freed = model if runtime.batch is None else reaching(model, outputs, runtime.batch)
        graph = Graph(freed.graph, opset_of(model), outputs)
        yield Batching(graph, partial(call, graph), is_direct=True)
    graph = Graph(model.graph, opset_of(model), outputs)
    mapped = torch.vmap(partial(call, graph))
    yield Batching(graph, partial(_in_fixed_batches, mapped, runtime.batch or 1), is_direct=False)


def onnx_networks(runtime: "OnnxRuntime", device: torch.device) -> Iterator[Network]:
    for graph, run, is_direct in batchings(runtime, runtime.taps[-1:]):
        optimise(graph)
        if is_direct and device.type == "cpu":
            speed_up_stem(graph)
        graph.to(device)
        yield partial(_only_output, run)


def _only_output(run: Callable[[Tensor], list[Tensor]], inputs: Tensor) -> Tensor:
    return run(inputs)[0]


def torch_networks(forward: Network, batch: int | None) -> Iterator[Network]:
    network = _ThroughSteps(forward)
    if batch is None:
        yield lambda inputs: network(channels_last(inputs))
        yield lambda inputs: network(inputs.clone(memory_format=torch.contiguous_format))  # .view() needs this
    one_by_one = partial(_in_fixed_batches, lambda groups: [torch.stack([*map(network, groups)])], batch or 1)
    yield partial(_only_output, one_by_one)


def _in_fixed_batches(run_groups: Callable[[Tensor], list[Tensor]], batch: int, inputs: Tensor) -> list[Tensor]:
    filled = torch.cat([inputs, inputs[:1].expand(-len(inputs) % batch, *inputs.shape[1:])]).contiguous()
    return [output.reshape(len(filled), -1)[: len(inputs)] for output in run_groups(filled.unflatten(0, (-1, batch)))]


class _ThroughSteps:
    """Passes gradients straight through the rounding inside a torch model, whose code cannot be changed."""

    def __init__(self, forward: Network) -> None:
        self.forward, self.has_steps = forward, True

    def __call__(self, inputs: Tensor) -> Tensor:
        logits = self.forward(inputs)
        self.has_steps = self.has_steps and (logits.grad_fn is None or pass_through_steps(logits))
        return logits
