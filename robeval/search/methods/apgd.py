"""Auto-PGD with cross-entropy, then with the targeted DLR loss (Croce and Hein 2020, algorithm 1)."""

import math
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from robeval.search.balls import Ball, ball_of
from robeval.search.descent import descend
from robeval.search.probe import Loss, Probe
from robeval.search.tracks import Tracks, each

_MOMENTUM, _ENOUGH_RISES = 0.75, 0.75  # α and ρ


def apgd(probe: Probe, steps: int, targets: int) -> None:
    ball = ball_of(probe)
    _run(ball, Tracks(probe.rows), probe.cross_entropy, steps)
    for rank in range(probe.rivals(probe.rows, targets).shape[1]):
        tracks = Tracks(probe.rows, rivals=probe.rivals(probe.rows, targets)[:, rank])
        _run(ball, tracks, partial(_targeted_dlr, probe), steps)


def _targeted_dlr(probe: Probe, logits: Tensor, tracks: Tracks) -> Tensor:
    """Equation 7, which needs four classes; below that, the plain margin."""
    if logits.shape[1] < 4:
        return probe.rival_lead(logits, tracks)
    top = logits.topk(4).values
    return probe.rival_lead(logits, tracks) / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12)


def _checkpoints(steps: int) -> dict[int, int]:
    """Each checkpoint, and the steps since the one before."""
    shares = [0, 0.22]
    while shares[-1] < 1:
        shares.append(shares[-1] + max(shares[-1] - shares[-2] - 0.03, 0.06))
    points = sorted({math.ceil(round(share * steps, 6)) for share in shares})
    return {point: point - before for before, point in pairwise(points)}


def _run(ball: Ball, tracks: Tracks, loss: Loss, steps: int) -> None:
    checkpoints = _checkpoints(steps)
    tracks.x = tracks.previous = tracks.best_x = tracks.best_gradient = ball.random_point(tracks.rows)
    tracks.last = tracks.best = tracks.best_at_checkpoint = tracks.x.new_full([len(tracks)], -torch.inf)
    tracks.size = ball.radius(tracks.rows, 2).flatten()
    tracks.rises = torch.zeros_like(tracks.last)
    tracks.halved = torch.ones_like(tracks.last, dtype=torch.bool)

    def move(t: Tracks, gradient: Tensor, step: int) -> Tensor:
        value = loss(t.logits, t)
        better = each(value > t.best, gradient)
        t.best_x, t.best_gradient = torch.where(better, t.x, t.best_x), torch.where(better, gradient, t.best_gradient)
        t.best, t.rises, t.last = torch.maximum(value, t.best), t.rises + ((value > t.last) & (step > 0)), value
        if step in checkpoints:
            t.halved = (t.rises <= _ENOUGH_RISES * checkpoints[step]) | (~t.halved & (t.best <= t.best_at_checkpoint))
            restart = each(t.halved, gradient)
            t.x, gradient = torch.where(restart, t.best_x, t.x), torch.where(restart, t.best_gradient, gradient)
            t.size, t.rises, t.best_at_checkpoint = t.size / (1 + t.halved), 0 * t.rises, t.best
        ahead = ball.project(t.rows, t.x.addcmul(each(t.size, gradient), ball.direction(gradient)))
        weight = _MOMENTUM if step else 1
        # x + α(ahead − x) + (1 − α)(x − previous), in place
        following = ahead.mul_(weight).add_(t.x, alpha=2 * (1 - weight)).sub_(t.previous, alpha=1 - weight)
        t.previous = t.x
        return following

    descend(ball, tracks, loss, steps, move)
