"""Pixels of any colour. The corners of the colour cube are nearly always the strongest, but a model that looks for
grey smudges or for one stain gives way only inside it.

A scout, which is one pixel, samples the whole cube and then climbs. Where it beats the corners, its colour is tried on
all of the image's pixels.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.random_search import accept_best, random_search
from robeval.search.sparse import sparse_lead
from robeval.search.tracks import Tracks


class Level(NamedTuple):
    samples: int  # of the cube
    scouting: int  # steps of the scout's climb
    following: int  # steps of the whole track's climb, beside one for each of its pixels
    width: int  # tries a step


# Sized so that each adds a twentieth to a tenth to the queries of the corner search at its level.
_LEVELS = (
    Level(samples=16, scouting=1, following=4, width=8),
    Level(samples=80, scouting=2, following=8, width=16),
    Level(samples=512, scouting=6, following=16, width=24),
    Level(samples=2048, scouting=16, following=48, width=32),
)
_MOVING = 0.4  # the share of tries that move a pixel; the rest change only its colour
_SMALLEST_CHANGE = 1 / 32  # of a colour; sizes are spread evenly over the octaves from here to the whole range


def search_colours(probe: Probe, leaders: Tracks, level: int) -> None:
    """`leaders` holds each survivor's best pixels so far, with their lead as `score`."""
    plan, score = _LEVELS[level], partial(sparse_lead, probe)
    propose, draws = partial(_varied, probe), 5 + probe.clean.shape[1]
    scouts = _sampled(probe, leaders, plan.samples)
    random_search(probe, scouts, plan.scouting, propose, draws, score, plan.width)
    leaders.keep(probe.standing[leaders.rows])
    if not len(scouts):
        return

    pixels, clean = leaders.places.shape[1], probe.lead(probe.clean_logits[scouts.rows], scouts.rows)
    at_corner = score(Tracks(scouts.rows, places=scouts.places, colours=scouts.colours.round()))
    is_ahead = (scouts.score > at_corner) & (pixels * (scouts.score - clean) > leaders.score - clean)
    leaders.favourite = scouts.colours[:, 0]
    tracks = scouts if pixels == 1 else leaders
    tracks.keep(is_ahead)
    random_search(probe, tracks, plan.following + pixels, propose, draws, score, plan.width)


def _sampled(probe: Probe, leaders: Tracks, samples: int) -> Tracks:
    """The best of evenly spread colours. Half are tried where a corner did best, and half anywhere."""
    rows, (channels, area) = leaders.rows, probe.clean.flatten(2).shape[1:]
    turns = torch.arange(samples, device=rows.device)
    own_places = leaders.places[:, turns // 2 % leaders.places.shape[1]]
    places = torch.where(turns % 2 == 0, own_places, probe.integers(rows, area, samples))
    # Multiples of irrational steps fill the cube more evenly than random points do.
    steps = probe.clean.new_tensor([(5**0.5 - 1) / 2, *(2 ** (1 / (2 + channel)) for channel in range(channels - 1))])
    colours = (probe.random(rows, 1, channels) + turns[:, None] * steps).frac_()
    colours = torch.where(turns[:, None] % 3 == 0, colours[..., :1], colours)  # the greys are a mere line in the cube
    proposals = {"places": places.reshape(-1, 1), "colours": probe.on_levels(colours).reshape(-1, 1, channels)}
    scouts = Tracks(rows, **{name: values[::samples].clone() for name, values in proposals.items()})
    scouts.score = torch.full_like(leaders.score, -torch.inf)
    accept_best(scouts, proposals, lambda tries: sparse_lead(probe, tries).nan_to_num(-torch.inf))
    return scouts


def _varied(probe: Probe, tracks: Tracks, draws: Tensor, step: int) -> dict[str, Tensor]:
    """One pixel of each track changes its colour a little, or takes the scout's, and may move."""
    which, moves, where, borrows, size, direction = draws.tensor_split([1, 2, 3, 4, 5], 1)
    area, pixels = probe.clean[0, 0].numel(), tracks.places.shape[1]
    is_changed = torch.arange(pixels, device=draws.device) == (which * pixels).long().clamp_(max=pixels - 1)
    places = torch.where(is_changed & (moves < _MOVING), (where * area).long().clamp_(max=area - 1), tracks.places)
    colours = tracks.colours
    if pixels > 1:
        colours = torch.where(borrows[..., None] < 0.5, tracks.favourite[:, None], colours)
    colours = probe.on_levels(colours + ((direction - 0.5) * _SMALLEST_CHANGE**size)[:, None])
    return {"places": places, "colours": torch.where(is_changed[..., None], colours, tracks.colours)}
