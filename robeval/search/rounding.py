"""Carries an example over to the data's depth, so that it still fools the model once saved as a PNG."""

from torch import Tensor

from robeval.search.balls import ball_of
from robeval.search.probe import Probe
from robeval.search.tracks import Tracks

_STEPS = 30


def round_examples(probe: Probe, x: Tensor) -> None:
    """Queries only rounded images, and moves the exact ones by the gradient found there."""
    ball, tracks = ball_of(probe), Tracks(probe.rows, x=x)
    tracks.keep(ball.has_room_for_levels(tracks.rows))
    if not len(tracks):
        return
    probe.logits(tracks.rows, ball.rounded(tracks.rows, tracks.x))
    for step in probe.steps(_STEPS, tracks):
        size = ball.radius(tracks.rows, 0.5 * (1 - step / _STEPS) ** 2)
        rounded = ball.rounded(tracks.rows, tracks.x)
        if probe.has_gradients:
            _, gradient = probe.gradient(tracks, rounded, lambda logits, tracks: probe.lead(logits, tracks.rows))
            tracks.x = ball.project(tracks.rows, tracks.x + size * ball.direction(ball.usable(gradient, tracks.x)))
        else:
            # Without gradients: a longer change in the same direction, rounded another way each time.
            dither = (probe.random(tracks.rows, *x.shape[1:]) - 0.5) / probe.levels
            probe.logits(tracks.rows, ball.rounded(tracks.rows, tracks.x + dither))
            tracks.x = ball.project(tracks.rows, tracks.x.lerp(probe.clean[tracks.rows], -0.2))
