"""All that an attack sees of the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from robeval.search.tracks import Tracks
from robeval.spec.images import Shape
from robeval.spec.task import Task
from robeval.spec.threats import Threat

RIVALS = 9  # the wrong classes that `auto` aims for, as in AutoAttack
Loss = Callable[[Tensor, Tracks], Tensor]  # logits and their tracks, to one number a track that the attack raises


class Probe(ABC):
    """Answers queries, counts them, and hands promising ones to the judge. An attack cannot grade itself."""

    clean: Tensor
    labels: Tensor
    clean_logits: Tensor
    threat: Threat
    task: Task
    budget: float  # the largest radius
    radius: Tensor  # each image's own budget, in float64
    has_gradients: bool
    is_rough = False  # whether rounding inside the model makes its logits jitter
    levels = 255  # the data's steps from black to white
    slack = 0.0  # how far these logits may be from the file's
    standing: Tensor  # the images that are still searched

    @abstractmethod
    def logits(self, rows: Tensor, x: Tensor, *, in_budget: bool = True) -> Tensor:
        """Pass `in_budget=False` for inputs that may lie outside the threat, so that they count as no progress."""

    @abstractmethod
    def gradient(
        self, tracks: Tracks, x: Tensor, loss: Loss, *, in_budget: bool = True, cheap: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of the loss. `cheap` allows a faster pass, which errs by a hundredth or two."""

    @abstractmethod
    def random(self, rows: Tensor, *shape: int) -> Tensor:
        """Uniform in [0, 1), from each image's own stream."""

    def reached(self, share: float) -> None:  # noqa: B027
        """How far the current loop has come."""

    def expect(self, rows: Tensor, leads: Tensor) -> None:  # noqa: B027
        """The leads that the gradients promise. Set beside what the search reaches, they show if the gradients lie."""

    @property
    def rows(self) -> Tensor:
        return self.standing.nonzero()[:, 0]

    @property
    def is_large(self) -> bool:
        return Shape(*self.clean.shape[1:]).is_large

    def steps(self, count: int, tracks: Tracks) -> Iterator[int]:
        """Counts steps while any track is left, and drops the tracks of images that have fallen."""
        for step in range(count):
            tracks.keep(self.standing[tracks.rows])
            if not len(tracks):
                return
            self.reached((step + 1) / count)
            yield step

    def on_levels(self, values: Tensor) -> Tensor:
        """The nearest that an image file of the data's depth can hold."""
        return (values.clamp(0, 1) * self.levels).round_() / self.levels

    def integers(self, rows: Tensor, below: int, *shape: int) -> Tensor:
        return (self.random(rows, *shape) * below).long().clamp_(max=below - 1)

    def normal(self, rows: Tensor, *shape: int) -> Tensor:
        return torch.special.ndtri(self.random(rows, *shape).clamp_(min=1e-7))

    def lead(self, logits: Tensor, rows: Tensor) -> Tensor:
        return self.task.lead(logits, self.labels[rows])

    def rivals(self, rows: Tensor, most: int) -> Tensor:
        return self.task.rivals(self.clean_logits[rows], self.labels[rows], most)

    def tracks_by_rival(self, most: int, skip: int = 0, fill: bool = False) -> Tracks:
        """With `fill`, fewer rivals than `most` are taken in turn until there are that many."""
        rivals = self.rivals(self.rows, most)
        rivals = (rivals.repeat(1, most) if fill else rivals)[:, skip:most]
        return Tracks(self.rows.repeat_interleave(rivals.shape[1]), rivals=rivals.flatten())

    def rival_lead(self, logits: Tensor, tracks: Tracks) -> Tensor:
        return self.task.rival_lead(logits, self.labels[tracks.rows], tracks.rivals)

    def cross_entropy(self, logits: Tensor, tracks: Tracks) -> Tensor:
        return self.task.cross_entropy(logits, self.labels[tracks.rows])
