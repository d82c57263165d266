"""The Jacobian saliency map attack, with pairs drawn from a shortlist (Papernot 2016, algorithm 3)."""

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.sparse import pixel_budget
from robeval.search.tracks import Tracks


def jsma(probe: Probe, shortlist: int) -> None:
    tracks = probe.tracks_by_rival(1)
    tracks.x = probe.clean[tracks.rows]
    tracks.used = torch.zeros_like(tracks.x[:, 0].flatten(1), dtype=torch.bool)
    for step in probe.steps(pixel_budget(probe), tracks):
        if step % 2 == 0:
            tracks.pair, tracks.colours = _salient_pair(probe, tracks, shortlist)
        # The pair goes in one pixel at a time, so that odd budgets are answered too.
        every, place = torch.arange(len(tracks)), tracks.pair[:, step % 2]
        tracks.x.flatten(2)[every, :, place] = tracks.colours[every, :, place]
        tracks.used[every, place] = True
        probe.logits(tracks.rows, tracks.x)


def _rival(logits: Tensor, tracks: Tracks) -> Tensor:
    return logits.gather(1, tracks.rivals[:, None])[:, 0]


def _salient_pair(probe: Probe, tracks: Tracks, shortlist: int) -> tuple[Tensor, Tensor]:
    _, towards = probe.gradient(tracks, tracks.x, _rival)
    _, others = probe.gradient(tracks, tracks.x, lambda logits, tracks: logits.sum(1) - _rival(logits, tracks))
    colours = (towards > others).float()
    alpha, beta = ((gradient * (colours - tracks.x)).sum(1).flatten(1) for gradient in (towards, others))
    gains, places = (alpha - beta).masked_fill(tracks.used, -torch.inf).topk(min(shortlist, alpha.shape[1]))

    def pair_sums(values: Tensor) -> Tensor:
        return values[:, :, None] + values[:, None]

    alpha, beta = pair_sums(alpha.gather(1, places)), pair_sums(beta.gather(1, places))
    valid = (alpha > 0) & (beta < 0) & pair_sums(gains).isfinite()
    saliency, best = (-alpha * beta * valid).triu(1).flatten(1).max(1)
    best = torch.where(saliency > 0, best, 1)  # where no pair meets the paper's conditions, the two best single pixels
    pair = torch.stack([best // places.shape[1], best % places.shape[1]], 1)
    return places.gather(1, pair), colours.flatten(2)
