"""Projected gradient descent from random starts (Madry 2018)."""

from robeval.attacks.balls import ball_of
from robeval.attacks.descent import descend, steepest
from robeval.attacks.probe import Probe
from robeval.attacks.tracks import Tracks


def pgd(probe: Probe, steps: int, step_size: float, restarts: int) -> None:
    ball = ball_of(probe)
    for _ in range(restarts):
        tracks = Tracks(probe.rows, x=ball.random_point(probe.rows))
        descend(ball, tracks, probe.cross_entropy, steps, steepest(ball, step_size))
