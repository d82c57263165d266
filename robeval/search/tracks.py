"""The state of a search."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor


class Tracks:
    """Tensors with one entry a track. `rows` names each track's image, and an image may have several tracks."""

    rows: Tensor

    def __init__(self, rows: Tensor, **state: Tensor) -> None:
        vars(self).update(state, rows=rows)

    def __getattr__(self, name: str) -> Tensor:
        raise AttributeError(name)  # declared so that type checkers know every field for a tensor

    def __setattr__(self, name: str, value: Tensor) -> None:
        vars(self)[name] = value

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> "Tracks":
        return Tracks(**{name: values[index] for name, values in vars(self).items()})

    def __add__(self, other: "Tracks") -> "Tracks":
        if not len(other):
            return self
        return Tracks(**{name: torch.cat([values, getattr(other, name)]) for name, values in vars(self).items()})

    def parts(self, size: int) -> Iterator["Tracks"]:
        return (self[start : start + size] for start in range(0, len(self), size))

    def keep(self, mask: Tensor) -> None:
        if not mask.all():
            kept = mask.nonzero()[:, 0]
            vars(self).update({name: values.index_select(0, kept) for name, values in vars(self).items()})

    def repeat(self, times: int) -> "Tracks":
        if times == 1:
            return self
        return Tracks(**{name: values.repeat_interleave(times, 0) for name, values in vars(self).items()})

    def best_of_each_image(self, score: Tensor, count: int = 1) -> Tensor:
        """A mask of the `count` highest-scoring tracks of every image."""
        by_score = score.argsort(descending=True, stable=True)
        rows, by_row = self.rows[by_score].sort(stable=True)
        rank = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        return torch.zeros_like(rows, dtype=torch.bool).index_put_((by_score[by_row],), rank < count)


def each(values: Tensor, like: Tensor) -> Tensor:
    """One value a track, shaped to broadcast over `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))
