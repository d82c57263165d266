"""The step of a local search for pixels: lift a track's weakest pixels, and try them in better places."""

from functools import partial

import torch
from torch import Tensor

from robeval.search.auto.candidates import Candidates
from robeval.search.probe import Probe
from robeval.search.random_search import accept_best
from robeval.search.sparse import perturbed, pixel_budget, sparse_logits
from robeval.search.tracks import Tracks

_AGEING = 0.85  # of a pixel's worth, each step, so that the strong ones are lifted too in time


def swap(candidates: Candidates, tracks: Tracks, lifted: int, width: int) -> None:
    rest = _lift(tracks, lifted)
    if candidates.has_others or not tracks.prior.any():
        _look(candidates, tracks, rest)
    _try_places(candidates, tracks, rest, width)


def score_of(probe: Probe, logits: Tensor, tracks: Tracks) -> Tensor:
    """One pixel needs no plan, so one track serves every rival."""
    return probe.rival_lead(logits, tracks) if pixel_budget(probe) > 1 else probe.lead(logits, tracks.rows)


def _lift(tracks: Tracks, count: int) -> Tracks:
    """Moves the weakest pixels to the front, and gives the tracks without them."""
    tracks.worth, order = (_AGEING * tracks.worth).sort(dim=1, stable=True)
    tracks.places = tracks.places.gather(1, order)
    tracks.colours = tracks.colours.take_along_dim(order[..., None], 1)
    return Tracks(tracks.rows, rivals=tracks.rivals, places=tracks.places[:, count:], colours=tracks.colours[:, count:])


def _look(candidates: Candidates, tracks: Tracks, rest: Tracks) -> None:
    probe, gradient = candidates.probe, None
    x = perturbed(probe, rest)
    if probe.has_gradients:
        logits, gradient = probe.gradient(rest, x, partial(score_of, probe))
    else:
        logits = probe.logits(rest.rows, x)
    tracks.base = score_of(probe, logits, rest)
    if gradient is not None and not tracks.prior.any():
        gains = (gradient * ((gradient > 0).float() - x)).sum(1).flatten(1)
        probe.expect(rest.rows, tracks.base + gains.topk(tracks.places.shape[1]).values.sum(1))
    candidates.renew(tracks, x, gradient)


def _try_places(candidates: Candidates, tracks: Tracks, rest: Tracks, width: int) -> None:
    probe, lifted = candidates.probe, tracks.places.shape[1] - rest.places.shape[1]
    places, shades = candidates.best(tracks, rest.places, width * lifted)

    def score(tries: Tracks) -> Tensor:
        scores = score_of(probe, sparse_logits(probe, tries), tries).nan_to_num(-torch.inf)
        gains = (scores.view(-1, width) - tracks.base[:, None]) / lifted
        candidates.learn(tracks, places, shades, gains.repeat_interleave(lifted, 1))
        return scores

    kept = rest.repeat(width)
    proposals = {
        "places": torch.cat([places.view(-1, lifted), kept.places], 1),
        "colours": torch.cat([candidates.palette[shades.view(-1, lifted)], kept.colours], 1),
    }
    accept_best(tracks, proposals, score)
    tracks.worth[:, :lifted] = ((tracks.score - tracks.base) / lifted).maximum(tracks.margin / 1000)[:, None]
