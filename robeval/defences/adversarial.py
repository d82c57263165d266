"""Adversarial training's attacks: robeval's own, on a probe that keeps the worst input instead of judging it."""

import torch
from torch import Tensor

from robeval.models.twin.twin import Twin
from robeval.search.probe import Loss, Probe
from robeval.search.tracks import Tracks
from robeval.spec.errors import InputError
from robeval.spec.methods import Method
from robeval.spec.task import Task
from robeval.spec.threats import Threat

# Short searches, as every batch pays for one. Three steps of this size can cross the ball.
_METHODS = Method.parse("pgd:steps=3,step_size=0.7"), Method.parse("jsma:shortlist=32")


def attacked(twin: Twin, pixels: Tensor, labels: Tensor, threat: Threat, generator: torch.Generator) -> Tensor:
    if not (method := next((method for method in _METHODS if method.applies_to(threat)), None)):
        raise InputError(f"harden cannot train against {threat}.")
    method(probe := _TrainingProbe(twin, pixels, labels, threat, generator))
    return probe.worst


class _TrainingProbe(Probe):
    """For attacks with one track an image. No image retires, so each gets the whole search."""

    task, has_gradients = Task(), True

    def __init__(self, twin: Twin, pixels: Tensor, labels: Tensor, threat: Threat, generator: torch.Generator) -> None:
        self.twin, self.clean, self.labels, self.threat, self.generator = twin, pixels, labels, threat, generator
        self.budget = threat.budget
        self.radius = torch.full_like(labels, threat.budget, dtype=torch.float64)
        self.standing = torch.ones_like(labels, dtype=torch.bool)
        self.worst, self.worst_lead = pixels.clone(), pixels.new_full([len(pixels)], -torch.inf)
        self.clean_logits = self.logits(self.rows, pixels)

    @torch.no_grad()
    def logits(self, rows: Tensor, x: Tensor, *, in_budget: bool = True) -> Tensor:
        logits = self.twin(x)
        worse = (lead := self.lead(logits, rows)) > self.worst_lead[rows]
        self.worst[rows[worse]], self.worst_lead[rows[worse]] = x[worse], lead[worse]
        return logits

    def gradient(
        self, tracks: Tracks, x: Tensor, loss: Loss, *, in_budget: bool = True, cheap: bool = False
    ) -> tuple[Tensor, Tensor]:
        logits = self.twin(x := self.twin.inside(x).requires_grad_())
        return logits.detach(), torch.autograd.grad(loss(logits, tracks).sum(), x)[0]

    def random(self, rows: Tensor, *shape: int) -> Tensor:
        return torch.rand(len(rows), *shape, generator=self.generator).to(self.clean.device)
