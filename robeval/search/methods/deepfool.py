"""DeepFool: steps to the nearest linearised boundary (Moosavi-Dezfooli 2016, algorithm 2)."""

import torch

from robeval.search.balls import ball_of
from robeval.search.probe import Probe
from robeval.search.tracks import Tracks, each


def deepfool(probe: Probe, steps: int, overshoot: float, classes: int) -> None:
    ball, rows = ball_of(probe), probe.rows
    images = Tracks(rows, x=probe.clean[rows], rivals=probe.rivals(rows, classes - 1))
    count = images.rivals.shape[1]
    for _ in probe.steps(steps, images):
        boundaries = images.repeat(count)[:]
        boundaries.rivals = images.rivals.flatten()
        logits, normals = probe.gradient(boundaries, boundaries.x, probe.rival_lead, in_budget=False)
        normals = ball.usable(normals, boundaries.x)
        directions = ball.direction(normals)
        slopes = (normals * directions).sum((1, 2, 3)).clamp(min=1e-20)
        distances = (probe.rival_lead(logits, boundaries).abs() / slopes).view(-1, count)
        distance, nearest = distances.min(1)
        step = directions.unflatten(0, (-1, count))[torch.arange(len(images)), nearest]
        images.x = (images.x + (1 + overshoot) * each(distance + 1e-5, step) * step).clamp(0, 1)

        # Once across the boundary, the method is done, within the budget or not.
        crossed = probe.lead(probe.logits(images.rows, images.x, in_budget=False), images.rows) > 0
        is_inside = ball.length(images.x - probe.clean[images.rows]) <= ball.radius(images.rows).flatten()
        images.keep(~crossed | is_inside)
