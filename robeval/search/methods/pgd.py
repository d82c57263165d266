"""Projected gradient descent from random starts (Madry 2018)."""

from robeval.search.balls import ball_of
from robeval.search.descent import descend, steepest
from robeval.search.probe import Probe
from robeval.search.tracks import Tracks


def pgd(probe: Probe, steps: int, step_size: float, restarts: int) -> None:
    ball = ball_of(probe)
    for _ in range(restarts):
        tracks = Tracks(probe.rows, x=ball.random_point(probe.rows))
        descend(ball, tracks, probe.cross_entropy, steps, steepest(ball, step_size))
