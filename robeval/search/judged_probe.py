"""The probe that attacks are given: batching, counting and verification, written once."""

from collections.abc import Callable
from copy import copy
from functools import cache

import numpy as np
import torch
from torch import Tensor

from robeval.models.twin.feature_map import FeatureMap
from robeval.search.judge import Finding, judge
from robeval.search.model import SearchModel
from robeval.search.probe import Loss, Probe
from robeval.search.tracks import Tracks
from robeval.spec import deadline
from robeval.spec.images import pixel_hash, stream
from robeval.spec.task import Task
from robeval.spec.threats import ROUNDING_SLACK, Threat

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
    ) -> None:
        self.model, self.threat, self.task = model, threat, task
        self.has_gradients = model.twin is not None and not black_box
        self.findings: dict[int, Finding] = {}
        self.share, self.slack, self.is_rough = 0.0, model.slack, model.classifier.runtime.is_quantised
        self.levels = model.classifier.recipe.levels
        self._logits_decide = model.classifier.runtime.readout.is_exact

        # The judge keeps its own copies, which no attack can reach through the tensors.
        self._judge: Callable[[Threat, np.ndarray, np.ndarray], dict[int, Finding]] = lambda threat, rows, inputs: (
            judge(model.classifier, threat, task, pixels[rows], labels[rows], inputs)
        )
        self._stream = cache(lambda image: stream(seed, pixel_hash(pixels[image])))
        self.clean, self.labels = (torch.tensor(values, device=model.device) for values in (pixels, labels))
        self.clean_logits = model.logits(self.clean)
        self.standing = torch.tensor(task.can_fail(labels), device=model.device)
        self.radius = torch.full([len(pixels)], threat.budget, dtype=torch.float64, device=model.device)

        self.budget = threat.budget
        self.distance = torch.full_like(self.radius, torch.inf)  # of each image's least confirmed example
        self.least_seen = self.distance.clone()  # of any input that seemed to fool the model, within the budget or not

        every = torch.arange(len(pixels), device=model.device)
        self._clean_lead = self.lead(self.clean_logits, every)
        self._best_lead, self._expected_lead = self._clean_lead.clone(), self._clean_lead.clone()
        self.counts = {name: torch.zeros_like(every) for name in _COUNTS}

    @property
    def closed(self) -> Tensor:
        """The share of each image's margin that the search has closed, up to 1."""
        return self._share_of_margin(self._best_lead).maximum(self._share_of_size())

    @property
    def promised(self) -> Tensor:
        """A search that comes down from larger examples relies on no promise, so it cannot be surprised."""
        return self._share_of_margin(self._expected_lead).maximum(self._share_of_size())

    def expect(self, rows: Tensor, leads: Tensor) -> None:
        self._expected_lead.scatter_reduce_(0, rows, leads.nan_to_num(-torch.inf), "amax")

    def logits(self, rows: Tensor, x: Tensor, *, in_budget: bool = True) -> Tensor:
        logits = self.peek(rows, x)
        self._review(rows, x, logits, in_budget)
        return logits

    def gradient(
        self, tracks: Tracks, x: Tensor, loss: Loss, *, in_budget: bool = True, cheap: bool = False
    ) -> tuple[Tensor, Tensor]:
        logits, gradient = self.explore(tracks, x, loss, cheap)
        self._review(tracks.rows, x, logits, in_budget, is_rough=cheap and self.model.cheap_twin is not None)
        return logits, gradient

    def explore(self, tracks: Tracks, x: Tensor, loss: Loss, cheap: bool = False) -> tuple[Tensor, Tensor]:
        """A gradient whose input the judge does not see. A search for the least change passes many that would do."""
        logits, gradient = self._differentiate(tracks, x, loss, cheap=cheap)
        self._count("gradients", tracks.rows)
        if (dead := _is_flat(gradient)).any():
            _, gradient[dead] = self._differentiate(tracks[dead], x[dead], loss, revive=True)
            self._count("dead", tracks.rows[dead])
            self._count("flat", tracks.rows[_is_flat(gradient)])
            gradient.nan_to_num_(0, 0, 0)
        return logits, gradient

    def peek(self, rows: Tensor, x: Tensor, cheap: bool = False) -> Tensor:
        """Logits whose input the judge does not see."""
        self._count("queries", rows)
        return self.model.logits(x, cheap) if len(x) else self.clean_logits[:0]

    @property
    def feature_map(self) -> FeatureMap:
        assert self.model.feature_map
        return self.model.feature_map

    def features(self, rows: Tensor, x: Tensor) -> Tensor:
        deadline.check()
        self._count("queries", rows)
        return self.feature_map.features(x)

    def feature_slopes(self, rows: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The lead, and its gradient at the features."""
        logits, slopes = self.model.feature_gradient(x, lambda logits: self.lead(logits, rows))
        self._count("gradients", rows)
        for name in ("dead", "flat"):
            self._count(name, rows[_is_flat(slopes)])
        return self.lead(logits, rows), slopes

    def offer(self, rows: Tensor, x: Tensor) -> Tensor:
        """Which of these inputs the judge confirms. Each image keeps its least example, and none retires."""
        images = rows.cpu().numpy()
        confirmed = self._judge(self.threat, images, x.cpu().numpy()) if len(x) else {}
        for place, finding in confirmed.items():
            if (image := int(images[place])) not in self.findings or finding.distance < self.findings[image].distance:
                self.findings[image], self.distance[image] = finding, finding.distance
        return torch.tensor([place in confirmed for place in range(len(rows))], dtype=torch.bool, device=rows.device)

    def offer_smaller(self, rows: Tensor, x: Tensor, sizes: Tensor) -> None:
        """Of inputs that seem to fool the model, one for each image. Those beyond the budget show how near it came."""
        self.least_seen[rows] = self.least_seen[rows].minimum(sizes)
        is_due = (sizes < self.distance[rows]) & self.threat.allows(sizes)
        self.offer(rows[is_due], x[is_due])
        self.standing &= self.distance > self.radius + ROUNDING_SLACK

    def aim(self, rows: Tensor, radius: Tensor) -> None:
        """Searches these images alone from now on, each until it has an example within its radius."""
        self.radius[rows], self.budget = radius.to(self.radius), float(radius.max())
        self.standing = torch.zeros_like(self.standing).index_fill_(0, rows, True)

    def without_budget(self) -> "JudgedProbe":
        """For the same search and counts, but with examples of its own, of any size."""
        other = copy(self)
        other.threat, other.findings = Threat.parse(self.threat.kind), {}
        other.distance, other.least_seen = (torch.full_like(self.radius, torch.inf) for _ in range(2))
        other.standing, other.radius = self.standing.clone(), self.radius.clone()
        other._best_lead, other._expected_lead = self._clean_lead.clone(), self._clean_lead.clone()
        return other

    def examples(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([self.findings[row].example for row in rows.tolist()])).to(self.clean)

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

    def _differentiate(
        self, tracks: Tracks, x: Tensor, loss: Loss, revive: bool = False, cheap: bool = False
    ) -> tuple[Tensor, Tensor]:
        return self.model.gradient(x, lambda logits, part: loss(logits, tracks[part]), revive, cheap)

    def _share_of_margin(self, lead: Tensor) -> Tensor:
        return (1 - lead / self._clean_lead.clamp(max=-1e-20)).nan_to_num().clamp(0, 1)

    def _share_of_size(self) -> Tensor:
        return (self.radius / self.least_seen).clamp(max=1).float()

    def _count(self, name: str, rows: Tensor) -> None:
        self.counts[name] += rows.bincount(minlength=len(self.clean))

    def _review(self, rows: Tensor, x: Tensor, logits: Tensor, in_budget: bool, is_rough: bool = False) -> None:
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
        images, is_confirmed = rows[promising], self.offer(rows[promising], x[promising])
        fallen = images[is_confirmed & (self.distance[images] <= self.radius[images] + ROUNDING_SLACK)]
        self.standing[fallen] = False
        if self.share > _LATE:
            self._count("late", fallen)
        if in_budget and not is_rough:
            self._count("denied", images[(lead[promising] > self.slack) & ~is_confirmed])


def _is_flat(gradient: Tensor) -> Tensor:
    size = torch.linalg.vector_norm(gradient.flatten(1), dim=1)
    return ~(size.isfinite() & (size > 0))
