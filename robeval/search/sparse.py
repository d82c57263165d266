"""Shared by few-pixel attacks, whose tracks hold `places` (tracks, pixels) and `colours` (tracks, pixels, channels)."""

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.tracks import Tracks
from robeval.spec.images import images_at_once


def pixel_budget(probe: Probe) -> int:
    return min(int(probe.budget), probe.clean[0, 0].numel())


def perturbed(probe: Probe, tracks: Tracks) -> Tensor:
    x = probe.clean.index_select(0, tracks.rows)
    x.flatten(2).scatter_(2, tracks.places[:, None].expand(-1, x.shape[1], -1), tracks.colours.mT)
    return x


def sparse_logits(probe: Probe, tracks: Tracks) -> Tensor:
    parts = tracks.parts(images_at_once(probe.clean[0].numel()))
    return torch.cat([probe.logits(part.rows, perturbed(probe, part)) for part in parts])


def sparse_lead(probe: Probe, tracks: Tracks) -> Tensor:
    return probe.lead(sparse_logits(probe, tracks), tracks.rows)


def clean_colours(probe: Probe, rows: Tensor, places: Tensor) -> Tensor:
    return probe.clean.flatten(2).mT[rows[:, None], places]


def corners(probe: Probe, most: int = 256) -> Tensor:
    """(colours, channels): the corners of the colour cube, or with very many channels an even choice of them."""
    channels = probe.clean.shape[1]
    count = min(2**channels, most)
    numbers = [place * (2**channels - 1) // (count - 1) for place in range(count)]
    return probe.clean.new_tensor([[number >> bit & 1 for bit in range(channels)] for number in numbers])
