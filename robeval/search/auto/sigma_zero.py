"""Few pixels on a photo, after σ-zero (Cinà et al. 2025), with whole pixels in place of single values.

At 224 px a gradient hardly predicts what one pixel does. So every pixel moves by Adam's large steps, and a threshold
wipes those that have changed little. It rises while the model is fooled, and falls while it is not.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from robeval.search.judged_probe import JudgedProbe
from robeval.search.tracks import Tracks, each


class Level(NamedTuple):
    steps: int
    momentum: float
    size: float = 1  # of the first step


# Tuned on ResNet-18 and DeiT, beside σ-zero's 1,000 steps. Runs that differ in momentum end a third apart. The short
# ones are the end of a long run alone: they leave a fifth more pixels, and trimming takes more than that away.
_LEVELS = (Level(150, 0.8, size=0.4), Level(150, 0.9, size=0.4), Level(800, 0.8), Level(2000, 0.85))
_THRESHOLD_STEP = 0.015
# These are the paper's.
_FIRST_THRESHOLD, _LAST_STEP, _SMOOTHING, _SQUARES_DECAY = 0.3, 0.1, 1e-3, 0.999


def sigma_zero(probe: JudgedProbe, level: int) -> None:
    plan, rows = _LEVELS[level], probe.rows
    zeros = torch.zeros_like(probe.clean[rows])
    tracks = Tracks(rows, change=zeros, mean=zeros.clone(), squares=zeros.clone())
    tracks.threshold = zeros.new_full([len(rows)], _FIRST_THRESHOLD)
    for step in probe.steps(plan.steps, tracks):
        clean = probe.clean[tracks.rows]
        x = probe.on_levels(clean + tracks.change).where(tracks.change != 0, clean)
        logits, gradient = probe.explore(tracks, x, lambda logits, some: probe.lead(logits, some.rows), cheap=True)
        is_fooled = ~(probe.lead(logits, tracks.rows) <= 0)
        probe.offer_smaller(tracks.rows[is_fooled], x[is_fooled], (x != clean).any(1).sum((1, 2))[is_fooled])

        size = _LAST_STEP + (plan.size - _LAST_STEP) * (1 + math.cos(math.pi * step / plan.steps)) / 2
        ascent = gradient.mul_(each(~is_fooled, x)).sub_(_count_gradient(tracks.change))
        change = tracks.change.add_(_adam(tracks, ascent, plan.momentum, step), alpha=size)
        change.add_(clean).clamp_(0, 1).sub_(clean)
        tracks.threshold.add_(torch.where(is_fooled, 1, -1) * _THRESHOLD_STEP * size).clamp_(0, 1)
        change.mul_(change.square().mean(1, keepdim=True) >= each(tracks.threshold, x) ** 2)


def _count_gradient(change: Tensor) -> Tensor:
    """Of a smooth count of the changed pixels, as a share of all values."""
    energy = change.square().mean(1, keepdim=True)
    return change * (2 * _SMOOTHING / change[0].numel() / energy.add_(_SMOOTHING).square_())


def _adam(tracks: Tracks, gradient: Tensor, momentum: float, step: int) -> Tensor:
    """torch's optimiser cannot drop the tracks of images that have fallen."""
    gradient /= each(gradient.flatten(1).abs().amax(1).clamp_(min=1e-20), gradient)
    tracks.mean.lerp_(gradient, 1 - momentum)
    tracks.squares.lerp_(gradient.square_(), 1 - _SQUARES_DECAY)
    spread = (tracks.squares / (1 - _SQUARES_DECAY ** (step + 1))).sqrt_().add_(1e-8)
    return torch.div(tracks.mean, spread.mul_(1 - momentum ** (step + 1)))
