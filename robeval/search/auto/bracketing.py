"""Breaking points from searches within one budget after another."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from robeval.search.judged_probe import JudgedProbe
from robeval.spec.threats import ROUNDING_SLACK

Search = Callable[[], None]  # of the images that the probe aims at

_CLOSE_ENOUGH = 0.1  # of a breaking point
_FIRST_SHARE = 1 / 64  # of the largest change that there is: the first budget for an image without an example
_GROWTH = 4  # of the budget, until there is an example


def bisect(probe: JudgedProbe, rows: Tensor, search: Search) -> None:
    """Just under an image's example, and by halves if that gives way."""
    held, is_first = torch.zeros_like(probe.distance), True  # the largest budget that each image has survived
    while True:
        distance, low = probe.distance[rows], held[rows]
        below = (1 - _CLOSE_ENOUGH / 2) * distance if is_first else (low + distance) / 2
        budgets = torch.where(distance.isinf(), _grown(probe, low), below)
        is_due = (budgets > low.clamp(min=10 * ROUNDING_SLACK)) & (low < (1 - _CLOSE_ENOUGH) * distance)
        if not is_due.any():
            return
        rows, is_first = rows[is_due], False
        _attempt(probe, rows, budgets[is_due], search, held)


def descend_ladder(probe: JudgedProbe, rows: Tensor, search: Search) -> None:
    """Down whole numbers until a search fails, since one that fails costs the most.

    A search for pixels has one budget for all of its images. The highest goes first, so those that fall join the next.
    """
    rungs = (1 + _CLOSE_ENOUGH) ** torch.arange(100, device=rows.device, dtype=torch.float64)
    rungs = torch.cat([rungs.new_zeros(1), rungs.round().unique()])
    held = torch.zeros_like(probe.distance)
    while True:
        distance, low = probe.distance[rows], held[rows]
        below = rungs[torch.searchsorted(rungs, distance) - 1]
        budgets = torch.where(distance.isinf(), _grown(probe, low).ceil(), below)
        is_due = budgets > low
        if not is_due.any():
            return
        rows, budgets = rows[is_due], budgets[is_due]
        is_next = budgets == budgets.max()
        _attempt(probe, rows[is_next], budgets[is_next], search, held)


def _grown(probe: JudgedProbe, budgets: Tensor) -> Tensor:
    everything = np.ones((1, *probe.clean.shape[1:]))
    largest = min(probe.threat.budget, float(probe.threat.distances(everything)[0]))
    return (_GROWTH * budgets).clamp(_FIRST_SHARE * largest, largest)


def _attempt(probe: JudgedProbe, rows: Tensor, budgets: Tensor, search: Search, held: Tensor) -> None:
    probe.aim(rows, budgets)
    search()
    held[rows] = torch.where(probe.distance[rows] > budgets + ROUNDING_SLACK, budgets, held[rows])
