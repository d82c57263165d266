"""All that an attack sees of the model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from robeval.attacks.tracks import Tracks

RIVALS = 9  # the wrong classes that `auto` aims for, as in AutoAttack
Loss = Callable[[Tensor, Tracks], Tensor]  # logits and their tracks, to one number a track that the attack raises


class Probe(ABC):
    """Answers queries, counts them, and hands promising ones to the judge. An attack cannot grade itself."""

    clean: Tensor
    labels: Tensor
    clean_logits: Tensor
    norm: str
    budget: float
    target: int | None
    has_gradients: bool
    is_rough = False  # whether rounding inside the model makes its logits jitter
    levels = 255  # the data's steps from black to white
    slack = 0.0  # how far these logits may be from the file's
    standing: Tensor  # which images the judge has not yet seen broken

    @abstractmethod
    def logits(self, rows: Tensor, x: Tensor, *, in_budget: bool = True) -> Tensor:
        """Pass `in_budget=False` for inputs that may lie outside the threat, so that they count as no progress."""

    @abstractmethod
    def gradient(self, tracks: Tracks, x: Tensor, loss: Loss, *, in_budget: bool = True) -> tuple[Tensor, Tensor]:
        """The logits, and the gradient of the loss."""

    @abstractmethod
    def random(self, rows: Tensor, *shape: int) -> Tensor:
        """Uniform in [0, 1), from each image's own stream."""

    @abstractmethod
    def reached(self, share: float) -> None:
        """How far the current search has come."""

    def expect(self, rows: Tensor, leads: Tensor) -> None:  # noqa: B027
        """The leads that the gradients promise. Set beside what the search reaches, they show if the gradients lie."""

    @property
    def rows(self) -> Tensor:
        return self.standing.nonzero()[:, 0]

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
        """By how much the attack is winning: it succeeds above zero."""
        if self.target is None:
            return -_margin(logits, self.labels[rows])
        return _margin(logits, torch.full_like(rows, self.target))

    def rivals(self, rows: Tensor, most: int) -> Tensor:
        """(rows, count): the classes worth aiming for, nearest first."""
        if self.target is not None:
            return torch.full_like(rows, self.target)[:, None]
        wrong = self.clean_logits[rows].scatter(1, self.labels[rows, None], -torch.inf)
        return wrong.topk(min(most, wrong.shape[1] - 1)).indices

    def tracks_by_rival(self, most: int, skip: int = 0, fill: bool = False) -> Tracks:
        """With `fill`, fewer rivals than `most` are taken in turn until there are that many."""
        rivals = self.rivals(self.rows, most)
        rivals = (rivals.repeat(1, most) if fill else rivals)[:, skip:most]
        return Tracks(self.rows.repeat_interleave(rivals.shape[1]), rivals=rivals.flatten())

    def rival_lead(self, logits: Tensor, tracks: Tracks) -> Tensor:
        """The lead of each track's own rival. It ignores the logits' scale, so its gradient cannot vanish."""
        if self.target is not None:
            return self.lead(logits, tracks.rows)
        return (logits.gather(1, tracks.rivals[:, None]) - logits.gather(1, self.labels[tracks.rows, None]))[:, 0]

    def cross_entropy(self, logits: Tensor, tracks: Tracks) -> Tensor:
        if self.target is not None:
            return logits.log_softmax(1)[:, self.target]
        return torch.nn.functional.cross_entropy(logits, self.labels[tracks.rows], reduction="none")


def _margin(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0] - logits.scatter(1, classes[:, None], -torch.inf).amax(1)
