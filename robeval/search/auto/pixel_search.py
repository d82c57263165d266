"""`auto` on a pixel budget, by iterated local search: each step moves a track's weakest pixel to a better place."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from robeval.search.auto.candidates import Candidates
from robeval.search.auto.colours import search_colours
from robeval.search.auto.rivals import far_rivals
from robeval.search.auto.swapping import score_of, swap
from robeval.search.probe import RIVALS, Probe
from robeval.search.sparse import clean_colours, pixel_budget, sparse_logits
from robeval.search.tracks import Tracks
from robeval.spec.images import images_at_once


class Round(NamedTuple):
    steps: int
    width: int  # tries a step
    closed: float = -math.inf  # the share of its margin that a track must have closed to enter
    most: int = RIVALS  # tracks an image
    parts: int = 20  # a step lifts one in so many of the pixels, rounded up
    kicks: int = 0  # copies of each track that enters, with some of their pixels thrown away
    times: int = 1  # that the round is run


# The rounds of each level. Tuned on the benchmark's pixel cases, without the held-out models, for the fewest queries
# that leave no more survivors than Sparse-RS; then widened until that held on freshly trained two-class networks too.
# Only late rounds prune by the margin: a robust model's gives way late, or not at all.
_ONE_PIXEL = (
    (
        Round(steps=2, width=8),
        Round(steps=5, width=28),
        Round(steps=6, width=32, closed=0.22),
        Round(steps=8, width=48, closed=0.42),
        Round(steps=10, width=64, closed=0.65),
    ),
    (Round(steps=10, width=64), Round(steps=12, width=96, closed=0.6)),
    (Round(steps=40, width=128),),
    (Round(steps=160, width=128),),
)
_MORE_PIXELS = (
    (
        Round(steps=4, width=6, most=3, parts=4),
        Round(steps=4, width=16, closed=0.1, most=2),
        Round(steps=5, width=32, closed=0.25, most=1),
        Round(steps=6, width=32, closed=0.5, most=1),
        Round(steps=5, width=20, closed=0.75, most=1, kicks=2),
        Round(steps=8, width=40, closed=0.8, most=1),
    ),
    (
        Round(steps=4, width=12, most=5, parts=4),
        Round(steps=5, width=32, most=2),
        Round(steps=5, width=32, closed=0.4, most=1, kicks=2),
        Round(steps=10, width=48, closed=0.3, most=1),
    ),
    (
        Round(steps=4, width=24, parts=4),
        Round(steps=8, width=40, most=3),
        Round(steps=6, width=40, closed=0.6, most=2, kicks=2, times=3),
        Round(steps=16, width=64, closed=0.6, most=1),
    ),
    (
        Round(steps=5, width=32, parts=5),
        Round(steps=20, width=32),
        Round(steps=12, width=32, most=3, kicks=3, times=4),
        Round(steps=40, width=48, most=2),
    ),
)
_GRADIENT_TRIES = (2, 4, 16, 64)  # at each level, for each rival but the nearest
_FAR_TRACKS = 2
_THROWN = 0.5  # the share of its pixels that a kick throws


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
    candidates = Candidates(probe, has_others=pixel_budget(probe) > 1)
    rounds = (_MORE_PIXELS if candidates.has_others else _ONE_PIXEL)[level]
    tracks = _empty(candidates, probe.tracks_by_rival(1))
    if candidates.has_others:
        # Most images that fall at all fall at once to their nearest rival.
        _run(candidates, tracks, Round(steps=3, width=3, parts=3))
        far = _likeliest_far_rivals(probe, level)
        near = probe.tracks_by_rival(RIVALS, skip=1, fill=True)  # a lone track is easily stuck
        others = _empty(candidates, near + far)
        _run(candidates, others, Round(steps=1, width=1, parts=1))
        others.keep(others.best_of_each_image(others.score, rounds[0].most))  # their maps are large to copy
        tracks += others
    leaders = _pixels_of(tracks)
    for plan in (listed for listed in rounds for _ in range(listed.times)):
        is_near = tracks.score >= (plan.closed - 1) * tracks.margin
        tracks.keep(is_near & tracks.best_of_each_image(tracks.score, plan.most))
        tracks += _kicked(candidates, tracks, plan.kicks)
        _run(candidates, tracks, plan)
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
    """Sets the pixels that each rival's gradient likes best, then the next best. Gives each track's best lead."""
    pixels, size = pixel_budget(probe), images_at_once(probe.clean[0].numel())
    tries, leads = min(tries, probe.clean[0, 0].numel() // pixels), [probe.clean.new_empty(0)]
    for part in tracks.parts(size):
        _, gradient = probe.gradient(part, x := probe.clean[part.rows], probe.rival_lead)
        colours = (gradient > 0).float()
        places = (gradient * (colours - x)).sum(1).flatten(1).topk(tries * pixels).indices
        guesses = part.repeat(tries)[:]
        guesses.places = places.view(-1, pixels)
        guesses.colours = colours.flatten(2).mT.take_along_dim(places[..., None], 1).reshape(len(guesses), pixels, -1)
        leads.append(probe.rival_lead(sparse_logits(probe, guesses), guesses).view(-1, tries).amax(1))
    return torch.cat(leads)


def _empty(candidates: Candidates, tracks: Tracks) -> Tracks:
    """Each pixel starts in the image's own colour, worth nothing."""
    probe = candidates.probe
    tracks.places = probe.random(tracks.rows, candidates.area).topk(pixel_budget(probe)).indices
    tracks.colours = clean_colours(probe, tracks.rows, tracks.places)
    tracks.worth = torch.zeros_like(tracks.places, dtype=torch.float32)
    tracks.score = tracks.base = score_of(probe, probe.clean_logits[tracks.rows], tracks)
    tracks.margin = -tracks.score
    candidates.begin(tracks)
    return tracks


def _kicked(candidates: Candidates, tracks: Tracks, times: int) -> Tracks:
    """Moving one pixel at a time cannot leave a local optimum."""
    probe, copies = candidates.probe, tracks.repeat(times)[:]
    thrown = probe.random(copies.rows, copies.places.shape[1]) < _THROWN
    landing = probe.integers(copies.rows, candidates.area, copies.places.shape[1])
    copies.places = torch.where(thrown, landing, copies.places)
    copies.colours = torch.where(thrown[..., None], clean_colours(probe, copies.rows, landing), copies.colours)
    copies.worth = torch.where(thrown, 0, copies.worth)
    copies.score = torch.full_like(copies.score, -torch.inf)
    candidates.begin(copies)
    return copies


def _run(candidates: Candidates, tracks: Tracks, plan: Round) -> None:
    probe, pixels = candidates.probe, tracks.places.shape[1]
    lifted = -(-pixels // plan.parts)
    width = max(1, min(plan.width, candidates.area - pixels + lifted) // lifted)
    for _ in probe.steps(plan.steps, tracks):
        swap(candidates, tracks, lifted, width)
        if pixels == 1:
            tracks.keep(tracks.fresh.amax((1, 2)) > 0)
