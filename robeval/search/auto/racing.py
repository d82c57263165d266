"""`auto` on L∞ and L2, by successive halving: each wrong class is a track, and only those that may still win run on."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robeval.search.auto.differences import descend_by_differences
from robeval.search.auto.rivals import far_rivals
from robeval.search.balls import Ball, Sphere, ball_of
from robeval.search.descent import descend
from robeval.search.methods.square import first_guess, search_squares
from robeval.search.probe import RIVALS, Probe
from robeval.search.tracks import Tracks, each
from robeval.spec.images import images_at_once


class Round(NamedTuple):
    steps: int
    size: float  # of the first step, in budgets
    doubt: float = math.inf  # the share of its margin that a track may lack to enter, beyond what its pace promises
    most: int = 1000  # tracks an image
    restarts: int = 0  # from random points, for each track that enters


class Level(NamedTuple):
    rounds: tuple[Round, ...]
    sure: int = (
        0  # the tracks of each image that run on even if they cannot win, so that an audit sees how far they get
    )
    square_steps: int = 0
    square_width: int = 32  # tries a step


# Tuned on the benchmark's dense cases, without the held-out models, for the fewest queries that leave no more survivors
# than AutoAttack; then checked on freshly trained networks.
_LEVELS = (
    Level(
        rounds=(
            Round(steps=4, size=1, doubt=0),
            Round(steps=6, size=2, doubt=0.06, most=2, restarts=4),
            Round(steps=10, size=2, doubt=0.03, most=3),
            Round(steps=30, size=2, doubt=0.015, most=2, restarts=3),
            Round(steps=20, size=0.3, doubt=0.003, most=4),
        ),
    ),
    Level(
        rounds=(
            Round(steps=3, size=2, restarts=2),
            Round(steps=7, size=2, doubt=0, most=6),
            Round(steps=16, size=2, doubt=0.03, most=2),
        ),
        sure=1,
        square_steps=6,
    ),
    Level(
        rounds=(
            Round(steps=4, size=2, restarts=9),
            Round(steps=12, size=2, doubt=0.1, most=20),
            Round(steps=40, size=2, doubt=0.05, most=5),
        ),
        sure=2,
        square_steps=40,
    ),
    Level(
        rounds=(Round(steps=20, size=2, restarts=3), Round(steps=80, size=2)),
        sure=1,
        square_steps=500,
        square_width=8,
    ),
)
# A pass of a photo is dear, and its tracks differ less by luck, so the first two levels keep fewer. Tuned on
# MobileNetV3 and ResNet-18, for no more survivors than the levels above leave.
_ON_LARGE = (
    Level(
        rounds=(
            Round(steps=3, size=1, doubt=0, most=3),
            Round(steps=6, size=2, doubt=0.06, most=2),
            Round(steps=16, size=2, doubt=0.03, most=1),
            Round(steps=30, size=1, doubt=0.015, most=1, restarts=1),
            Round(steps=30, size=2, doubt=0.003, most=2, restarts=2),
            Round(steps=20, size=0.3, doubt=0.003, most=4),
        ),
    ),
    Level(
        rounds=(Round(steps=3, size=2, most=6), Round(steps=7, size=2, doubt=0, most=2), Round(24, 2, 0.03, most=1)),
        sure=1,
        square_steps=4,
        square_width=8,
    ),
    *_LEVELS[2:],
)
_PACE = 2  # a track may yet gain so many times what its last round did
_JITTER = 0.12  # more doubt for an int8 model, on which every step near the boundary is another throw of the dice
_CHEAP_DOUBT = 0.05  # rounds for tracks nearer than this take exact passes, as cheap ones err by a hundredth or two
_DECAY = 0.3  # of the momentum, each step
_BLIND_LEVEL = 2  # without gradients, the squares start with this level's queries


def race(probe: Probe, level: int) -> None:
    ball, plan = ball_of(probe), (_ON_LARGE if probe.is_large else _LEVELS)[level]
    if probe.has_gradients:
        leaders = _race_gradients(ball, plan, level)
    else:
        leaders, plan = descend_by_differences(ball, 2 + 2 * level), _LEVELS[min(_BLIND_LEVEL + level, 3)]
    if level == 0:
        _try_darkest_and_brightest(ball)
    if plan.square_steps and len(leaders):
        _search_squares(ball, leaders, plan)


def _race_gradients(ball: Ball, plan: Level, level: int) -> Tracks:
    """Gives each survivor's best track, at the levels that are `sure` of one."""
    probe = ball.probe
    # Most images that fall at all fall at once to their nearest rival.
    nearest = _open(ball, probe.tracks_by_rival(1), 2)
    tracks = nearest + _open(ball, probe.tracks_by_rival(RIVALS, skip=1), 1)
    for far in far_rivals(probe, level).parts(max(len(tracks), images_at_once(ball.clean[0].numel()))):
        tracks += _open(ball, far, 1)
        tracks.keep(tracks.best_of_each_image(2 * tracks.lead - tracks.before, RIVALS))
    for following in plan.rounds:
        doubt = following.doubt + _JITTER * probe.is_rough
        promise = tracks.lead + _PACE * (tracks.lead - tracks.before) + doubt * tracks.margin
        entering = ~(promise < -probe.slack) | tracks.best_of_each_image(tracks.lead, plan.sure)
        tracks.keep(entering & tracks.best_of_each_image(tracks.lead, following.most))
        tracks += _restarted(ball, tracks, following.restarts)
        _descend(ball, tracks, following, cheap=following.doubt >= _CHEAP_DOUBT or following is plan.rounds[0])
    return tracks[tracks.best_of_each_image(probe.lead(tracks.logits, tracks.rows))]


def _open(ball: Ball, tracks: Tracks, steps: int) -> Tracks:
    tracks.x, tracks.logits = ball.clean[tracks.rows], ball.probe.clean_logits[tracks.rows]
    tracks.momentum = torch.zeros_like(tracks.x)
    tracks.lead = ball.probe.rival_lead(tracks.logits, tracks)
    tracks.margin = -tracks.lead
    _descend(ball, tracks, Round(steps, size=2), cheap=True)
    return tracks


def _restarted(ball: Ball, tracks: Tracks, times: int) -> Tracks:
    """A network has many local optima, which on ordinary models differ by several hundredths of the margin."""
    fresh = tracks.repeat(times)[:]
    fresh.x, fresh.momentum = ball.random_point(fresh.rows), torch.zeros_like(fresh.x)
    fresh.lead = -fresh.margin
    return fresh


def _descend(ball: Ball, tracks: Tracks, plan: Round, cheap: bool) -> None:
    """With momentum, and steps that shrink along a cosine."""
    probe, tracks.before = ball.probe, tracks.lead

    def move(t: Tracks, gradient: Tensor, step: int) -> Tensor:
        t.lead = torch.fmax(t.lead, probe.rival_lead(t.logits, t))
        gradient = ball.usable(gradient, t.x) if isinstance(ball, Sphere) else gradient
        length = torch.linalg.vector_norm(gradient.flatten(1), dim=1).clamp_(min=1e-30)
        t.momentum.mul_(_DECAY).addcdiv_(gradient, each(length, gradient))
        return ball.step(t.rows, t.x, t.momentum, plan.size * (1 + math.cos(math.pi * step / plan.steps)) / 2)

    descend(ball, tracks, probe.rival_lead, plan.steps, move, cheap)
    tracks.lead = torch.fmax(tracks.lead, probe.rival_lead(tracks.logits, tracks))


def _try_darkest_and_brightest(ball: Ball) -> None:
    """A logarithm, a root or a division in the model fails at the end of its range, and no gradient leads there."""
    for sign in (-1, 1):
        if len(rows := ball.probe.rows):
            ball.probe.logits(rows, ball.project(rows, ball.clean[rows] + ball.radius(rows, sign)))


def _search_squares(ball: Ball, leaders: Tracks, plan: Level) -> None:
    """From the best point so far, or from the Square attack's own start where gradients have led nowhere better."""
    probe, rows = ball.probe, leaders.rows
    guess = first_guess(ball, rows)
    better = probe.lead(probe.logits(rows, guess), rows) > probe.lead(leaders.logits, rows)
    tracks = Tracks(rows, x=torch.where(each(better, guess), guess, leaders.x))
    search_squares(ball, tracks, np.geomspace(0.1, 0.002, plan.square_steps).tolist(), plan.square_width)
