"""The probe that attacks are given: batching, counting and verification, written once."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from robeval.attacks.probe import Loss, Probe
from robeval.attacks.tracks import Tracks
from robeval.engine.judge import Finding, judge
from robeval.engine.searcher import Searcher
from robeval.spec.images import pixel_hash, stream
from robeval.spec.progress import Advance, ignore
from robeval.spec.threats import Threat

_TYPICAL_STEPS = 15
_LATE = 0.9  # the share of a search after which a success suggests that more steps would find more
# A gradient is dead where the true one is zero or not finite, and flat if passing through dead layers does not help.
_COUNTS = ("queries", "gradients", "dead", "flat", "denied", "late")


class JudgedProbe(Probe):
    is_open_ended = False  # whether the search is many loops, so that the share of one says little about the whole
    _steps = 0

    def __init__(
        self,
        searcher: Searcher,
        pixels: np.ndarray,
        labels: np.ndarray,
        threat: Threat,
        target: int | None = None,
        seed: object = 0,
        advance: Advance = ignore,
    ) -> None:
        self.searcher, self.threat, self.target, self.advance = searcher, threat, target, advance
        self.norm, self.budget, self.has_gradients = threat.norm, threat.budget, searcher.twin is not None
        self.findings: dict[int, Finding] = {}
        self.share, self.slack, self.is_rough = 0.0, searcher.slack, searcher.classifier.runtime.is_quantised
        self.levels = searcher.classifier.recipe.levels
        self._logits_decide = searcher.classifier.runtime.readout.is_exact

        # The judge keeps its own copies, which no attack can reach through the tensors.
        self._judge: Callable[[np.ndarray, np.ndarray], dict[int, Finding]] = lambda rows, inputs: judge(
            searcher.classifier, threat, target, pixels[rows], labels[rows], inputs
        )
        self._stream = cache(lambda image: stream(seed, pixel_hash(pixels[image])))
        self.clean, self.labels = (torch.tensor(values, device=searcher.device) for values in (pixels, labels))
        self.clean_logits = searcher.logits(self.clean)
        self.standing = self.labels != (-1 if target is None else target)

        every = torch.arange(len(pixels), device=searcher.device)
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
        logits = self.searcher.logits(x) if len(x) else self.clean_logits[:0]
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
        self.share, self._steps = share, self._steps + 1
        done = self._steps / (self._steps + _TYPICAL_STEPS) if self.is_open_ended else share
        self.advance(len(self.findings) + done * (len(self.clean) - len(self.findings)))

    def _differentiate(self, tracks: Tracks, x: Tensor, loss: Loss, revive: bool = False) -> tuple[Tensor, Tensor]:
        return self.searcher.gradient(x, lambda logits, part: loss(logits, tracks[part]), revive)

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
        self.findings |= {int(images[place]): finding for place, finding in confirmed.items()}
        fallen = rows[promising[list(confirmed)]]
        self.standing[fallen] = False
        if self.share > _LATE:
            self._count("late", fallen)
        if in_budget:
            fooled_twin = rows[promising[lead[promising] > self.slack]]
            self._count("denied", fooled_twin[self.standing[fooled_twin]])


def _is_flat(gradient: Tensor) -> Tensor:
    size = torch.linalg.vector_norm(gradient.flatten(1), dim=1)
    return ~(size.isfinite() & (size > 0))
