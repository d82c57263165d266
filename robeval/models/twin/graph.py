"""Runs an ONNX graph on torch."""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from robeval.models.onnx_graph import needed_for, reads
from robeval.models.runtime import NoTwinError
from robeval.models.twin import (  # noqa: F401 (they fill the table)
    arithmetic,
    drop_max,
    fused,
    layers,
    quantised,
    ranking,
    scikit_learn,
    shapes,
)
from robeval.models.twin.registry import DTYPES, OPERATORS, require
from robeval.spec.errors import cause

Values = dict[str, Tensor]
_ALL_OUTPUTS = ("Split", "DynamicQuantizeLinear", "TopK", "LinearClassifier")  # made whether or not they are read


@dataclass
class Step:
    operator: str
    function: Callable[..., Any]
    inputs: list[str]  # "" is an optional input that is left out
    outputs: list[str]

    def run(self, values: Values) -> None:
        try:
            result = self.function(*[values[name] if name else None for name in self.inputs])
            results = result if isinstance(result, tuple) else (result,)
            require(len(results) == len(self.outputs), "its optional outputs")
            values.update(zip(self.outputs, results, strict=True))
        except (NoTwinError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise NoTwinError(f"the twin cannot run this form of {self.operator} ({cause(error)})") from error


class Graph:
    """The steps that lead to `outputs`, and the constants that they read."""

    def __init__(self, graph: onnx.GraphProto, opset: int, outputs: list[str]) -> None:
        try:
            nodes = needed_for(outputs, map(drop_max.fused, quantised.in_float(graph.node)))
        except NotImplementedError as error:
            raise NoTwinError(f"the twin cannot run {error}") from error
        if unknown := sorted({node.op_type for node in nodes} - {*OPERATORS, "If"}):
            raise NoTwinError(f"these operators have no gradient in robeval: {', '.join(unknown)}")
        wanted = {*outputs, *(name for node in nodes for name in reads(node))}
        self.outputs = outputs
        self.constants = {tensor.name: as_tensor(tensor) for tensor in graph.initializer if tensor.name in wanted}
        self.steps = [_step(node, opset, wanted) for node in nodes]

    def __call__(self, feeds: Values) -> list[Tensor]:
        values = self.constants | feeds
        last_reader = {name: step for step in self.steps for name in step.inputs if name not in self.outputs}
        for step in self.steps:
            step.run(values)
            for name in step.inputs:
                if last_reader.get(name) is step:
                    values.pop(name, None)  # freed memory is reused while it is still in the cache
        return [values[name] for name in self.outputs]

    def giving(self, outputs: list[str]) -> "Graph":
        """A copy that shares the constants, and stops once it has these."""
        other = copy.copy(self)
        last = max(place for place, step in enumerate(self.steps) if set(step.outputs) & set(outputs))
        other.outputs, other.steps = outputs, self.steps[: last + 1]
        return other

    def to(self, device: torch.device) -> "Graph":
        """Shapes and indices stay on the host, where reading them needs no synchronisation."""
        if device.type != "cpu":
            hosted = {name for step in self.steps if step.operator in _READ_ON_HOST for name in step.inputs[1:]}
            for name, value in self.constants.items():
                if value.dtype != torch.int64 and name not in hosted:
                    self.constants[name] = value.to(device)
            for step in self.steps:
                if step.operator not in _READ_ON_HOST:
                    step.function = partial(_on_one_device, step.function)
        return self


_READ_ON_HOST = {"Clip", "Pad", "Resize", "Upsample"}


def _on_one_device(function: Callable[..., Any], *arguments: Any) -> Any:
    """Whole numbers are shapes, unless they meet others that came from the image."""
    away = [value for value in arguments if value is not None and not value.is_cpu]
    moves_whole_numbers = any(value.dtype in (torch.int64, torch.bool) for value in away)
    stays = [
        value is None or not away or (value.dtype == torch.int64 and not moves_whole_numbers) for value in arguments
    ]
    return function(
        *(value if stay else value.to(away[0].device) for value, stay in zip(arguments, stays, strict=True))
    )


def as_tensor(tensor: onnx.TensorProto) -> Tensor:
    if tensor.data_type not in DTYPES:
        raise NoTwinError(f"the twin has no {onnx.TensorProto.DataType.Name(tensor.data_type).lower()} numbers")
    return torch.from_numpy(np.array(numpy_helper.to_array(tensor))).to(DTYPES[tensor.data_type])


def _step(node: onnx.NodeProto, opset: int, wanted: set[str]) -> Step:
    if node.op_type == "If":
        return _branching_step(node, opset)
    function, outputs = OPERATORS[node.op_type], list(node.output)
    attributes = attributes_of(node)
    if node.op_type not in _ALL_OUTPUTS and wanted.isdisjoint(outputs[1:]):
        del outputs[1:]  # optional outputs, such as a dropout's mask
    if not inspect.isbuiltin(function):
        context = {"opset": opset, "outputs": len(outputs)}
        attributes |= {key: value for key, value in context.items() if key in inspect.signature(function).parameters}
        try:
            inspect.signature(function).bind(*node.input, **attributes)
        except TypeError as error:
            return Step(node.op_type, partial(_decline, str(error)), list(node.input), outputs)
    return Step(node.op_type, partial(function, **attributes), list(node.input), outputs)


def _decline(form: str, *inputs: Tensor) -> None:
    raise NotImplementedError(form)


def _branching_step(node: onnx.NodeProto, opset: int) -> Step:
    """Exporters write an If for a squeeze whose axis may or may not have length 1."""
    branches = {entry.name: Graph(entry.g, opset, _names(entry.g.output)) for entry in node.attribute}
    names = reads(node)

    def choose(*arguments: Tensor) -> tuple[Tensor, ...]:
        branch = branches["then_branch" if arguments[0] else "else_branch"]
        return tuple(branch(dict(zip(names, arguments, strict=True))))

    return Step("If", choose, names, list(node.output))


def _names(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
    return [value.name for value in values]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: _attribute(attribute) for attribute in node.attribute}


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return as_tensor(value)
    if attribute.name in ("coefficients", "intercepts"):  # weights, which are too many to convert on every call
        return torch.tensor(value)
    return value.decode() if isinstance(value, bytes) else value
