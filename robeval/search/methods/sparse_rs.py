"""Sparse-RS: random search over which pixels to set to which corner colour (Croce 2022)."""

from bisect import bisect_left
from functools import partial

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.random_search import random_search
from robeval.search.sparse import clean_colours, pixel_budget, sparse_lead
from robeval.search.tracks import Tracks

# The share of pixels swapped in a step is α over a divisor, which grows at these queries out of 10,000.
_STAGES = (0, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_DIVISORS = (1, 2, 4, 5, 6, 8, 10, 12, 15, 20)


def sparse_rs(probe: Probe, queries: int, alpha: float) -> None:
    pixels, rows = pixel_budget(probe), probe.rows
    channels, area = probe.clean.flatten(2).shape[1:]

    def swaps(step: int) -> int:
        return min(max(1, int(alpha / _DIVISORS[bisect_left(_STAGES, step * 10_000 // queries)] * pixels)), pixels)

    def propose(tracks: Tracks, draws: Tensor, step: int) -> dict[str, Tensor]:
        slots = draws[:, :pixels].topk(swaps(step)).indices
        new = draws[:, pixels:].unflatten(1, (-1, 1 + channels))[:, : swaps(step)]
        places, colours = (new[..., 0] * area).long().clamp_(max=area - 1), new[..., 1:].round()
        unchanged = (colours == clean_colours(probe, tracks.rows, places)).all(2, keepdim=True)
        colours = torch.where(unchanged, 1 - colours, colours)
        return {
            "places": tracks.places.scatter(1, slots, places),
            "colours": tracks.colours.scatter(1, slots[..., None].expand_as(colours), colours),
        }

    places = probe.random(rows, area).topk(pixels).indices
    tracks = Tracks(rows, places=places, colours=probe.random(rows, pixels, channels).round())
    tracks.score = sparse_lead(probe, tracks)
    random_search(probe, tracks, queries - 1, propose, pixels + swaps(0) * (1 + channels), partial(sparse_lead, probe))
