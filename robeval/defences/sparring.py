"""Adversarial training's attacks: robeval's own, on a probe that keeps the worst input instead of judging it."""

import torch
from torch import Tensor

from robeval.attacks.jsma import jsma
from robeval.attacks.pgd import pgd
from robeval.attacks.probe import Loss, Probe
from robeval.attacks.tracks import Tracks
from robeval.models.twin.twin import Twin
from robeval.spec.threats import Threat


def attacked(twin: Twin, pixels: Tensor, labels: Tensor, threat: Threat, generator: torch.Generator) -> Tensor:
    probe = _SparringProbe(twin, pixels, labels, threat, generator)
    if threat.norm == "pixels":
        jsma(probe, shortlist=32)
    else:
        pgd(probe, steps=3, step_size=0.7, restarts=1)
    return probe.worst


class _SparringProbe(Probe):
    """For attacks with one track an image. No image falls, so each gets the whole search."""

    target, has_gradients = None, True

    def __init__(self, twin: Twin, pixels: Tensor, labels: Tensor, threat: Threat, generator: torch.Generator) -> None:
        self.twin, self.clean, self.labels, self.generator = twin, pixels, labels, generator
        self.norm, self.budget = threat.norm, threat.budget
        self.standing = torch.ones_like(labels, dtype=torch.bool)
        self.worst, self.worst_lead = pixels.clone(), pixels.new_full([len(pixels)], -torch.inf)
        self.clean_logits = self.logits(self.rows, pixels)

    @torch.no_grad()
    def logits(self, rows: Tensor, x: Tensor, *, in_budget: bool = True) -> Tensor:
        logits = self.twin(x)
        worse = (lead := self.lead(logits, rows)) > self.worst_lead[rows]
        self.worst[rows[worse]], self.worst_lead[rows[worse]] = x[worse], lead[worse]
        return logits

    def gradient(self, tracks: Tracks, x: Tensor, loss: Loss, *, in_budget: bool = True) -> tuple[Tensor, Tensor]:
        logits = self.twin(x := self.twin.inside(x).requires_grad_())
        return logits.detach(), torch.autograd.grad(loss(logits, tracks).sum(), x)[0]

    def random(self, rows: Tensor, *shape: int) -> Tensor:
        return torch.rand(len(rows), *shape, generator=self.generator).to(self.clean.device)

    def reached(self, share: float) -> None:
        pass
