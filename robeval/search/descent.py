"""The one loop behind every gradient attack on a dense norm."""

from collections.abc import Callable

from torch import Tensor

from robeval.search.balls import Ball
from robeval.search.probe import Loss
from robeval.search.tracks import Tracks

# From the tracks (with `x` and its `logits`), the gradient there and the step's number, to the next `x`.
Move = Callable[[Tracks, Tensor, int], Tensor]


def descend(ball: Ball, tracks: Tracks, loss: Loss, steps: int, move: Move, cheap: bool = False) -> None:
    """Leaves the surviving tracks at their last point, with its logits."""
    probe = ball.probe
    for step in probe.steps(steps + 1, tracks):
        if step == steps:
            tracks.logits = probe.logits(tracks.rows, tracks.x)
        else:
            tracks.logits, gradient = probe.gradient(tracks, tracks.x, loss, cheap=cheap)
            tracks.x = ball.project(tracks.rows, move(tracks, gradient, step))
    tracks.keep(probe.standing[tracks.rows])


def steepest(ball: Ball, step_size: float) -> Move:
    """Steps of a fixed share of the budget."""
    return lambda tracks, gradient, _: ball.step(tracks.rows, tracks.x, gradient, step_size)
