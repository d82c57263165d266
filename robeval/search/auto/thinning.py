"""Breaking points in pixels, on small images.

Every pixel moves continuously along the gradient's momentum, and only the k that promise most are applied. k falls with
each success, and rises again while there is none.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from robeval.search.auto.rivals import rivals_for_breaking_points
from robeval.search.judged_probe import JudgedProbe
from robeval.search.tracks import Tracks, each
from robeval.spec.images import images_at_once


class Round(NamedTuple):
    most: int  # tracks an image
    steps: int


# For levels 0 to 2. These and the constants below were tuned on the five small models of the benchmark's breaking
# points, for the least distances once the examples are trimmed.
_LEVELS = (
    (Round(most=9, steps=1), Round(most=3, steps=3), Round(most=1, steps=16)),
    (Round(most=9, steps=1), Round(most=3, steps=6), Round(most=1, steps=40)),
    (Round(most=9, steps=12), Round(most=3, steps=100)),
)
_BRIEF = (Round(most=2, steps=2),)
_STEP, _LAST_STEP = 4, 0.2  # for the value with the largest momentum; and the last as a share of the first
_DECAY = 0.5  # of the momentum, and of the change to a pixel that is not applied
_PROMISE = 4  # the weight of a pixel's gain by the momentum, beside the square of its change
_SHRINKING, _REGROWTH = 0.1, 0.01  # shares of k


def thin(probe: JudgedProbe, level: int, briefly: bool = False) -> None:
    """`briefly` is enough for a model that is nearly linear."""
    rounds = _BRIEF if briefly else _LEVELS[level]
    candidates = rivals_for_breaking_points(probe, level)
    tracks = None
    for part in candidates.parts(max(len(probe.rows), images_at_once(probe.clean[0].numel()))):
        tracks = _opened(probe, part) if tracks is None else tracks + _opened(probe, part)
        tracks.keep(tracks.best_of_each_image(-tracks.count, rounds[0].most))
    if tracks is None:  # the search for far rivals has broken every image
        return
    for plan in rounds:
        tracks.keep(tracks.best_of_each_image(-tracks.estimate, plan.most))
        for step in range(plan.steps):
            cosine = (1 + math.cos(math.pi * step / plan.steps)) / 2 if plan is rounds[-1] else 1
            _step(probe, tracks, _LAST_STEP + (1 - _LAST_STEP) * cosine, switches=plan is rounds[-1])
        best = tracks[tracks.best_of_each_image(-tracks.least)]
        probe.offer_smaller(best.rows, best.best, best.least)


def _opened(probe: JudgedProbe, tracks: Tracks) -> Tracks:
    """With the pixels that a linear model would need, which is the least there is if the model is linear."""
    clean = probe.clean[tracks.rows]
    logits, gradient = probe.explore(tracks, clean, probe.rival_lead)
    tracks.momentum, tracks.change = _peak_of_one(gradient), (gradient > 0).float() - clean
    gains = (gradient * tracks.change).sum(1).flatten(1)
    is_short = gains.sort(descending=True).values.cumsum(1) <= -probe.rival_lead(logits, tracks)[:, None]
    tracks.count = (is_short.sum(1) + 1.0).clamp_(max=_most(probe))
    _apply(probe, tracks, clean, gains)
    tracks.best = tracks.x.clone()
    tracks.least = tracks.estimate = torch.full_like(tracks.count, torch.inf)
    return tracks


def _step(probe: JudgedProbe, tracks: Tracks, share: float, switches: bool) -> None:
    clean = probe.clean[tracks.rows]
    logits, gradient = probe.explore(tracks, tracks.x, probe.rival_lead)
    _recount(probe, tracks, probe.lead(logits, tracks.rows).nan_to_num(1), share)
    if switches:  # another class may have come nearer on the way
        tracks.rivals = probe.task.rivals(logits, probe.labels[tracks.rows], 1)[:, 0]

    direction = _peak_of_one(tracks.momentum.lerp_(_peak_of_one(gradient), 1 - _DECAY))
    tracks.change.mul_(torch.where(tracks.is_applied, 1, _DECAY)).add_(direction, alpha=_STEP * share)
    tracks.change.add_(clean).clamp_(0, 1).sub_(clean)
    _apply(probe, tracks, clean, (tracks.change * tracks.change.add(direction, alpha=_PROMISE)).sum(1).flatten(1))


def _recount(probe: JudgedProbe, tracks: Tracks, lead: Tensor, share: float) -> None:
    """Keeps a success, and chooses the next k."""
    count, succeeds = tracks.count.round(), lead > 0
    is_least = succeeds & (count < tracks.least)
    tracks.best[is_least], tracks.least = tracks.x[is_least], count.where(is_least, tracks.least)
    margin = probe.lead(probe.clean_logits[tracks.rows], tracks.rows).neg_().clamp_(min=1e-12)
    by_secant = count * margin / (lead + margin).maximum(0.01 * margin)
    tracks.estimate = tracks.estimate.minimum(by_secant)

    fewer = (count * (1 - _SHRINKING * share)).minimum(by_secant.maximum(count / 2)).floor().minimum(count - 1)
    more = (tracks.count * (1 + _REGROWTH)).minimum(tracks.least - 1)
    first = by_secant.minimum(2 * count).ceil()
    tracks.count = torch.where(tracks.least.isinf(), first, fewer.where(succeeds, more)).clamp_(1, _most(probe))


def _apply(probe: JudgedProbe, tracks: Tracks, clean: Tensor, scores: Tensor) -> None:
    counts = tracks.count.round().long()
    places = scores.topk(int(counts.max())).indices
    is_chosen = torch.arange(places.shape[1], device=places.device) < counts[:, None]
    is_applied = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, places, is_chosen)
    tracks.is_applied = is_applied.view(-1, 1, *clean.shape[2:])
    tracks.x = probe.on_levels(clean + tracks.change).where(tracks.is_applied, clean)


def _most(probe: JudgedProbe) -> float:
    return min(probe.threat.budget, probe.clean[0, 0].numel())


def _peak_of_one(values: Tensor) -> Tensor:
    return values / each(values.flatten(1).abs().amax(1).clamp_(min=1e-30), values)
