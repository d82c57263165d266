"""The One-Pixel attack: differential evolution over places and colours (Su 2019)."""

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.sparse import pixel_budget, sparse_logits
from robeval.search.tracks import Tracks

_BROOD = 50  # children scored at a time, so that an image leaves soon after it falls


def one_pixel(probe: Probe, population: int, generations: int, f: float) -> None:
    rows, pixels = probe.rows, pixel_budget(probe)
    channels, height, width = probe.clean.shape[1:]

    def fitness(rows: Tensor, genes: Tensor) -> Tensor:
        """`genes` is (images, candidates, pixels, row and column and colour), all in [0, 1]."""
        tries = Tracks(rows.repeat_interleave(genes.shape[1]))
        genes = genes.flatten(0, 1)
        down, across = (genes[..., 0] * (height - 1)).round(), (genes[..., 1] * (width - 1)).round()
        tries.places, tries.colours = (down * width + across).long(), probe.on_levels(genes[..., 2:])
        return probe.cross_entropy(sparse_logits(probe, tries).double(), tries).view(len(rows), -1)

    colours = (0.5 + 0.5 * probe.normal(rows, population, pixels, channels)).clamp(0, 1)
    images = Tracks(rows, genes=torch.cat([probe.random(rows, population, pixels, 2), colours], 3))
    images.fitness = images.genes.new_full((len(rows), population), -torch.inf, dtype=torch.float64)
    broods = [slice(start, start + _BROOD) for start in range(0, population, _BROOD)]
    for step in probe.steps((generations + 1) * len(broods), images):
        brood = broods[step % len(broods)]
        parents = children = images.genes[:, brood]
        if step >= len(broods):
            picks = probe.integers(images.rows, population, 3, parents.shape[1])
            first, second, third = images.genes[torch.arange(len(images))[:, None, None], picks].unbind(1)
            children = (first + f * (second - third)).clamp(0, 1)  # equation 2
        scores = fitness(images.rows, children)
        better = scores >= images.fitness[:, brood]
        images.genes[:, brood] = torch.where(better[..., None, None], children, parents)
        images.fitness[:, brood] = torch.maximum(scores, images.fitness[:, brood])
