"""Rewrites that make a graph faster and leave its values as they are."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import torch

from robeval.models.twin.graph import Graph, Step
from robeval.models.twin.quantised import requantise

_FRESH_RESULTS = {"Conv", "Gemm", "Add", "BatchNormalization"}  # their gradients do not read their results


def fold(graph: Graph) -> Graph:
    """Does once what does not depend on the image."""
    with torch.no_grad():
        _fold_constants(graph)
        _fold_batch_norm(graph)
    _fuse_requantisation(graph)
    return graph


def optimise(graph: Graph) -> Graph:
    fold(graph)
    _pool_first(graph)
    for _, relu in _chains(graph, _FRESH_RESULTS, "Relu"):
        relu.function = torch.relu_
    for step in graph.steps:
        if step.operator == "Conv" and (weight := graph.constants.get(step.inputs[1])) is not None:
            graph.constants[step.inputs[1]] = channels_last(weight)
    used = {*graph.outputs, *(name for step in graph.steps for name in step.inputs)}
    graph.constants = {name: value for name, value in graph.constants.items() if name in used}
    return graph


def channels_last(values: torch.Tensor) -> torch.Tensor:
    """Unlike `contiguous`, this sets the strides of a one-channel tensor too, and convolutions go by the strides."""
    return values.to(memory_format=torch.channels_last, copy=True) if values.ndim == 4 else values


def _chains(graph: Graph, first: set[str], *second: str) -> Iterator[tuple[Step, Step]]:
    """Pairs of steps in which the second is the only reader of the first."""
    readers = Counter([*graph.outputs, *(name for step in graph.steps for name in step.inputs)])
    made_by = {step.outputs[0]: step for step in graph.steps if step.operator in first}
    for step in list(graph.steps):
        if step.operator in second and step.inputs[0] in made_by and readers[step.inputs[0]] == 1:
            yield made_by[step.inputs[0]], step


def _fold_constants(graph: Graph) -> None:
    remaining = []
    for step in graph.steps:
        if all(name in graph.constants for name in step.inputs if name):
            step.run(graph.constants)
        else:
            remaining.append(step)
    graph.steps = remaining


def _fold_batch_norm(graph: Graph) -> None:
    constants = graph.constants
    for conv, norm in _chains(graph, {"Conv"}, "BatchNormalization"):
        if all(name in constants for name in conv.inputs[1:] + norm.inputs[1:]):
            weight = constants[conv.inputs[1]]
            bias = constants[conv.inputs[2]] if conv.inputs[2:] else weight.new_zeros(len(weight))
            scale, shift, mean, variance = (constants[name] for name in norm.inputs[1:])
            # Normalising is affine in each channel: the bias takes all of it, the weights only its slope.
            slope = partial(norm.function, scale=scale, bias=0 * shift, mean=0 * mean, variance=variance)
            names = [f"{norm.outputs[0]}/weight", f"{norm.outputs[0]}/bias"]
            constants[names[0]] = slope(weight[None])[0]
            constants[names[1]] = norm.function(bias[None], scale, shift, mean, variance)[0]
            conv.inputs, conv.outputs = [conv.inputs[0], *names], norm.outputs
            graph.steps.remove(norm)


def _fuse_requantisation(graph: Graph) -> None:
    """Quantising and dequantising with the same scale is one rounding, in a third of the passes over memory."""
    for first, second in _chains(graph, {"QuantizeLinear"}, "DequantizeLinear"):
        grids = [[graph.constants.get(name) for name in step.inputs[1:]] for step in (first, second)]
        numbers = [[value.item() for value in grid if value is not None and value.numel() == 1] for grid in grids]
        if len(numbers[0]) == 2 and numbers[0] == numbers[1]:
            (scale, zero), levels = numbers[0], torch.iinfo(graph.constants[first.inputs[2]].dtype)
            second.function = partial(requantise, scale=scale, low=levels.min - zero, high=levels.max - zero)
            second.operator, second.inputs = "Requantise", first.inputs[:1]
            graph.steps.remove(first)


def _pool_first(graph: Graph) -> None:
    """Max pooling commutes with a rising function, and leaves it fewer values."""
    for rising, pool in _chains(graph, {"Relu", "Requantise"}, "MaxPool", "DropMax"):
        rising.operator, pool.operator = pool.operator, rising.operator
        rising.function, pool.function = pool.function, rising.function
