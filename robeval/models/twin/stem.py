"""A faster gradient for a strided convolution that reads the image.

Training never needs that gradient, so CPU kernels are not tuned for it: with 1 or 3 input channels they leave most
vector lanes empty. A stride-s convolution's gradient is also a plain convolution that gives each s × s block of the
input as channels, and that fills them.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.models.twin.graph import Graph
from robeval.models.twin.layers import Window
from robeval.models.twin.optimise import channels_last


def speed_up_stem(graph: Graph) -> None:
    for step in graph.steps:
        weight = graph.constants.get(step.inputs[1]) if step.operator == "Conv" else None
        if weight is None or weight.ndim != 4 or weight.shape[1] > 4:
            continue
        assert isinstance(step.function, partial)
        geometry: dict[str, Any] = {"kernel_shape": list(weight.shape[2:]), **step.function.keywords}
        strides = set(geometry.get("strides", [1]))
        plain = geometry.pop("group", 1) == 1 and set(geometry.get("dilations", [1])) == {1} and len(strides) == 1
        if plain and max(strides) > 1:
            step.function = partial(_Stem.apply, step.function, _block_weights(weight, strides.pop()), geometry)


def _block_weights(weight: Tensor, stride: int) -> Tensor:
    padded = F.pad(weight, [0, -weight.shape[3] % stride, 0, -weight.shape[2] % stride])
    return channels_last(F.pixel_unshuffle(padded, stride).transpose(0, 1).flip(2, 3))


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, convolve: Any, blocks: Tensor, geometry: Any, x: Tensor, *weights: Tensor) -> Tensor:
        ctx.blocks, ctx.window, ctx.size, ctx.weights = blocks, Window(x, **geometry), x.shape[2:], len(weights)
        return convolve(x, *weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        blocks = F.conv2d(gradient, ctx.blocks, padding=[side - 1 for side in ctx.blocks.shape[2:]])
        padded = F.pixel_shuffle(blocks.contiguous(), ctx.window.strides[0])
        (top, left), (height, width) = ctx.window.before, ctx.size
        margins = [-left, left + width - padded.shape[3], -top, top + height - padded.shape[2]]
        return None, None, None, F.pad(padded, margins), *[None] * ctx.weights
