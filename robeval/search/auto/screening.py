"""Few pixels on a photo, chosen greedily from a catalogue of candidates.

At 224 px the gradient at a pixel hardly predicts what a whole change of it does. The change that it makes to the
features partway through the network, times the gradient there, does. One partial pass shows that change for a whole
grid of pixels, and every later gradient ranks them all again. Each step tries the best few for real: it adds pixels
until the model is fooled, and then lifts the weakest.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from robeval.search.judged_probe import JudgedProbe
from robeval.search.passes import near_limit
from robeval.search.tracks import Tracks


class Level(NamedTuple):
    grids: int  # partial passes for the catalogue
    steps: int
    tries: int  # a step
    starts: int = 1  # each with a new catalogue


# Tuned on eight photos with ResNet-18, and checked on MobileNetV3, beside σ-zero's 1,000 steps.
_LEVELS = (
    Level(grids=100, steps=56, tries=4),
    Level(grids=100, steps=56, tries=4),
    Level(grids=128, steps=80, tries=6, starts=2),
    Level(grids=128, steps=120, tries=8, starts=4),
)
_SPACING = 32  # pixels
_GROWTH = 14  # a try moves one more pixel for every so many that are in place
_KEPT = 0.5  # of the best try's gain: others that gain as much are taken with it
_FORGETTING = 0.03  # each step, of the penalty on a candidate that was tried
_GREYS, _DOUBT = 0.6, 0.2  # the share of candidates that are black or white; and the noise in choosing the farther


def screen(probe: JudgedProbe, level: int) -> None:
    plan = _LEVELS[level]
    for _ in range(plan.starts):
        for rows in probe.rows.split(probe.model.batch) if len(probe.rows) else ():  # catalogues are large
            tracks = _catalogued(probe, rows, plan.grids)
            for step in probe.steps(plan.steps, tracks):
                _step(probe, tracks, plan.tries, is_first=step == 0)


def _catalogued(probe: JudgedProbe, rows: Tensor, grids: int) -> Tracks:
    """A candidate is a place and a colour. They are held as (tracks, grids, cells)."""
    channels, height, width = probe.clean.shape[1:]
    layout = probe.feature_map.layout
    offsets = probe.random(rows, _SPACING**2).topk(grids).indices
    downs, owners_down, _ = _axis(offsets // _SPACING, height, layout.height)
    acrosses, owners_across, columns = _axis(offsets % _SPACING, width, layout.width)
    tracks = Tracks(rows, places=(downs[..., None] * width + acrosses[..., None, :]).flatten(2))
    tracks.owners = (owners_down[..., None] * columns + owners_across[..., None, :]).flatten(2)

    own = probe.clean[rows].flatten(2).mT.take_along_dim(tracks.places.flatten(1)[..., None], 1)
    farther_grey = own.mean(2, keepdim=True) + _DOUBT * probe.normal(rows, own.shape[1], 1) < 0.5
    far_corner = probe.random(rows, own.shape[1], channels) > own
    tracks.colours = torch.where(probe.random(rows, own.shape[1], 1) < _GREYS, farther_grey, far_corner).float()

    clean = probe.features(rows, probe.clean[rows])
    tracks.changes = clean.new_empty(*clean.shape[:2], grids, clean.shape[2])
    for grid, is_grid in enumerate(torch.eye(grids, dtype=torch.bool, device=rows.device)):
        chosen = is_grid[:, None].expand_as(tracks.places)
        tracks.changes[:, :, grid] = probe.features(rows, _with_pixels(probe, tracks, chosen)).sub_(clean)
    tracks.chosen = torch.zeros_like(tracks.places, dtype=torch.bool)
    tracks.penalty = torch.zeros_like(tracks.places, dtype=torch.float32)
    tracks.least = torch.full_like(rows, torch.inf, dtype=torch.float32)
    return tracks


def _axis(offsets: Tensor, pixels: int, features: int) -> tuple[Tensor, Tensor, int]:
    """Along one axis: each grid's pixels, the nearest of them to each feature, and their number."""
    cells, shares = max(1, pixels // _SPACING), (offsets[..., None] + 0.5) / _SPACING
    places = (torch.arange(cells, device=offsets.device) + shares) * (pixels / cells)
    centres = torch.arange(features, device=offsets.device) * (cells / features)
    return places.long(), (centres - shares).round().long().clamp_(0, cells - 1), cells


def _with_pixels(probe: JudgedProbe, tracks: Tracks, chosen: Tensor) -> Tensor:
    x = probe.clean[tracks.rows]
    track, candidate = chosen.flatten(1).nonzero(as_tuple=True)
    x.flatten(2)[track, :, tracks.places.flatten(1)[track, candidate]] = tracks.colours[track, candidate]
    return x


def _step(probe: JudgedProbe, tracks: Tracks, tries: int, is_first: bool) -> None:
    x, count = _with_pixels(probe, tracks, tracks.chosen), tracks.chosen.sum((1, 2))
    lead, slopes = probe.feature_slopes(tracks.rows, x)
    by_feature = (tracks.changes @ slopes[..., None])[..., 0].mT.float()
    gains = torch.zeros_like(tracks.penalty).scatter_add_(2, tracks.owners, by_feature).nan_to_num_(0, 0, 0)
    if is_first:
        budget = min(int(probe.threat.budget), gains[0].numel())
        probe.expect(tracks.rows, lead + gains.flatten(1).topk(budget).values.sum(1))

    seems_fooled = ~(lead <= 0)
    probe.offer_smaller(tracks.rows[seems_fooled], x[seems_fooled], count[seems_fooled])
    is_denied = probe.threat.allows(count) & (probe.distance[tracks.rows] > count)
    tracks.least = torch.where(seems_fooled & ~is_denied, tracks.least.minimum(count), tracks.least)
    _move(probe, tracks, gains, lead, lifts=count >= tracks.least, tries=tries)
    tracks.keep(tracks.least.isfinite() | (count <= near_limit(probe.threat)))


def _move(probe: JudgedProbe, tracks: Tracks, gains: Tensor, lead: Tensor, lifts: Tensor, tries: int) -> None:
    """Each try adds or lifts the best candidates of some cells, so that the tries can be taken together."""
    is_open = tracks.chosen == lifts[:, None, None]
    priority = torch.where(lifts[:, None, None], -gains, gains * (1 - tracks.penalty)).where(is_open, -torch.inf)
    best, grids = priority.max(1)
    bundle = 1 + tracks.chosen.sum((1, 2)) // torch.where(tracks.least.isinf(), _GROWTH, 3 * _GROWTH)
    turns = best.argsort(descending=True, stable=True).argsort() // bundle[:, None]
    turns = torch.full_like(tracks.places, tries).scatter_(1, grids[:, None], turns[:, None]).where(is_open, tries)

    tried = [_with_pixels(probe, tracks, tracks.chosen ^ (turns == turn)) for turn in range(tries)]
    rows = tracks.rows.repeat(tries)
    leads = probe.lead(probe.peek(rows, torch.cat(tried), cheap=True), rows).nan_to_num(1, 1).view(tries, -1).T
    is_real = torch.stack([(turns == turn).any(2).any(1) for turn in range(tries)], 1)
    gained = (leads - lead[:, None]).where(is_real, -torch.inf)
    most = gained.amax(1, keepdim=True)
    is_enough = (most + lead[:, None] > 0) & ~lifts[:, None]
    is_taken = (gained > (_KEPT * most).clamp(min=0)) & ~is_enough
    is_taken |= (gained == most) & (lifts[:, None] | (most > 0))

    is_moved = torch.nn.functional.pad(is_taken, (0, 1)).gather(1, turns.flatten(1).clamp(max=tries)).view_as(turns)
    tracks.chosen ^= is_moved
    tracks.penalty.mul_(1 - _FORGETTING).masked_fill_(torch.where(lifts[:, None, None], is_moved, turns < tries), 1)
