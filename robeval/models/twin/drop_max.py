"""Drop-k-max pooling: each window's (k + 1)-th largest value.

`harden` writes it into a file as many standard operators, and notes on the last of them what they compute. The twin
reads that note and runs the function here instead, which is faster; its check against the file keeps the note honest.
"""

import json
import math
from typing import Any

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.models.twin.layers import Window
from robeval.models.twin.registry import operator

NOTE = "robeval drop-max: "


def fused(node: onnx.NodeProto) -> onnx.NodeProto:
    if not node.doc_string.startswith(NOTE):
        return node
    attributes = json.loads(node.doc_string.removeprefix(NOTE))
    return onnx.helper.make_node("DropMax", [attributes.pop("input")], node.output, **attributes)


@operator("DropMax")
def drop_max(x: Tensor, k: int, **geometry: Any) -> Tensor:
    """A window of n real values drops at most (n − 1) // 2 of them, so windows at the border may drop fewer."""
    window = Window(x, **geometry)
    tiles = _tiled(window.pad(x, -math.inf), window)
    is_real = _tiled(window.pad(x.new_ones(1, 1, *x.shape[2:]), 0), window)
    real = F.avg_pool2d(is_real, window.kernel, divisor_override=1)
    with torch.no_grad():
        remaining = tiles.clone()
        values, places = F.max_pool2d_with_indices(remaining, window.kernel)
        for dropped in range(1, k + 1):
            _flat(remaining).scatter_(2, _flat(places), _flat(values.masked_fill(real > 2 * dropped, -math.inf)))
            values, places = F.max_pool2d_with_indices(remaining, window.kernel)
    return _Picked.apply(tiles, values, places, window.kernel) if x.requires_grad else values


def _flat(values: Tensor) -> Tensor:
    return values.view(*values.shape[:2], -1)


def _tiled(padded: Tensor, window: Window) -> Tensor:
    """With the windows laid side by side, so that dropping a value from one leaves the others whole."""
    if window.strides == window.kernel and set(window.dilations) == {1}:
        return padded
    tiles = padded.permute(0, 2, 3, 1)
    for axis, size, stride, dilation in zip((1, 2), window.kernel, window.strides, window.dilations, strict=True):
        places = torch.arange(tiles.shape[axis], device=tiles.device).unfold(0, (size - 1) * dilation + 1, stride)
        tiles = tiles.index_select(axis, places[:, ::dilation].flatten())
    return tiles.permute(0, 3, 1, 2)


class _Picked(torch.autograd.Function):
    """Values already picked from their windows, with max pooling's own fast gradient."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tiles: Tensor, values: Tensor, places: Tensor, kernel: list[int]) -> Tensor:
        return values.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], inputs[2])
        ctx.kernel = inputs[3]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tiles, places = ctx.saved_tensors
        spread = torch.ops.aten.max_pool2d_with_indices_backward
        return spread(gradient, tiles, ctx.kernel, ctx.kernel, [0, 0], [1, 1], False, places), None, None, None
