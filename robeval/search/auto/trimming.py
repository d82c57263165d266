"""Takes pixels away from examples, and moves the rest until they fool the model again.

Tracks differ in their number of pixels. Their spare slots all hold one unchanged pixel, whose worth is infinite, so
that it is never lifted. The last slot is always spare.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from robeval.search.auto.candidates import Candidates
from robeval.search.auto.swapping import swap
from robeval.search.judged_probe import JudgedProbe
from robeval.search.sparse import clean_colours, sparse_lead
from robeval.search.tracks import Tracks


class Level(NamedTuple):
    steps: int
    width: int  # tries a step
    patience: int  # steps without a success


# Tuned on the sample and the small models of the benchmark's breaking points, with the rounds of the thinning.
_LEVELS = (Level(steps=30, width=16, patience=8), Level(steps=120, width=48, patience=16), Level(300, 48, 30))
_ON_LARGE = (Level(steps=40, width=4, patience=12), Level(steps=80, width=8, patience=16))  # tuned on DeiT and steel
_MOST_PIXELS = 400  # since each costs a pass to weigh
_ONE_IN = 30  # a larger example loses one more pixel at a time for every so many


def trim(probe: JudgedProbe, rows: Tensor, level: int) -> None:
    plan, area = (_ON_LARGE if probe.is_large else _LEVELS)[level], probe.clean[0, 0].numel()
    rows = rows[(probe.distance[rows] > 1) & (probe.distance[rows] <= min(_MOST_PIXELS, area // 2))]
    if not len(rows):
        return
    probe.aim(rows, probe.radius[rows].clamp(min=1))
    candidates, tracks = Candidates(probe, has_others=True), _from_examples(probe, rows)
    candidates.begin(tracks)
    for _ in probe.steps(plan.steps, tracks):
        _drop_weakest(tracks, tracks.score > 0)
        swap(candidates, tracks, 1, min(plan.width, area // 2))
        tracks.idle = torch.where(tracks.score > 0, 0, tracks.idle + 1)
        is_spent = (tracks.score > 0) & (tracks.worth.isfinite().sum(1) == 1)  # where the judge disagrees
        tracks.keep((tracks.idle < plan.patience) & ~is_spent)


def _from_examples(probe: JudgedProbe, rows: Tensor) -> Tracks:
    """A pixel's worth is the lead that is lost without it."""
    logits = probe.peek(rows, x := probe.examples(rows))
    is_changed = (x != probe.clean[rows]).any(1).flatten(1)
    slots = int(probe.distance[rows].max()) + 1
    is_used, places = (values[:, :slots] for values in is_changed.sort(descending=True, stable=True))
    spare = (probe.random(rows, is_changed.shape[1]) + is_changed).argmin(1, keepdim=True)
    tracks = Tracks(rows, places=places.where(is_used, spare))
    tracks.rivals = probe.task.rivals(logits, probe.labels[rows], 1)[:, 0]
    tracks.colours = x.flatten(2).mT.take_along_dim(tracks.places[..., None], 1)

    track, slot = is_used.nonzero(as_tuple=True)
    without = tracks[track]
    without.colours[torch.arange(len(slot)), slot] = clean_colours(probe, rows, tracks.places)[track, slot]
    lost = probe.lead(logits, rows)[track] - sparse_lead(probe, without)
    tracks.worth = torch.full_like(places, torch.inf, dtype=torch.float32).index_put_((track, slot), lost.nan_to_num())

    tracks.margin = -probe.lead(probe.clean_logits[rows], rows)
    tracks.score, tracks.idle = torch.ones_like(tracks.margin), torch.zeros_like(rows)
    return tracks


def _drop_weakest(tracks: Tracks, among: Tensor) -> None:
    counts = 1 + tracks.worth.isfinite().sum(1, keepdim=True) // _ONE_IN
    is_dropped = among[:, None] & (tracks.worth.argsort(stable=True).argsort() < counts)
    tracks.places = tracks.places[:, -1:].where(is_dropped, tracks.places)
    tracks.colours = tracks.colours[:, -1:].where(is_dropped[..., None], tracks.colours)
    tracks.worth = tracks.worth.masked_fill(is_dropped, torch.inf)
    tracks.score = tracks.score.masked_fill(among, -torch.inf)
