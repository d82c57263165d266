"""`auto` on a pixel budget. Each step lifts a track's weakest pixel, and tries it in the likeliest other places."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from robeval.attacks.climbing import accept_best
from robeval.attacks.colours import search_colours
from robeval.attacks.hunches import Hunches
from robeval.attacks.painting import clean_colours, painted, painted_logits, pixel_budget
from robeval.attacks.probe import RIVALS, Probe
from robeval.attacks.rivals import far_rivals
from robeval.attacks.tracks import Tracks
from robeval.spec.images import images_at_once


class Round(NamedTuple):
    steps: int
    width: int  # tries a step
    closed: float = -math.inf  # the share of its margin that a track must have closed to enter
    most: int = RIVALS  # tracks an image
    parts: int = 20  # a step lifts one in so many of the pixels, rounded up
    kicks: int = 0  # copies of each track that enters, with some of their pixels thrown away


# The rounds of each level. Only late rounds prune by the margin: a robust model's gives way late, or not at all.
_ONE_PIXEL = (
    (Round(2, 8), Round(5, 28), Round(6, 32, 0.22), Round(8, 48, 0.42), Round(10, 64, 0.65)),
    (Round(10, 64), Round(12, 96, 0.6)),
    (Round(40, 128),),
    (Round(160, 128),),
)
_MORE_PIXELS = (
    (
        Round(4, 6, most=3, parts=4),
        Round(4, 16, 0.1, 2),
        Round(5, 32, 0.25, 1),
        Round(6, 32, 0.5, 1),
        Round(5, 20, 0.75, 1, kicks=2),
        Round(8, 40, 0.8, 1),
    ),
    (Round(4, 12, most=5, parts=4), Round(5, 32, most=2), Round(5, 32, 0.4, 1, kicks=2), Round(10, 48, 0.3, 1)),
    (Round(4, 24, parts=4), Round(8, 40, most=3), *[Round(6, 40, 0.6, 2, kicks=2)] * 3, Round(16, 64, 0.6, 1)),
    (Round(5, 32, parts=5), Round(20, 32), *[Round(12, 32, most=3, kicks=3)] * 4, Round(40, 48, most=2)),
)
_GRADIENT_TRIES = (2, 4, 16, 64)  # at each level, for each rival but the nearest
_FAR_TRACKS = 2
_THROWN = 0.5  # the share of its pixels that a kick throws
_AGEING = 0.85  # of a pixel's worth, each step, so that the strong ones are lifted too in time


def search_pixels(probe: Probe, level: int) -> None:
    leaders = _search_corners(probe, level)
    if probe.has_gradients:
        _follow_gradients(probe, probe.tracks_by_rival(RIVALS, skip=1), _GRADIENT_TRIES[level])
        if pixel_budget(probe) == 1:  # a search for several has given them tracks
            _follow_gradients(probe, far_rivals(probe, level), _GRADIENT_TRIES[level])
    leaders.keep(probe.standing[leaders.rows])
    if len(leaders):
        search_colours(probe, leaders, level)


def _search_corners(probe: Probe, level: int) -> Tracks:
    """Gives each image's best pixels."""
    hunches, rounds = Hunches(probe), (_MORE_PIXELS if pixel_budget(probe) > 1 else _ONE_PIXEL)[level]
    tracks = _empty(hunches, probe.tracks_by_rival(1))
    if pixel_budget(probe) > 1:
        # Most images that fall at all fall at once to their nearest rival.
        _run(hunches, tracks, Round(3, 3, parts=3))
        far = _likeliest_far_rivals(probe, level)
        near = probe.tracks_by_rival(RIVALS, skip=1, fill=True)  # a lone track is easily stuck
        others = _empty(hunches, near + far)
        _run(hunches, others, Round(1, 1, parts=1))
        others.keep(others.best_of_each_image(others.score, rounds[0].most))  # their maps are large to copy
        tracks += others
    leaders = _pixels_of(tracks)
    for plan in rounds:
        is_near = tracks.score >= (plan.closed - 1) * tracks.margin
        tracks.keep(is_near & tracks.best_of_each_image(tracks.score, plan.most))
        tracks += _kicked(hunches, tracks, plan.kicks)
        _run(hunches, tracks, plan)
        leaders += _pixels_of(tracks)
    return leaders[leaders.best_of_each_image(leaders.score)]


def _pixels_of(tracks: Tracks) -> Tracks:
    return Tracks(tracks.rows, places=tracks.places.clone(), colours=tracks.colours.clone(), score=tracks.score)


def _likeliest_far_rivals(probe: Probe, level: int) -> Tracks:
    far = far_rivals(probe, level)
    if probe.has_gradients:
        return far[far.best_of_each_image(_follow_gradients(probe, far, 1), _FAR_TRACKS)]
    return far[far.best_of_each_image(torch.zeros_like(far.rows), RIVALS)]  # they come nearest first


def _follow_gradients(probe: Probe, tracks: Tracks, tries: int) -> Tensor:
    """Paints the pixels that each rival's gradient likes best, then the next best. Gives each track's best lead."""
    pixels, size = pixel_budget(probe), images_at_once(probe.clean[0].numel())
    tries, leads = min(tries, probe.clean[0, 0].numel() // pixels), [probe.clean.new_empty(0)]
    for part in tracks.parts(size):
        _, gradient = probe.gradient(part, x := probe.clean[part.rows], probe.rival_lead)
        colours = (gradient > 0).float()
        places = (gradient * (colours - x)).sum(1).flatten(1).topk(tries * pixels).indices
        guesses = part.repeat(tries)[:]
        guesses.places = places.view(-1, pixels)
        guesses.colours = colours.flatten(2).mT.take_along_dim(places[..., None], 1).reshape(len(guesses), pixels, -1)
        leads.append(probe.rival_lead(painted_logits(probe, guesses), guesses).view(-1, tries).amax(1))
    return torch.cat(leads)


def _score(probe: Probe, logits: Tensor, tracks: Tracks) -> Tensor:
    """One pixel needs no plan, so one track serves every rival."""
    return probe.rival_lead(logits, tracks) if pixel_budget(probe) > 1 else probe.lead(logits, tracks.rows)


def _empty(hunches: Hunches, tracks: Tracks) -> Tracks:
    """Each pixel starts in the image's own colour, worth nothing."""
    probe = hunches.probe
    tracks.places = probe.random(tracks.rows, hunches.area).topk(pixel_budget(probe)).indices
    tracks.colours = clean_colours(probe, tracks.rows, tracks.places)
    tracks.worth = torch.zeros_like(tracks.places, dtype=torch.float32)
    tracks.score = tracks.base = _score(probe, probe.clean_logits[tracks.rows], tracks)
    tracks.margin = -tracks.score
    hunches.begin(tracks)
    return tracks


def _kicked(hunches: Hunches, tracks: Tracks, times: int) -> Tracks:
    """Moving one pixel at a time cannot leave a local optimum."""
    probe, copies = hunches.probe, tracks.repeat(times)[:]
    thrown = probe.random(copies.rows, copies.places.shape[1]) < _THROWN
    landing = probe.integers(copies.rows, hunches.area, copies.places.shape[1])
    copies.places = torch.where(thrown, landing, copies.places)
    copies.colours = torch.where(thrown[..., None], clean_colours(probe, copies.rows, landing), copies.colours)
    copies.worth = torch.where(thrown, 0, copies.worth)
    copies.score = torch.full_like(copies.score, -torch.inf)
    hunches.begin(copies)
    return copies


def _run(hunches: Hunches, tracks: Tracks, plan: Round) -> None:
    probe, pixels = hunches.probe, tracks.places.shape[1]
    lifted = -(-pixels // plan.parts)
    width = max(1, min(plan.width, hunches.area - pixels + lifted) // lifted)
    for _ in probe.steps(plan.steps, tracks):
        rest = _lift(tracks, lifted)
        if pixels > 1 or not tracks.prior.any():
            _look(hunches, tracks, rest)
        _try_places(hunches, tracks, rest, width)
        if pixels == 1:
            tracks.keep(tracks.fresh.amax((1, 2)) > 0)


def _lift(tracks: Tracks, count: int) -> Tracks:
    """Moves the weakest pixels to the front, and gives the tracks without them."""
    tracks.worth, order = (_AGEING * tracks.worth).sort(dim=1, stable=True)
    tracks.places = tracks.places.gather(1, order)
    tracks.colours = tracks.colours.take_along_dim(order[..., None], 1)
    return Tracks(tracks.rows, rivals=tracks.rivals, places=tracks.places[:, count:], colours=tracks.colours[:, count:])


def _look(hunches: Hunches, tracks: Tracks, rest: Tracks) -> None:
    probe, gradient = hunches.probe, None
    x = painted(probe, rest)
    if probe.has_gradients:
        logits, gradient = probe.gradient(rest, x, partial(_score, probe))
    else:
        logits = probe.logits(rest.rows, x)
    tracks.base = _score(probe, logits, rest)
    if gradient is not None and not tracks.prior.any():
        gains = (gradient * ((gradient > 0).float() - x)).sum(1).flatten(1)
        probe.expect(rest.rows, tracks.base + gains.topk(tracks.places.shape[1]).values.sum(1))
    hunches.renew(tracks, x, gradient)


def _try_places(hunches: Hunches, tracks: Tracks, rest: Tracks, width: int) -> None:
    probe, lifted = hunches.probe, tracks.places.shape[1] - rest.places.shape[1]
    places, shades = hunches.best(tracks, rest.places, width * lifted)

    def score(tries: Tracks) -> Tensor:
        scores = _score(probe, painted_logits(probe, tries), tries).nan_to_num(-torch.inf)
        gains = (scores.view(-1, width) - tracks.base[:, None]) / lifted
        hunches.learn(tracks, places, shades, gains.repeat_interleave(lifted, 1))
        return scores

    kept = rest.repeat(width)
    proposals = {
        "places": torch.cat([places.view(-1, lifted), kept.places], 1),
        "colours": torch.cat([hunches.palette[shades.view(-1, lifted)], kept.colours], 1),
    }
    accept_best(tracks, proposals, score)
    tracks.worth[:, :lifted] = ((tracks.score - tracks.base) / lifted).maximum(tracks.margin / 1000)[:, None]
