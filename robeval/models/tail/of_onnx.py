"""The tail of an ONNX graph, replayed on onnxruntime."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from robeval.models.onnx_graph import inputs_of, needed_for, producers, reads
from robeval.models.onnx_session import open_session
from robeval.models.tail.tail import Dataflow, Role, Step, Tail

_LAYERS = (
    "Conv", "ConvInteger", "ConvTranspose", "Einsum", "FusedConv", "FusedGemm", "FusedMatMul", "Gemm",
    "LinearClassifier", "LinearRegressor", "MatMul", "MatMulInteger", "QGemm", "QLinearConv", "QLinearMatMul",
)  # fmt: skip
_ROLES = dict.fromkeys(_LAYERS, Role.LAYER) | {
    "Shape": Role.SHAPE,
    "Size": Role.SHAPE,
    "Softmax": Role.SOFTMAX,
    "Sigmoid": Role.SIGMOID,
    "ArgMax": Role.RANK,
    "ArgMin": Role.RANK,
    **dict.fromkeys(("Binarizer", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), Role.TEST),
    "TopK": Role.SORT,
    "ReduceMax": Role.SORT,
}
# Directly after a layer these are part of it, and onnxruntime would compute it otherwise if they were parted.
_FINISHING = ("Add", "QLinearAdd", "QuantizeLinear", "DequantizeLinear")
_MOVING = ("Cast", "Flatten", "Reshape", "Squeeze")  # which may come between an int8 layer and its return to floats


def dataflow(graph: onnx.GraphProto, *outputs: str) -> Dataflow:
    image = inputs_of(graph)[0].name
    steps = {image: Step(Role.LAYER)}
    nodes = needed_for(outputs, graph.node)
    for node in nodes:
        role = _ROLES.get(node.op_type, Role.OTHER)
        steps |= dict.fromkeys(node.output, Step(role, tuple(reads(node))))
        if node.op_type == "TopK":
            steps[node.output[1]] = Step(Role.RANK, tuple(reads(node)))
    flow = Dataflow(steps, image)
    dequantised = {node.input[0] for node in nodes if node.op_type == "DequantizeLinear"}
    for node in nodes:
        is_finishing = node.op_type in _FINISHING or (node.op_type in _MOVING and node.output[0] in dequantised)
        if is_finishing and len(sources := flow.sources(node.output[0])) == 1 and flow.is_layer(sources[0]):
            steps[node.output[0]] = steps[node.output[0]]._replace(role=Role.LAYER)
    return flow


def has_unreached_layer(graph: onnx.GraphProto, outputs: list[str]) -> bool:
    """Whether some layer sees the image only through comparisons, so that its part in the gradient is lost."""
    flow, reached = dataflow(graph, *outputs), set[str]()
    for name in flow.ancestors(outputs):
        sources = flow.sources(name)
        if not sources or (flow.steps[name].role not in (Role.TEST, Role.RANK) and reached.intersection(sources)):
            reached.add(name)
        elif flow.is_layer(name):
            return True
    return False


class OnnxTail(Tail):
    def __init__(
        self, model: onnx.ModelProto, output: str, batch: int, record: Callable[[list[str]], list[np.ndarray]]
    ) -> None:
        """`record` gives the named tensors, for `batch` trial images."""
        self.model, self.output, self.batch, self.flow = model, output, batch, dataflow(model.graph, output)
        names = self.flow.leading_to(output)
        shapes = self.flow.with_role(self.flow.steps, Role.SHAPE)
        values = dict(zip([*names, *shapes], record([*names, *shapes]), strict=True))
        self.recorded = {name: values[name] for name in names if isinstance(values[name], np.ndarray)}
        self._starts = {name: values[name] for name in (*shapes, *filter(self.flow.is_layer, names))}
        self._sessions: dict[tuple[str, ...], Any] = {}

    def replay(self, given: dict[str, np.ndarray], wanted: str) -> np.ndarray:
        if wanted in given:
            return given[wanted]
        feeds = self._starts | {name: self.representable(name, values) for name, values in given.items()}
        key = (wanted, *given)
        if key not in self._sessions:
            self._sessions[key] = open_session(self._between(feeds, wanted), "cpu")
        session = self._sessions[key]
        return session.run(None, {value.name: feeds[value.name] for value in session.get_inputs()})[0]

    def _between(self, feeds: dict[str, np.ndarray], wanted: str) -> onnx.ModelProto:
        graph = self.model.graph
        nodes = needed_for([wanted], (node for node in graph.node if feeds.keys().isdisjoint(node.output)))
        read = {name for node in nodes for name in reads(node)} - producers(nodes).keys()
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in feeds.items()
            if name in read
        ]
        constants = [tensor for tensor in graph.initializer if tensor.name in read]
        part = helper.make_graph(nodes, "tail", inputs, [onnx.ValueInfoProto(name=wanted)], constants)
        return helper.make_model(part, opset_imports=self.model.opset_import, ir_version=max(self.model.ir_version, 4))
