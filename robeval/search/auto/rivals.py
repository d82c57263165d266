"""Wrong classes that are far behind, but within reach because their logits move fast."""

import torch
from torch import Tensor

from robeval.search.probe import RIVALS, Probe
from robeval.search.tracks import Tracks
from robeval.spec.images import images_at_once

# For each level of `auto`: how many such classes are tried, and the noisy copies of the image that choose them.
# n copies give a gradient's length to within about 1 / √(2n). The figures for small images are the least that solve a
# linear model of 1,000 nearly tied classes; those for large ones add about a fifth to each level's cost.
_ON_SMALL = ((32, 96), (256, 384), (1000, 1024), (1000, 1024))
_ON_LARGE = ((6, 12), (18, 64), (48, 128), (128, 256))
_NOISE = 2 / 255
_FEW_NEAR, _FEW_FAR = 4, 2  # on 19 photos and MobileNetV3, more of either moved the mean breaking point by under 0.1%


def rivals_for_breaking_points(probe: Probe, level: int) -> Tracks:
    """A pass of a photo is dear, so it starts with fewer, and is a level behind from then on."""
    if probe.is_large and level == 0:
        return probe.tracks_by_rival(_FEW_NEAR) + far_rivals(probe, 0, _FEW_NEAR, _FEW_FAR)
    return probe.tracks_by_rival(RIVALS) + far_rivals(probe, level - 1 if probe.is_large else level)


def far_rivals(probe: Probe, level: int, near: int = RIVALS, most: int | None = None) -> Tracks:
    """Beyond the `near` highest logits, the classes whose margins are least beside the lengths of their gradients."""
    count, samples = (_ON_LARGE if probe.is_large else _ON_SMALL)[level]
    count = most or count
    wrong = probe.task.rival_count(probe.clean_logits.shape[1])
    if wrong <= near or not len(probe.rows):
        return probe.tracks_by_rival(near, skip=near)
    if probe.has_gradients and wrong <= near + count + samples // 3:
        return probe.tracks_by_rival(wrong, skip=near)  # trying them all costs no more than choosing
    count = min(count, wrong - near)
    rows = probe.rows
    at_once = max(1, images_at_once(probe.clean[0].numel() + wrong) // samples)
    slopes = torch.cat([_slopes(probe, some, samples) for some in rows.split(at_once)])
    distances = -_leads(probe, rows, probe.clean_logits[rows]) / slopes.clamp(min=1e-30)
    distances.scatter_(1, torch.cat([probe.rivals(rows, near), probe.labels[rows, None]], 1), torch.inf)
    return Tracks(rows.repeat_interleave(count), rivals=distances.topk(count, largest=False).indices.flatten())


def _slopes(probe: Probe, rows: Tensor, samples: int) -> Tensor:
    """(rows, classes). Under noise, each lead varies with its gradient's length, and one pass shows every lead."""
    leads = []
    for copies in rows.repeat_interleave(samples).split(images_at_once(probe.clean[0].numel())):
        noise = probe.random(copies, *probe.clean.shape[1:]).round_().sub_(0.5).mul_(2 * _NOISE)
        logits = probe.logits(copies, noise.add_(probe.clean[copies]).clamp_(0, 1), in_budget=False)
        leads.append(_leads(probe, copies, logits))
    return torch.cat(leads).nan_to_num(0).unflatten(0, (-1, samples)).std(1)


def _leads(probe: Probe, rows: Tensor, logits: Tensor) -> Tensor:
    return logits - logits.gather(1, probe.labels[rows, None])
