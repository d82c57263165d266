"""Rewrites a file's MaxPool nodes as drop-max, in standard operators of the file's own opset."""

import json
import math
from itertools import product
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from robeval.models.onnx_graph import DROP_MAX, opset_of, reads
from robeval.models.twin.drop_max import NOTE
from robeval.models.twin.graph import attributes_of
from robeval.models.twin.layers import Window
from robeval.spec.errors import InputError


def with_drop_max(model: onnx.ModelProto, inputs: dict[str, np.ndarray], k: int) -> onnx.ModelProto:
    """`inputs` has an example of the input of each MaxPool to change, by the name of its output."""
    rewritten = onnx.ModelProto()
    rewritten.CopyFrom(model)
    rewritten.graph.ClearField("node")
    used = {name for node in model.graph.node for name in reads(node)}
    for node in model.graph.node:
        if node.output[0] not in inputs:
            rewritten.graph.node.append(node)
        elif used.isdisjoint(node.output[1:]):
            rewritten.graph.node.extend(_Builder(node, inputs[node.output[0]], opset_of(model)).drop_max(k))
        else:
            raise InputError(f"The model uses the indices of the pooling layer {node.output[0]}, so it cannot change.")
    return rewritten


class _Builder:
    def __init__(self, pool: onnx.NodeProto, example: np.ndarray, opset: int) -> None:
        self.source, self.result, self.dtype, self.opset = pool.input[0], pool.output[0], example.dtype, opset
        self.geometry = {key: value for key, value in attributes_of(pool).items() if key != "storage_order"}
        self.window = Window(torch.empty(example.shape, device="meta"), **self.geometry)
        self.channels = example.shape[1]
        self.nodes: list[onnx.NodeProto] = []

    def drop_max(self, k: int) -> list[onnx.NodeProto]:
        window = self.window
        if window.rank != 2 or math.prod(window.kernel) <= 2 * k:
            shape = "x".join(map(str, window.kernel))
            raise InputError(f"--drop {k} needs 2-D windows of {2 * k + 1} values or more; {self.result} has {shape}.")
        spans = [(size - 1) * dilation for size, dilation in zip(window.kernel, window.dilations, strict=True)]
        after = window.after
        if self.geometry.get("ceil_mode"):  # room for one more window at any image size, but not for an empty one
            after = [
                max(pad, min(pad + stride - 1, span))
                for pad, stride, span in zip(after, window.strides, spans, strict=True)
            ]
        has_border, is_small = any(window.before + after), math.prod(window.kernel) <= 9 and self.dtype == np.float32
        padded = self._padded(window.before, after) if has_border else self.source

        # An insertion sort of each window's values, for all windows at once. Only the top matters.
        top: list[str] = []
        for offsets in product(*(range(0, span + 1, d) for span, d in zip(spans, window.dilations, strict=True))):
            carried = self._picked(offsets) if is_small and not has_border else self._shifted(padded, offsets, spans)
            depth = 2 * k + 1 if has_border else k + 1
            for rank, held in enumerate(top):
                top[rank] = self._add("Max", held, carried)
                carried = self._add("Min", held, carried) if rank + 1 < depth else ""
            if carried:
                top.append(carried)

        chosen = top[0 if has_border else k]
        for dropped in range(1, k + 1) if has_border else ():
            # Where the window has too few real values, top[2 × dropped] is padding, and this floor is vast.
            negated, vast = self._add("Neg", top[2 * dropped]), self._constant(np.finfo(self.dtype).max / 2, self.dtype)
            floor = self._add("Sub", negated, vast)
            chosen = self._add("Max", top[dropped], self._add("Min", chosen, floor))
        note = NOTE + json.dumps({"input": self.source, "k": k, **self.geometry})
        return [*self.nodes, helper.make_node("Identity", [chosen], [self.result], doc_string=note)]

    def _padded(self, before: list[int], after: list[int]) -> str:
        pads = [0, 0, *before, 0, 0, *after]
        if self.opset < 11:
            return self._add("Pad", self.source, pads=pads, value=-math.inf)
        return self._add("Pad", self.source, self._constant(pads), self._constant(-math.inf, self.dtype))

    def _shifted(self, padded: str, offsets: tuple[int, ...], spans: list[int]) -> str:
        """The value at one offset of every window. The ends count from the far edge, so any image size works."""
        ends = [offset - span or 2**31 - 1 for offset, span in zip(offsets, spans, strict=True)]
        if self.opset >= 10:
            return self._add("Slice", padded, *map(self._constant, (offsets, ends, [2, 3], self.window.strides)))
        whole = self._add("Slice", padded, starts=offsets, ends=ends, axes=[2, 3])
        return self._add("MaxPool", whole, kernel_shape=[1, 1], strides=self.window.strides)

    def _picked(self, offsets: tuple[int, ...]) -> str:
        """The same, by a convolution with a single 1, which onnxruntime runs faster. Padding of −∞ rules it out."""
        window, weights = self.window, np.zeros((self.channels, 1, *self.window.kernel))
        weights[:, 0, offsets[0] // window.dilations[0], offsets[1] // window.dilations[1]] = 1
        geometry = {"group": self.channels, "strides": window.strides, "dilations": window.dilations}
        return self._add("Conv", self.source, self._constant(weights, self.dtype), **geometry)

    def _constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.result}{DROP_MAX}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name
