"""Breaking points on L∞ and L2, by a race on the radius.

A track is an image and a rival, with a change and its length. Each step turns the change along the gradient's momentum,
and scales it to where the lead, taken as linear along it, would reach the boundary. The tracks with the least such
radius run on.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from robeval.search.auto.rivals import rivals_for_breaking_points
from robeval.search.balls import Ball, Sphere, ball_of
from robeval.search.judged_probe import JudgedProbe
from robeval.search.tracks import Tracks, each
from robeval.spec.images import images_at_once


class Round(NamedTuple):
    most: int  # tracks an image
    steps: int


# For levels 0 to 2. Tuned on the five small models and the ResNet-18 of the benchmark's breaking points, for the fewest
# steps that leave the distances no larger than the peers'. Only the last round's steps shrink.
_LEVELS = (
    (Round(most=4, steps=2), Round(most=2, steps=4), Round(most=1, steps=20)),
    (Round(most=6, steps=3), Round(most=2, steps=6), Round(most=1, steps=30)),
    (Round(most=9, steps=10), Round(most=3, steps=100)),
)
# A pass of a photo is dear, so it gets fewer tracks. Tuned on ResNet-18, MobileNetV3 and the network for steel.
_ON_LARGE = (
    (Round(most=3, steps=2), Round(most=1, steps=20)),
    (Round(most=3, steps=4), Round(most=2, steps=6), Round(most=1, steps=40)),
    _LEVELS[2],
)
_DECAY = 0.3  # of the momentum, each step
_LAST_STEP = 0.02  # in radii; the first is a whole one
_MOST_GROWTH = 0.4  # of the radius in one step, since a flat lead would send it anywhere
_EXACT_STEPS = 3  # at the end, which take no cheap pass
_NEWTON_STEPS, _SECANT_STEPS, _WIDENINGS = 12, 3, 12
_PAST = 1.0005  # an example on the very boundary would depend on the order of a runtime's sums


def shrink(probe: JudgedProbe, level: int) -> None:
    ball, rounds = ball_of(probe), (_ON_LARGE if probe.is_large else _LEVELS)[level]
    candidates = rivals_for_breaking_points(probe, level)
    tracks = None
    for part in candidates.parts(max(len(probe.rows), images_at_once(ball.clean[0].numel()))):
        tracks = _opened(probe, ball, part) if tracks is None else tracks + _opened(probe, ball, part)
        tracks.keep(tracks.best_of_each_image(-tracks.radius, rounds[0].most))
    assert tracks is not None
    for plan in rounds:
        tracks.keep(tracks.best_of_each_image(-tracks.estimate, plan.most))
        _race(probe, ball, tracks, plan.steps, is_last=plan is rounds[-1])
    _cross(probe, tracks[tracks.best_of_each_image(-tracks.estimate)])


def _opened(probe: JudgedProbe, ball: Ball, tracks: Tracks) -> Tracks:
    """Each starts where the tangent plane at the clean image meets the boundary."""
    clean = probe.clean[tracks.rows]
    _, gradient = probe.explore(tracks, clean, probe.rival_lead, cheap=True)
    tracks.momentum = _unit(gradient := ball.usable(gradient, clean))
    tracks.change = _to_tangent_plane(clean, gradient, ball.direction(gradient), _margin(probe, tracks))
    farthest = float(ball.length(torch.ones_like(clean[:1])))
    tracks.radius = ball.length(tracks.change).clamp_(min=1e-7 * farthest)
    tracks.radius.masked_fill_(_dot(gradient, tracks.change) <= 0, farthest)
    tracks.best, tracks.best_radius = tracks.change.clone(), tracks.radius
    tracks.estimate = torch.full_like(tracks.radius, torch.inf)
    return tracks


def _to_tangent_plane(clean: Tensor, gradient: Tensor, direction: Tensor, margin: Tensor) -> Tensor:
    """The least change within [0, 1] that a linear model needs, by Newton's method: clipped values gain no more."""
    multiple = margin / _dot(gradient, direction).clamp_(min=1e-20)
    for _ in range(_NEWTON_STEPS):
        moved = clean.addcmul(direction, each(multiple, clean))
        clipped = moved.clamp(0, 1)
        change = clipped - clean
        lacking = margin - _dot(gradient, change)
        slope = _dot(gradient, direction * (moved == clipped))
        is_short = (lacking > 1e-3 * margin) & (slope > 0)
        if not is_short.any():
            break
        multiple += (lacking / slope).where(is_short, 0)
    return change


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return torch.linalg.vecdot(first.flatten(1), second.flatten(1))


def _race(probe: JudgedProbe, ball: Ball, tracks: Tracks, steps: int, is_last: bool) -> None:
    clean = probe.clean[tracks.rows]
    for step in range(steps):
        is_exact = is_last and step >= steps - _EXACT_STEPS
        if is_exact and step == steps - _EXACT_STEPS and probe.model.cheap_twin:
            tracks.estimate *= 1.05  # the best so far has had the luck of the cheap passes' errors
        logits, gradient = probe.explore(tracks, x := clean + tracks.change, probe.rival_lead, cheap=not is_exact)
        scale = _scale_to_boundary(probe, tracks, logits)
        _keep_best(tracks, scale)

        share = _LAST_STEP + (1 - _LAST_STEP) * (1 + math.cos(math.pi * step / steps)) / 2 if is_last else 1
        tracks.momentum.mul_(_DECAY).add_(_unit(ball.usable(gradient, x) if isinstance(ball, Sphere) else gradient))
        turned = _inside(clean, tracks.change.addcmul_(ball.direction(tracks.momentum), each(share * tracks.radius, x)))
        scale = scale.clamp(1 / (1 + _MOST_GROWTH * share), 1 + _MOST_GROWTH * share)
        tracks.change = _inside(clean, ball.fitted(turned, tracks.radius).mul_(each(scale, x)))
        tracks.radius = (tracks.radius * scale).clamp_(max=probe.threat.budget)
        if is_last:  # another class may have come nearer on the way
            tracks.rivals = probe.task.rivals(logits, probe.labels[tracks.rows], 1)[:, 0]


def _margin(probe: JudgedProbe, tracks: Tracks) -> Tensor:
    return probe.rival_lead(probe.clean_logits[tracks.rows], tracks).neg_().clamp_(min=1e-12)


def _scale_to_boundary(probe: JudgedProbe, tracks: Tracks, logits: Tensor) -> Tensor:
    """By the secant from the clean image. Scores that are not numbers count as past the boundary."""
    margin = _margin(probe, tracks)
    return (margin / (probe.rival_lead(logits, tracks) + margin).maximum(1e-3 * margin)).nan_to_num(0.9, 0.9)


def _keep_best(tracks: Tracks, scale: Tensor) -> None:
    """A secant promises too much on both sides, so a point near the boundary is preferred to one far from it."""
    estimate = tracks.radius * scale ** torch.where(scale < 1, 0.5, 1.25)
    is_better = estimate < tracks.estimate
    tracks.best[is_better] = tracks.change[is_better]
    tracks.best_radius = tracks.radius.where(is_better, tracks.best_radius)
    tracks.estimate = estimate.where(is_better, tracks.estimate)


def _cross(probe: JudgedProbe, tracks: Tracks) -> None:
    """Finds the boundary along each best change, and then goes just as far past it as the judge needs."""

    def scaled(some: Tracks, scale: Tensor) -> Tensor:
        return probe.clean[some.rows].addcmul_(some.best, each(scale, some.best)).clamp_(0, 1)

    scale = tracks.estimate / tracks.best_radius
    low, low_lead = torch.zeros_like(scale), probe.lead(probe.clean_logits[tracks.rows], tracks.rows)
    high, high_lead = torch.full_like(scale, torch.inf), torch.ones_like(scale)
    for step in range(_SECANT_STEPS):
        lead = probe.lead(probe.peek(tracks.rows, scaled(tracks, scale)), tracks.rows).nan_to_num(1, 1)
        high, high_lead = high.where(lead <= 0, scale), high_lead.where(lead <= 0, lead)
        low, low_lead = low.where(lead > 0, scale), low_lead.where(lead > 0, lead)
        between = torch.lerp(low, high, low_lead / (low_lead - high_lead))
        scale = torch.where(high.isfinite(), (1.001 * between).minimum(high), low * (1 + 0.01 * 3**step))
    tracks.scale = _PAST * scale
    for step in range(_WIDENINGS):
        tracks.keep(~probe.offer(tracks.rows, scaled(tracks, tracks.scale)))
        tracks.scale = tracks.scale * (1 + 0.002 * 2**step)


def _inside(clean: Tensor, change: Tensor) -> Tensor:
    """In place, the part of a change that stays in [0, 1]."""
    return change.add_(clean).clamp_(0, 1).sub_(clean)


def _unit(gradient: Tensor) -> Tensor:
    return gradient / each(torch.linalg.vector_norm(gradient.flatten(1), dim=1).clamp_(min=1e-30), gradient)
