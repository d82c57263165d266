"""The Square attack: random search over square patches, without gradients (Andriushchenko 2020)."""

import math
from bisect import bisect_left
from functools import cache

import torch
from torch import Tensor

from robeval.search.balls import Ball, Box, ball_of
from robeval.search.probe import Probe
from robeval.search.random_search import random_search
from robeval.search.tracks import Tracks

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)  # of the patch's area, at these queries out of 10,000


def square(probe: Probe, queries: int, p: float) -> None:
    ball = ball_of(probe)
    tracks = Tracks(probe.rows, x=first_guess(ball, probe.rows))
    halvings = (bisect_left(_HALVINGS, query * 10_000 // queries) for query in range(queries - 1))
    search_squares(ball, tracks, [p / 2**count for count in halvings])


def search_squares(ball: Ball, tracks: Tracks, areas: list[float], width: int = 1) -> None:
    """One step for each of `areas`, the share of the image that a patch covers."""
    probe, (channels, *size) = ball.probe, ball.clean.shape[1:]

    def propose(tracks: Tracks, draws: Tensor, step: int) -> dict[str, Tensor]:
        side = round(math.sqrt(areas[step] * size[0] * size[1]))
        if isinstance(ball, Box):
            return {"x": _refilled(ball, tracks, draws, min(max(side, 1), *size))}
        return {"x": _moved(ball, tracks, draws, min(max(side, 3) | 1, *size))}

    def score(tracks: Tracks) -> Tensor:
        return probe.lead(probe.logits(tracks.rows, tracks.x), tracks.rows)

    tracks.score = score(tracks)
    random_search(probe, tracks, len(areas), propose, (2 if isinstance(ball, Box) else 5) + channels, score, width)


def first_guess(ball: Ball, rows: Tensor) -> Tensor:
    """Vertical stripes for L∞, and a tiling of bumps for L2."""
    channels, height, width = ball.clean.shape[1:]
    if isinstance(ball, Box):
        change = _signs(ball.probe, rows, channels, 1, width).expand(-1, -1, height, -1)
    else:
        side = max(min(height, width) // 5, 1)
        tiles = _signs(ball.probe, rows, channels, -(-height // side), -(-width // side))
        change = torch.kron(tiles, _bump(side).to(tiles)[None, None])[..., :height, :width]
    return ball.project(rows, ball.clean[rows] + ball.radius(rows) * ball.direction(change))


def _signs(probe: Probe, rows: Tensor, *shape: int) -> Tensor:
    return probe.integers(rows, 2, *shape) * 2.0 - 1


def _window(draws: Tensor, side: int, like: Tensor) -> Tensor:
    """(tracks, channels, side²): the flat places of a square, whose corner two uniform draws choose."""
    channels, height, width = like.shape[1:]
    top, left = (draws[:, 0] * (height - side + 1)).long(), (draws[:, 1] * (width - side + 1)).long()
    steps = torch.arange(side, device=like.device)
    offsets = (steps[:, None] * width + steps).flatten()
    return ((top * width + left)[:, None] + offsets)[:, None].expand(-1, channels, -1)


def _refilled(ball: Ball, tracks: Tracks, draws: Tensor, side: int) -> Tensor:
    """Algorithm 2: each channel of the square goes to one end of its range."""
    x = tracks.x.flatten(2)
    window = _window(draws, side, tracks.x)
    clean = ball.clean.flatten(2)[tracks.rows[:, None, None], torch.arange(x.shape[1])[:, None], window]
    radius = ball.radius(tracks.rows).flatten(2)
    change = torch.where(draws[:, 2:, None] < 0.5, -radius, radius)
    patch = (clean + change).clamp_(0, 1)
    wasted = (patch == x.gather(2, window)).flatten(1).all(1)[:, None, None]
    return x.scatter(2, window, torch.where(wasted, (clean - change).clamp_(0, 1), patch)).view_as(tracks.x)


def _moved(ball: Ball, tracks: Tracks, draws: Tensor, side: int) -> Tensor:
    """Algorithm 3: empties one square, and spends what that frees on a bump in another."""
    clean = ball.clean[tracks.rows]
    change = (tracks.x - clean).flatten(2)
    filled, emptied = _window(draws, side, clean), _window(draws[:, 2:], side, clean)
    bump = _bump(side).to(change)
    bumps = torch.where(draws[:, 4, None, None] < 0.5, bump.flatten(), bump.T.flatten())
    old = torch.nn.functional.normalize(change.gather(2, filled), dim=2)
    shape = torch.nn.functional.normalize(old + bumps * (draws[:, 5:, None] - 0.5).sign(), dim=2)

    energy = change.square().sum(2, keepdim=True)
    unused = (ball.radius(tracks.rows).flatten(2) ** 2 - energy.sum(1, keepdim=True)).clamp(min=0) / change.shape[1]
    change.scatter_(2, emptied, 0).scatter_(2, filled, 0)
    freed = (energy - change.square().sum(2, keepdim=True)).clamp(min=0)
    change.scatter_(2, filled, shape * (freed + unused).sqrt())
    return ball.project(tracks.rows, clean + change.view_as(clean))


@cache
def _bump(side: int) -> Tensor:
    """Equation 2: two peaks of opposite sign, of length 1 together."""

    def peak(height: int) -> Tensor:
        down, across = (torch.arange(height) - height // 2).abs(), (torch.arange(side) - side // 2).abs()
        rings = torch.maximum(down[:, None], across)
        return (1 / torch.arange(side // 2 + 1, 0, -1) ** 2).cumsum(0).flip(0)[rings]

    halves = torch.cat([peak(side // 2), -peak(side - side // 2)])
    return halves / halves.norm()
