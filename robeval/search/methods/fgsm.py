"""The fast gradient sign method (Goodfellow 2014), iterated (Kurakin 2016) and with momentum (Dong 2018)."""

import torch
from torch import Tensor

from robeval.search.balls import ball_of
from robeval.search.descent import descend, steepest
from robeval.search.probe import Probe
from robeval.search.tracks import Tracks


def fgsm(probe: Probe) -> None:
    ifgsm(probe, steps=1, step_size=1)


def ifgsm(probe: Probe, steps: int, step_size: float) -> None:
    ball = ball_of(probe)
    descend(ball, Tracks(probe.rows, x=probe.clean[probe.rows]), probe.cross_entropy, steps, steepest(ball, step_size))


def mifgsm(probe: Probe, steps: int, step_size: float, decay: float) -> None:
    ball, x = ball_of(probe), probe.clean[probe.rows]

    def move(tracks: Tracks, gradient: Tensor, step: int) -> Tensor:
        # Equation 6: g ← μ·g + ∇ / ‖∇‖₁
        tracks.momentum = decay * tracks.momentum + gradient / gradient.abs().sum((1, 2, 3), True).clamp(min=1e-30)
        return steepest(ball, step_size)(tracks, tracks.momentum, step)

    descend(ball, Tracks(probe.rows, x=x, momentum=torch.zeros_like(x)), probe.cross_entropy, steps, move)
