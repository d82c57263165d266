"""Questions about an ONNX graph, and the batched copy of it."""

from collections.abc import Iterable
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import helper, numpy_helper

DROP_MAX = "/drop_max/"  # in the names of the nodes that spell out drop-max pooling, which are no layers
_ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Clip", "Elu", "Selu", "Gelu", "HardSwish", "Tanh", "Mish"}


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1)


def producers(nodes: Iterable[onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    return {name: node for node in nodes for name in node.output}


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, with those that its branches take from the graph around them."""
    names = [name for name in node.input if name]
    for branch in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {*producers(branch.node), *(value.name for value in (*branch.initializer, *branch.input))}
        wanted = [*(name for inner in branch.node for name in reads(inner)), *(value.name for value in branch.output)]
        names += [name for name in wanted if name not in own]
    return names


def needed_for(outputs: Iterable[str], nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, each after its inputs, even if the file is not in that order."""
    made_by, sources, wanted = producers(nodes), dict[str, list[str]](), list(outputs)
    while wanted:
        node = made_by.get(wanted.pop())
        if node is not None and (key := _key(node)) not in sources:
            sources[key] = [_key(made_by[name]) for name in reads(node) if name in made_by]
            wanted += sources[key]
    return [made_by[key] for key in TopologicalSorter(sources).static_order()]


def _key(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output))  # an output that is left out has no name


def feature_layers(nodes: list[onnx.NodeProto]) -> list[str]:
    """The outputs of the last convolution's activation and of the last hidden dense layer."""
    convolutions = [node for node in nodes if node.op_type == "Conv" and DROP_MAX not in node.output[0]]
    dense = [node for node in nodes if node.op_type in ("Gemm", "MatMul")]
    made_by, layers = producers(nodes), []
    if convolutions:
        name = convolutions[-1].output[0]
        for node in nodes:
            if name in node.input and node.op_type in {"Add", "BatchNormalization", *_ACTIVATIONS}:
                name = node.output[0]
                if node.op_type in _ACTIVATIONS:
                    break
        layers.append(name)
    if dense and dense[-1].input[0] in made_by:
        layers.append(dense[-1].input[0])
    return list(dict.fromkeys(layers))


def reaching(model: onnx.ModelProto, outputs: list[str], batch: int | None) -> onnx.ModelProto:
    """A copy that ends at `outputs`. Given the file's fixed `batch`, the copy is made to take any.

    That is a guess, right for most graphs: callers compare the copy with the file before they use it.
    """
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    nodes = needed_for(outputs, model.graph.node)
    for field in ("node", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
    if batch is not None:
        inputs_of(graph)[0].type.tensor_type.shape.dim[0].dim_param = "batch"
        _free_reshapes(graph, batch)
    return copy


def _free_reshapes(graph: onnx.GraphProto, batch: int) -> None:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    from_image = {inputs_of(graph)[0].name}
    shapes = []
    for node in graph.node:
        if node.op_type == "Shape" or from_image.isdisjoint(node.input):
            continue
        from_image.update(node.output)
        if node.op_type == "Reshape" and node.input[1:] and node.input[1] in constants:
            if not constants[node.input[1]].data_type:
                continue
            shape = numpy_helper.to_array(constants[node.input[1]]).copy()
            if shape[:1].tolist() == [batch]:
                shape[0] = 0 if -1 in shape else -1  # 0 copies the input's first axis
                node.input[1] = f"{node.output[0]}/any_batch"
                node.ClearField("attribute")
                value = numpy_helper.from_array(shape.astype(np.int64))
                shapes.append(helper.make_node("Constant", [], [node.input[1]], value=value))
    for node in shapes:
        graph.node.insert(0, node)
