"""The probe that attacks are given: batching, counting and verification, written once."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from robeval.search.judge import Finding, judge
from robeval.search.model import SearchModel
from robeval.search.probe import Loss, Probe
from robeval.search.tracks import Tracks
from robeval.spec.images import pixel_hash, stream
from robeval.spec.task import Task
from robeval.spec.threats import Threat

_LATE = 0.9  # the share of a search after which a success suggests that more steps would find more
# A gradient is dead where the true one is zero or not finite, and flat if passing through dead layers does not help.
_COUNTS = ("queries", "gradients", "dead", "flat", "denied", "late")


class JudgedProbe(Probe):
    def __init__(
        self,
        model: SearchModel,
        pixels: np.ndarray,
        labels: np.ndarray,
        threat: Threat,
        task: Task,
        seed: object = 0,
        *,
        black_box: bool = False,
        minimises: bool = False,
    ) -> None:
        """A confirmed example retires its image. If the probe `minimises`, it shrinks the image's radius instead."""
        self.model, self.threat, self.task, self.minimises = model, threat, task, minimises
        self.has_gradients = model.twin is not None and not black_box
        self.findings: dict[int, Finding] = {}
        self.share, self.slack, self.is_rough = 0.0, model.slack, model.classifier.runtime.is_quantised
        self.levels = model.classifier.recipe.levels
        self._logits_decide = model.classifier.runtime.readout.is_exact

        # The judge keeps its own copies, which no attack can reach through the tensors.
        self._judge: Callable[[np.ndarray, np.ndarray], dict[int, Finding]] = lambda rows, inputs: judge(
            model.classifier, threat, task, pixels[rows], labels[rows], inputs
        )
        self._stream = cache(lambda image: stream(seed, pixel_hash(pixels[image])))
        self.clean, self.labels = (torch.tensor(values, device=model.device) for values in (pixels, labels))
        self.clean_logits = model.logits(self.clean)
        self.standing = torch.tensor(task.can_fail(labels), device=model.device)
        self.radius = torch.full([len(pixels)], threat.budget, dtype=torch.float64, device=model.device)

        every = torch.arange(len(pixels), device=model.device)
        self._clean_lead = self.lead(self.clean_logits, every)
        self._best_lead, self._expected_lead = self._clean_lead.clone(), self._clean_lead.clone()
        self.counts = {name: torch.zeros_like(every) for name in _COUNTS}

    @property
    def closed(self) -> Tensor:
        """The share of each image's margin that the search has closed, up to 1."""
        return self._share_of_margin(self._best_lead)

    @property
    def promised(self) -> Tensor:
        return self._share_of_margin(self._expected_lead)

    def expect(self, rows: Tensor, leads: Tensor) -> None:
        self._expected_lead.scatter_reduce_(0, rows, leads.nan_to_num(-torch.inf), "amax")

    def logits(self, rows: Tensor, x: Tensor, *, in_budget: bool = True) -> Tensor:
        logits = self.model.logits(x) if len(x) else self.clean_logits[:0]
        self._count("queries", rows)
        self._review(rows, x, logits, in_budget)
        return logits

    def gradient(self, tracks: Tracks, x: Tensor, loss: Loss, *, in_budget: bool = True) -> tuple[Tensor, Tensor]:
        logits, gradient = self._differentiate(tracks, x, loss)
        self._count("gradients", tracks.rows)
        if (dead := _is_flat(gradient)).any():
            _, gradient[dead] = self._differentiate(tracks[dead], x[dead], loss, revive=True)
            self._count("dead", tracks.rows[dead])
            self._count("flat", tracks.rows[_is_flat(gradient)])
            gradient.nan_to_num_(0, 0, 0)
        self._review(tracks.rows, x, logits, in_budget)
        return logits, gradient

    def random(self, rows: Tensor, *shape: int) -> Tensor:
        draws = np.empty((len(rows), *shape), np.float32)
        images, counts = (values.tolist() for values in rows.unique_consecutive(return_counts=True))
        start = 0
        for image, count in zip(images, counts, strict=True):
            self._stream(image).random(dtype=np.float32, out=draws[start : start + count])
            start += count
        return torch.from_numpy(draws).to(self.clean.device)

    def reached(self, share: float) -> None:
        self.share = share

    def _differentiate(self, tracks: Tracks, x: Tensor, loss: Loss, revive: bool = False) -> tuple[Tensor, Tensor]:
        return self.model.gradient(x, lambda logits, part: loss(logits, tracks[part]), revive)

    def _share_of_margin(self, lead: Tensor) -> Tensor:
        return (1 - lead / self._clean_lead.clamp(max=-1e-20)).nan_to_num().clamp(0, 1)

    def _count(self, name: str, rows: Tensor) -> None:
        self.counts[name] += rows.bincount(minlength=len(self.clean))

    def _review(self, rows: Tensor, x: Tensor, logits: Tensor, in_budget: bool) -> None:
        """Hands the judge each image's most promising input."""
        lead = self.lead(logits, rows)
        is_number = lead.isfinite()
        is_promising, lead = (lead >= -self.slack) | ~is_number, lead.where(is_number, -torch.inf)
        if in_budget:
            if not self._logits_decide:
                is_promising |= lead > self._best_lead[rows]
            self._best_lead.scatter_reduce_(0, rows, lead, "amax")
        promising = (is_promising & self.standing[rows]).nonzero()[:, 0]
        if not len(promising):
            return
        promising = promising[Tracks(rows[promising]).best_of_each_image(lead[promising])]
        images = rows[promising].cpu().numpy()
        confirmed = self._judge(images, x[promising].cpu().numpy())
        for place, finding in confirmed.items():
            self._keep(int(images[place]), finding)
        is_confirmed = torch.zeros_like(promising, dtype=torch.bool)
        is_confirmed[list(confirmed)] = True
        if not self.minimises:
            self.standing[rows[promising[is_confirmed]]] = False
        if self.share > _LATE:
            self._count("late", rows[promising[is_confirmed]])
        if in_budget:
            self._count("denied", rows[promising[(lead[promising] > self.slack) & ~is_confirmed]])

    def _keep(self, image: int, finding: Finding) -> None:
        if image not in self.findings or finding.distance < self.findings[image].distance:
            self.findings[image] = finding
            if self.minimises:
                self.radius[image] = finding.distance


def _is_flat(gradient: Tensor) -> Tensor:
    size = torch.linalg.vector_norm(gradient.flatten(1), dim=1)
    return ~(size.isfinite() & (size > 0))
