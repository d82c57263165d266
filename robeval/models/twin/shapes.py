"""Operators that move, pick, create or convert values."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.models.twin.layers import torch_pads
from robeval.models.twin.registry import DTYPES, OPERATORS, Ints, ints, operator, require, straight_through

OPERATORS.update(
    CastLike=lambda x, like, saturate=1: x.to(like.dtype),
    Concat=lambda *xs, axis: torch.cat(xs, axis),
    ConstantOfShape=lambda shape, value=None: (
        (torch.zeros(1) if value is None else value).reshape(()).expand(ints(shape))
    ),
    Expand=lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, ints(shape))),
    Flatten=lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    GatherElements=lambda x, indices, axis=0: x.gather(axis, indices.to(x.device).long() % x.shape[axis]),
    Identity=lambda x: x,
    NonZero=lambda x: torch.atleast_1d(x).nonzero().T[: x.ndim],
    Range=lambda start, limit, delta: torch.arange(start.item(), limit.item(), delta.item(), dtype=start.dtype),
    Shape=lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.int64),
    Size=lambda x: torch.tensor(x.numel()),
    Squeeze=lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(ints(axes)),
    Tile=lambda x, repeats: x.repeat(ints(repeats)),
    Trilu=lambda x, k=None, upper=1: (torch.triu if upper else torch.tril)(x, 0 if k is None else int(k)),
    Transpose=lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
)


@operator("Constant")
def constant(**value: Any) -> Tensor:
    return torch.as_tensor(*value.values())


@operator("Cast")
def cast(x: Tensor, to: int, saturate: int = 1) -> Tensor:
    require(to in DTYPES, "numbers of this type")
    dtype = DTYPES[to]
    if x.requires_grad and not dtype.is_floating_point and dtype != torch.bool:
        return straight_through(x, torch.trunc)  # whole numbers held as floats keep their gradient
    return x.to(dtype)


@operator("Reshape")
def reshape(x: Tensor, shape: Ints, allowzero: int = 0) -> Tensor:
    return x.reshape([x.shape[axis] if side == 0 and not allowzero else side for axis, side in enumerate(ints(shape))])


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    rank = x.ndim + len(ints(axes))
    for axis in sorted(axis % rank for axis in ints(axes)):
        x = x.unsqueeze(axis)
    return x


@operator("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    if indices.ndim == 0:
        return x.select(axis, int(indices))
    places = indices.to(x.device).flatten().long() % x.shape[axis]
    picked = x.index_select(axis, places)
    if indices.requires_grad and x.ndim == 1 and len(x) > 1:  # a look-up table, whose slope stands in for a gradient
        slopes = (x.roll(-1) - x.roll(1)) / 2
        slopes[0], slopes[-1] = x[1] - x[0], x[-1] - x[-2]
        picked = picked + slopes.index_select(0, places) * (indices - indices.detach()).flatten()
    return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    require(not batch_dims, "batch dimensions")
    return x[indices.unbind(-1)]


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    require(reduction == "none", "a reduction")
    return x.index_put(indices.unbind(-1), updates)


@operator("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    require(reduction == "none", "a reduction")
    return x.scatter(axis, indices.to(x.device).long() % x.shape[axis], updates)


@operator("Slice")
def slice_(x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    count = len(ints(starts))
    for start, end, axis, step in zip(
        ints(starts), ints(ends), ints(axes) or range(count), ints(steps) or [1] * count, strict=True
    ):
        if step > 0:
            inside = slice(start, end, min(step, 2**31)).indices(x.shape[axis])  # torch warns of ONNX's far ends
            x = x[(slice(None),) * (axis % x.ndim) + (slice(*inside),)]
        else:
            x = x.index_select(axis, torch.tensor(range(x.shape[axis])[start:end:step], device=x.device).long())
    return x


@operator("Split")
def split(x: Tensor, split: Ints | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> Any:
    return x.split(ints(split) or math.ceil(x.shape[axis] / outputs), axis)


@operator("Pad")
def pad(
    x: Tensor, pads: Ints, value: Tensor | float | None = None, axes: Ints | None = None, mode: str = "constant"
) -> Tensor:
    over = ints(axes) or range(x.ndim)
    before, after, amounts = [0] * x.ndim, [0] * x.ndim, ints(pads)
    for place, axis in enumerate(over):
        before[axis], after[axis] = amounts[place], amounts[place + len(over)]
    if not any(before + after):
        return x
    if mode == "constant":
        # Padding comes before cropping, which may cut into it.
        added, cut = ([limit(amount, 0) for amount in torch_pads(before, after)] for limit in (max, min))
        padded = F.pad(x, added, value=0 if value is None else float(value))
        return F.pad(padded, cut) if any(cut) else padded
    for axis, side in enumerate(x.shape):
        if before[axis] or after[axis]:
            places = torch.arange(side, dtype=torch.float32, device=x.device)[None]
            spelling = {"reflect": "reflect", "edge": "replicate", "wrap": "circular"}[mode]
            x = x.index_select(axis, F.pad(places, [before[axis], after[axis]], spelling)[0].long())
    return x


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    blocks = x.unflatten(3, (-1, blocksize)).unflatten(2, (-1, blocksize))
    return blocks.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


@operator("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    opset: int,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: int = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    if opset < 11:
        scales, coordinate_transformation_mode, nearest_mode = roi, "asymmetric", "floor"
    require(mode != "cubic" and not antialias and keep_aspect_ratio_policy == "stretch", "this kind of resizing")
    wanted = ints(sizes)
    zooms = [new / old for new, old in zip(wanted, x.shape, strict=True)] if wanted else ints(scales)
    for axis, (old, zoom) in enumerate(zip(x.shape, zooms, strict=True)):
        new = wanted[axis] if wanted else int(old * zoom)
        if zoom == 1:
            continue
        places = torch.arange(new, dtype=torch.float64)
        sources = {
            "half_pixel": (places + 0.5) / zoom - 0.5,
            "pytorch_half_pixel": ((places + 0.5) / zoom - 0.5) * (new > 1),
            "asymmetric": places / zoom,
            "align_corners": places * (old - 1) / max(new - 1, 1),
        }
        require(coordinate_transformation_mode in sources, coordinate_transformation_mode)
        source = sources[coordinate_transformation_mode].clamp(0, old - 1)
        low, high = (x.index_select(axis, ends.long().to(x.device)) for ends in (source.floor(), source.ceil()))
        share = source.frac()
        if mode == "nearest":
            up = {"floor": share > 1, "ceil": share > 0, "round_prefer_floor": share > 0.5}
            share = up.get(nearest_mode, share >= 0.5)
        x = torch.lerp(low, high, share.to(x).reshape(-1, *[1] * (x.ndim - axis - 1)))
    return x


@operator("Upsample")
def upsample(x: Tensor, scales: Any, mode: str = "nearest") -> Tensor:
    return resize(x, torch.as_tensor(scales), opset=10, mode=mode)
