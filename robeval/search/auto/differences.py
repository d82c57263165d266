"""Descent for a model without gradients: they are estimated by nudging one cell of a grid at a time."""

import math

import torch
from torch import Tensor

from robeval.search.balls import Ball
from robeval.search.probe import RIVALS, Probe
from robeval.search.tracks import Tracks, each
from robeval.spec.images import images_at_once

_MOST_CELLS = 1024
_NUDGE = 8 / 255  # large enough to cross the steps of a tree or of a quantised input


def descend_by_differences(ball: Ball, steps: int) -> Tracks:
    """Leaves the survivors at their last point, with its logits."""
    probe, cells = ball.probe, _grid(ball.clean)
    tracks = Tracks(probe.rows, x=ball.clean[probe.rows], logits=probe.clean_logits[probe.rows])
    for step in probe.steps(steps, tracks):
        gradient = torch.stack([_gradient(ball, tracks[place : place + 1], cells) for place in range(len(tracks))])
        stride = ball.radius(tracks.rows, 2 * (1 - step / steps) ** 2)
        tracks.x = ball.project(tracks.rows, tracks.x + stride * ball.direction(ball.usable(gradient, tracks.x)))
        tracks.logits = probe.logits(tracks.rows, tracks.x)
    tracks.keep(probe.standing[tracks.rows])
    return tracks


def _grid(images: Tensor) -> Tensor:
    """The number of each value's cell."""
    channels, height, width = images.shape[1:]
    side = math.ceil(math.sqrt(images[0].numel() / _MOST_CELLS))
    down, across = -(-height // side), -(-width // side)
    numbers = torch.arange(channels * down * across, device=images.device).view(channels, down, across)
    return numbers.repeat_interleave(side, 1).repeat_interleave(side, 2)[:, :height, :width]


def _gradient(ball: Ball, track: Tracks, cells: Tensor) -> Tensor:
    """Of the lead of the rival that a linear model would let win most easily. One set of nudges shows every rival."""
    probe = ball.probe
    brightness = torch.bincount(cells.flatten(), track.x.flatten() - 0.5)
    nudges = torch.where(brightness > 0, -_NUDGE, _NUDGE).float()
    logits = [
        _nudged_logits(probe, track, (cells == each(some, track.x)) * each(nudges[some], track.x))
        for some in torch.arange(len(nudges), device=cells.device).split(images_at_once(cells.numel()))
    ]
    slopes = (torch.cat(logits) - track.logits).nan_to_num(0, 0, 0) / (nudges * cells.flatten().bincount())[:, None]
    slopes = slopes - slopes[:, probe.labels[track.rows]]
    rivals = _nearest_rivals(ball, track, slopes)
    gradients = slopes[:, rivals].T[:, cells]
    rows = track.rows.expand(len(rivals))
    ahead = ball.project(rows, track.x + ball.radius(rows, 2) * ball.direction(ball.usable(gradients, track.x)))
    return gradients[(track.logits[0, rivals] + (gradients * (ahead - track.x)).sum((1, 2, 3))).argmax()]


def _nearest_rivals(ball: Ball, track: Tracks, slopes: Tensor) -> Tensor:
    """By their margins over the sizes of their gradients."""
    probe = ball.probe
    rivals, logits = probe.rivals(track.rows, slopes.shape[1])[0], track.logits[0]
    sizes = torch.linalg.vector_norm(slopes[:, rivals], ball.dual, dim=0)
    distances = (logits[probe.labels[track.rows]] - logits[rivals]) / sizes.clamp(min=1e-30)
    return rivals[distances.argsort(stable=True)[:RIVALS]]


def _nudged_logits(probe: Probe, track: Tracks, changes: Tensor) -> Tensor:
    return probe.logits(track.rows.expand(len(changes)), (track.x + changes).clamp(0, 1), in_budget=False)
