"""The ways to run a model differentiably on a whole batch. `build_twin` takes the first that proves right."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import onnx
import torch
from torch import Tensor

from robeval.models.onnx_expansion import with_functions_expanded
from robeval.models.onnx_graph import opset_of, reaching
from robeval.models.runtime import Network, NoTwinError
from robeval.models.tail.of_onnx import has_unreached_layer
from robeval.models.tail.readout import Readout
from robeval.models.twin.backward import pass_through_steps
from robeval.models.twin.bfloat16 import use_bfloat16
from robeval.models.twin.graph import Graph
from robeval.models.twin.optimise import channels_last, optimise
from robeval.models.twin.registry import OPERATORS
from robeval.models.twin.stem import speed_up_stem

_PARTLY_KNOWN = {"Attention", "GroupNormalization", "LayerNormalization", "SpaceToDepth"}


class OnnxModel(Protocol):
    """What its runtime has found out about an ONNX file."""

    exposed: onnx.ModelProto
    readout: Readout
    input_name: str
    batch: int | None
    has_batch_axis: bool
    batch_dependent: bool


@dataclass(frozen=True)
class GraphNetwork:
    """A graph that takes whole batches as it is."""

    graph: Graph
    input_name: str
    read: Callable[[Graph, Tensor], list[Tensor]]  # runs this graph, or a copy with further outputs

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.read(self.graph, inputs)[0]


class Batching(NamedTuple):
    graph: Graph
    run: Callable[[Tensor], list[Tensor]]  # inputs to the logits and the layers' values, each with the batch first
    direct: GraphNetwork | None = None


def batchings(runtime: OnnxModel, layers: tuple[str, ...] = ()) -> Iterator[Batching]:
    for model in spellings(runtime.exposed):
        yield from _batchings_of(model, runtime, layers)


def spellings(model: onnx.ModelProto) -> Iterator[onnx.ModelProto]:
    """With the twin's own operators where it has them; then without those of which it has only the usual forms."""
    yield with_functions_expanded(model, OPERATORS)
    if any(node.op_type in _PARTLY_KNOWN for node in model.graph.node):
        yield with_functions_expanded(model, OPERATORS.keys() - _PARTLY_KNOWN)


def _batchings_of(model: onnx.ModelProto, runtime: OnnxModel, layers: tuple[str, ...]) -> Iterator[Batching]:
    """The graph as it is, or with its batch freed; then under vmap, which batches any graph."""
    readout = runtime.readout
    outputs = [*readout.names, *layers]

    def call(graph: Graph, inputs: Tensor) -> list[Tensor]:
        values = graph({runtime.input_name: inputs if runtime.has_batch_axis else inputs[0]})
        return [readout.logits(values[: len(readout.taps)], len(inputs), torch), *values[len(readout.taps) :]]

    if runtime.has_batch_axis and not runtime.batch_dependent:
        freed = model if runtime.batch is None else reaching(model, outputs, runtime.batch)
        graph = Graph(freed.graph, opset_of(model), outputs)
        yield Batching(graph, partial(call, graph), GraphNetwork(graph, runtime.input_name, call))
    graph = Graph(model.graph, opset_of(model), outputs)
    mapped = torch.vmap(partial(call, graph))
    yield Batching(graph, partial(_in_fixed_batches, mapped, runtime.batch or 1))


def onnx_networks(runtime: OnnxModel, device: torch.device, cheap: bool = False) -> Iterator[Network]:
    if has_unreached_layer(runtime.exposed.graph, runtime.readout.names):
        raise NoTwinError("a part of it sees the image only through a threshold")
    for graph, run, direct in batchings(runtime):
        optimise(graph)
        if direct and device.type == "cpu":
            speed_up_stem(graph)
        if cheap and not use_bfloat16(graph):
            return
        graph.to(device)
        yield direct or partial(_only_output, run)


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
