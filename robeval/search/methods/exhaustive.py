"""One pixel: every position in every corner colour. Not a proof, because other colours exist."""

import torch

from robeval.search.probe import Probe
from robeval.search.sparse import corners, sparse_logits
from robeval.search.tracks import Tracks

_PLACES_A_STEP = 16


def exhaustive(probe: Probe) -> None:
    colours, images = corners(probe), Tracks(probe.rows)
    area = probe.clean[0, 0].numel()
    # Each step samples the whole image, so that most images fall early.
    stride = min(-(-area // _PLACES_A_STEP) | 1, area)
    for step in probe.steps(stride, images):
        places = torch.arange(area, device=colours.device)[step::stride]
        tries = images.repeat(len(places) * len(colours))[:]
        tries.places = places.repeat_interleave(len(colours)).repeat(len(images))[:, None]
        tries.colours = colours.repeat(len(images) * len(places), 1)[:, None]
        sparse_logits(probe, tries)
