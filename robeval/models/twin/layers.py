"""Convolution, pooling and normalisation."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.models.twin.registry import OPERATORS, operator, require


class Window:
    """A sliding window's geometry, with the padding spelt out for one input size."""

    def __init__(
        self,
        x: Tensor,
        kernel_shape: list[int],
        strides: list[int] | None = None,
        dilations: list[int] | None = None,
        pads: list[int] | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> None:
        self.rank = rank = len(kernel_shape)
        self.kernel, self.strides, self.dilations = kernel_shape, strides or [1] * rank, dilations or [1] * rank
        self.before, self.after = (pads[:rank], pads[rank:]) if pads else ([0] * rank, [0] * rank)
        self.overhang = [0] * rank  # how far ceil mode's last window reaches past the padding
        for axis, (side, stride) in enumerate(zip(x.shape[2:], self.strides, strict=True)):
            span = (self.kernel[axis] - 1) * self.dilations[axis] + 1
            if auto_pad.startswith("SAME"):
                total = max(0, (math.ceil(side / stride) - 1) * stride + span - side)
                self.before[axis] = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
                self.after[axis] = total - self.before[axis]
            padded = self.before[axis] + side + self.after[axis]
            last_start = math.ceil((padded - span) / stride) * stride
            if ceil_mode and last_start < self.before[axis] + side:
                self.overhang[axis] = last_start + span - padded

    @property
    def is_symmetric(self) -> bool:
        return self.before == self.after and not any(self.overhang)

    def pad(self, x: Tensor, value: float, overhang_value: float | None = None) -> Tensor:
        if overhang_value is not None:
            x = F.pad(x, torch_pads(self.before, self.after), value=value)
            return F.pad(x, torch_pads([0] * self.rank, self.overhang), value=overhang_value)
        after = [pad + more for pad, more in zip(self.after, self.overhang, strict=True)]
        return F.pad(x, torch_pads(self.before, after), value=value) if any(self.before + after) else x


def torch_pads(before: list[int], after: list[int]) -> list[int]:
    return [pad for pair in zip(reversed(before), reversed(after), strict=True) for pad in pair]


@operator("Conv")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None = None, group: int = 1, **geometry: Any) -> Tensor:
    window = Window(x, **{"kernel_shape": list(weight.shape[2:]), **geometry})
    if x.shape[1:] == weight.shape[1:] and not any(window.before + window.after):  # a dense layer in disguise
        dense = F.linear(x.movedim(1, -1).flatten(1), weight.movedim(1, -1).flatten(1), bias)
        return dense.reshape(*dense.shape, *[1] * window.rank)
    x, padding = (x, window.before) if window.is_symmetric else (window.pad(x, 0), [0] * window.rank)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[window.rank - 1]
    return convolve(x, weight, bias, window.strides, padding, window.dilations, group)


@operator("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    group: int = 1,
    output_padding: list[int] | None = None,
    **geometry: Any,
) -> Tensor:
    require(geometry.get("auto_pad", "NOTSET") == "NOTSET" and "output_shape" not in geometry, "implied padding")
    window = Window(x, **{"kernel_shape": list(weight.shape[2:]), **geometry})
    require(window.is_symmetric, "uneven padding")
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[window.rank - 1]
    return convolve(x, weight, bias, window.strides, window.before, output_padding or 0, group, window.dilations)


@operator("MaxPool")
def max_pool(x: Tensor, *, outputs: int, storage_order: int = 0, **geometry: Any) -> Tensor:
    require(outputs == 1, "the indices of the maxima")
    window = Window(x, **geometry)
    pads_are_small = all(2 * pad <= size for pad, size in zip(window.before, window.kernel, strict=True))
    native = window.is_symmetric and pads_are_small
    x, padding = (x, window.before) if native else (window.pad(x, -math.inf), [0] * window.rank)
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[window.rank - 1]
    return pool(x, window.kernel, window.strides, padding, window.dilations)


@operator("AveragePool")
def average_pool(x: Tensor, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    window = Window(x, **geometry)
    require(set(window.dilations) == {1}, "dilation")
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[window.rank - 1]
    mean = pool(window.pad(x, 0), window.kernel, window.strides)
    if not any(window.overhang + ([] if count_include_pad else window.before + window.after)):
        return mean
    counted = window.pad(x.new_ones(1, 1, *x.shape[2:]), count_include_pad, overhang_value=0)
    return mean / pool(counted, window.kernel, window.strides)


OPERATORS.update(
    GlobalAveragePool=lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    GlobalLpPool=lambda x, p=2: torch.linalg.vector_norm(x, p, list(range(2, x.ndim)), keepdim=True),
    GlobalMaxPool=lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
)


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (x.ndim - 2))


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    require(spatial and not training_mode, "training mode")
    gain = scale * torch.rsqrt(variance + epsilon)
    return torch.addcmul(per_channel(bias - mean * gain, x), x, per_channel(gain, x))


@operator("LayerNormalization")
def layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return F.rms_norm(x, x.shape[axis:], scale, epsilon)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x.contiguous(), x.shape[1], scale, bias, epsilon)


@operator("GroupNormalization")
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x.contiguous(), num_groups, scale, bias, epsilon)


@operator("LpNormalization")
def lp_norm(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    return F.normalize(x, p, axis)


@operator("LRN")
def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    require(size % 2, "an even size")
    return F.local_response_norm(x.contiguous(), size, alpha, beta, bias)


@operator("ImageScaler")
def image_scaler(x: Tensor, scale: float = 1, bias: list[float] | None = None) -> Tensor:
    return x * scale + per_channel(x.new_tensor(bias or [0]), x)


@operator("Dropout")
def dropout(x: Tensor, ratio: Any = None, training_mode: Any = False, seed: int = 0) -> Tensor:
    require(not training_mode, "training mode")
    return x
