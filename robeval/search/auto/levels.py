"""The search that `auto` runs at a level, for a budget or for breaking points."""

import numpy as np
import torch
from torch import Tensor

from robeval.search.auto.photo_pixels import search_photo
from robeval.search.auto.pixel_search import search_pixels
from robeval.search.auto.racing import race
from robeval.search.auto.shrinking import shrink
from robeval.search.auto.thinning import thin
from robeval.search.judged_probe import JudgedProbe
from robeval.spec.images import Shape
from robeval.spec.threats import ROUNDING_SLACK

_FEW_PIXELS = 8  # beyond these, a photo's pixels get the search for photos
_CLOSE_ENOUGH = 0.1  # of a breaking point: searches within budgets stop when they have it so closely
_FIRST_SHARE = 1 / 64  # of the largest change that there is: the first budget for an image without an example


def search_at_level(probe: JudgedProbe, level: int) -> None:
    if probe.threat.is_open:
        _search_breaking_points(probe, level)
    else:
        _search_budget(probe, level)


def _search_budget(probe: JudgedProbe, level: int) -> None:
    if not probe.threat.is_sparse:
        race(probe, level)
    elif _is_photo_with_gradients(probe) and probe.budget > _FEW_PIXELS:
        thin(probe, level, briefly=True)
        search_photo(probe, min(level, 2))
        if level > 0 and len(probe.rows):
            search_pixels(probe, level - 1)
    else:
        search_pixels(probe, level)


def _search_breaking_points(probe: JudgedProbe, level: int) -> None:
    """At higher levels, a search within budgets gives a second opinion. Below, it takes only what is unbroken."""
    rows, wants_second_opinion = probe.rows, level >= (1 if probe.threat.is_sparse else 2)
    if probe.has_gradients:
        probe.aim(rows, torch.zeros(len(rows), device=rows.device))  # so that no example retires its image
        if not probe.threat.is_sparse:
            shrink(probe, level)
        elif _is_photo_with_gradients(probe):
            thin(probe, level, briefly=True)
            search_photo(probe, level)
            wants_second_opinion = False  # it would be this very search again
        else:
            thin(probe, level)
    _bisect(probe, rows if wants_second_opinion else rows[probe.distance[rows].isinf()], max(0, level - 1))


def _is_photo_with_gradients(probe: JudgedProbe) -> bool:
    return probe.has_gradients and Shape(*probe.clean.shape[1:]).is_large


def _bisect(probe: JudgedProbe, rows: Tensor, level: int) -> None:
    """Searches within one budget after another: just under an image's example, and by halves if that gives way."""
    is_sparse, everything = probe.threat.is_sparse, np.ones((1, *probe.clean.shape[1:]))
    largest = min(probe.threat.budget, float(probe.threat.distances(everything)[0]))
    held = torch.zeros_like(probe.distance)  # the largest budget that each image has survived
    is_first = True
    while len(rows):
        distance, low = probe.distance[rows], held[rows]
        below = (1 - _CLOSE_ENOUGH / 2) * distance if is_first else (low + distance) / 2
        budgets = torch.where(distance.isinf(), (4 * low).clamp(_FIRST_SHARE * largest, largest), below)
        if is_sparse:
            budgets = budgets.floor().clamp(min=1)
        is_due = (
            (budgets > low)
            & (budgets < distance)
            & (low < (1 - _CLOSE_ENOUGH) * distance)
            & (budgets > 10 * ROUNDING_SLACK)
        )
        rows, budgets, is_first = rows[is_due], budgets[is_due], False
        # A search for pixels has one budget for all of its images.
        groups = budgets if is_sparse else torch.zeros_like(budgets)
        for group in groups.unique():
            probe.aim(rows[groups == group], budgets[groups == group])
            _search_budget(probe, level)
        held[rows] = torch.where(probe.distance[rows] > budgets + ROUNDING_SLACK, budgets, held[rows])
