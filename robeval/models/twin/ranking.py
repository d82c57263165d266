"""Operators that rank values, or that spell a rank out."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from robeval.models.twin.registry import OPERATORS, operator


def _place_of(
    extreme: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - extreme(x.flip(axis), axis, bool(keepdims))
    return extreme(x, axis, bool(keepdims))


OPERATORS.update(ArgMax=partial(_place_of, torch.argmax), ArgMin=partial(_place_of, torch.argmin))


@operator("TopK")
def top_k(x: Tensor, k: Tensor | int, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """A stable sort, because of equal values the earlier comes first."""
    values, places = x.sort(dim=axis, descending=bool(largest), stable=True)
    return values.narrow(axis, 0, int(k)), places.narrow(axis, 0, int(k))


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    places = indices.long()
    places = torch.where(places < 0, places + int(depth), places)
    is_hot = places[..., None] == torch.arange(int(depth), device=places.device)
    return torch.where(is_hot, values[1], values[0]).movedim(-1, axis)
