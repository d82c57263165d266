"""int8 operators. Quantised activations are whole numbers held as floats, so that gradients pass straight through."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from robeval.models.twin.layers import convolution
from robeval.models.twin.registry import DTYPES, operator, require, straight_through


def _along(values: Tensor, x: Tensor, axis: int) -> Tensor:
    return values.reshape(()) if values.numel() == 1 else values.reshape(-1, *[1] * (x.ndim - axis % x.ndim - 1))


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return x.float() if zero is None else x.float() - _along(zero.float(), x, axis)


@operator("QuantizeLinear")
def quantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, saturate: int = 1, output_dtype: int = 0
) -> Tensor:
    zero = x.new_zeros((), dtype=DTYPES[output_dtype or TensorProto.UINT8]) if zero is None else zero
    levels, offset = torch.iinfo(zero.dtype), _along(zero.float(), x, axis)
    # Saturation keeps its zero gradient: quantisers drop a ReLU and let the lowest level do its work.
    steps = x / _along(scale, x, axis)
    smooth = torch.nn.functional.hardtanh(steps + offset, levels.min, levels.max)
    return straight_through(smooth, lambda _: (steps.detach().round() + offset).clamp(levels.min, levels.max))


@operator("DequantizeLinear")
def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    return _centred(x, zero, axis) * _along(scale, x, axis)


def requantise(x: Tensor, scale: float, low: float, high: float) -> Tensor:
    """Quantises and dequantises. Autograd sees only the saturation, so gradients pass straight through rounding."""
    saturated = torch.nn.functional.hardtanh(x, low * scale, high * scale)
    saturated.detach().div_(scale).round_().mul_(scale)
    return saturated


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.detach().amin().clamp(max=0), x.detach().amax().clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1)
    zero = (-low / scale).round().clamp(0, 255)
    return straight_through(x / scale, lambda steps: (steps.round() + zero).clamp(0, 255)), scale, zero


@operator("MatMulInteger")
def integer_product(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@operator("ConvInteger")
def integer_convolution(
    x: Tensor, weight: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    return convolution(_centred(x, x_zero, 1), _centred(weight, weight_zero, 0), **geometry)


_QUANTISED = {
    "QLinearAdd", "QLinearAveragePool", "QLinearConcat", "QLinearConv", "QLinearGlobalAveragePool", "QLinearLeakyRelu",
    "QLinearMatMul", "QLinearMul", "QLinearSigmoid", "QLinearSoftmax", "QGemm",
}  # fmt: skip


def in_float(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Spells each fused int8 operator as dequantise, float operator, quantise, whose weights then fold."""
    for node in nodes:
        yield from _spelt_out(node) if node.op_type in _QUANTISED else [node]


def _spelt_out(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    name, result, inputs = node.op_type.removeprefix("QLinear").removeprefix("Q"), node.output[0], list(node.input)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    require(not attributes.pop("channels_last", 0), f"{node.op_type} in channels-last order")
    attributes.pop("opset", None)

    # The inputs are (values, scale, zero point) for each operand, then the result's scale and zero point.
    bias_place = {"Conv": 8, "Gemm": 6}.get(name, len(inputs))
    bias = inputs.pop(bias_place) if bias_place < len(inputs) else ""
    count = {"Concat": len(inputs) // 3, "Add": 2, "Mul": 2, "Conv": 2, "MatMul": 2, "Gemm": 2}.get(name, 1)
    ending, operands = (inputs[:2], inputs[2:]) if name == "Concat" else (inputs[3 * count :], inputs[: 3 * count])
    weight_axis = 0 if name == "Conv" or attributes.get("transB") else -1
    floats = [f"{result}/operand{place}" for place in range(count)]
    for place, value in enumerate(floats):
        axis = weight_axis if place else -2
        yield helper.make_node("DequantizeLinear", operands[3 * place : 3 * place + 3], [value], axis=axis)
    if bias:
        yield helper.make_node("Mul", [operands[1], operands[4]], [f"{result}/bias_scale"])
        yield helper.make_node("DequantizeLinear", [bias, f"{result}/bias_scale"], [f"{result}/bias"], axis=-1)
        floats.append(f"{result}/bias")
    if name == "Gemm":
        attributes["beta"] = attributes.get("alpha", 1.0)  # QGemm's bias is on the scale of the whole product
    yield helper.make_node(name, floats, [f"{result}/float" if any(ending) else result], **attributes)
    if any(ending):
        yield helper.make_node("QuantizeLinear", [f"{result}/float", *ending], [result])
