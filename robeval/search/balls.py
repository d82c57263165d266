"""The geometry of each dense norm: where to start, which way to step, and how to stay inside."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from robeval.search.probe import Probe
from robeval.search.tracks import each
from robeval.spec.threats import L2, ROUNDING_SLACK, Linf, Threat


class Ball(ABC):
    """The inputs in [0, 1] within each clean image's radius."""

    dual: float  # the norm of a gradient that says how much a step of length 1 can gain

    def __init__(self, probe: Probe) -> None:
        self.probe, self.clean, self.levels = probe, probe.clean, probe.levels
        self._radius = each(probe.radius, probe.clean).clone()

    def radius(self, rows: Tensor, share: float = 1) -> Tensor:
        """Shaped to broadcast over images."""
        return (self._radius.index_select(0, rows) * share).float()

    def step(self, rows: Tensor, x: Tensor, gradient: Tensor, share: float) -> Tensor:
        """Moves `x`, in place, by this share of the radius in the steepest direction."""
        return x.addcmul_(self.direction(gradient), self.radius(rows, share))

    @abstractmethod
    def random_point(self, rows: Tensor) -> Tensor: ...

    @abstractmethod
    def direction(self, gradient: Tensor) -> Tensor:
        """The steepest step of length 1."""

    @abstractmethod
    def project(self, rows: Tensor, x: Tensor) -> Tensor:
        """Back inside; `x` may be overwritten."""

    @abstractmethod
    def length(self, change: Tensor) -> Tensor: ...

    @abstractmethod
    def fitted(self, change: Tensor, lengths: Tensor) -> Tensor:
        """In place, the nearest changes on the surfaces of balls of these radii."""

    @abstractmethod
    def rounded(self, rows: Tensor, x: Tensor) -> Tensor:
        """A near image of the data's depth, inside the ball where there is one."""

    def has_room_for_levels(self, rows: Tensor) -> Tensor:
        """Whether it holds another image of the data's depth. The nearest is one level away in one value."""
        return self.radius(rows, self.levels).flatten() >= 0.5

    def usable(self, gradient: Tensor, x: Tensor) -> Tensor:
        """Without the parts that push a black or white value out of [0, 1]."""
        return gradient * (x != (gradient > 0))


class Box(Ball):
    dual = 1

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        radius = self._radius.float()
        self.low, self.high = (self.clean - radius).clamp_(min=0), (self.clean + radius).clamp_(max=1)

    def random_point(self, rows: Tensor) -> Tensor:
        noise = self.probe.random(rows, *self.clean.shape[1:]).sub_(0.5).mul_(self.radius(rows, 2))
        return self.project(rows, noise.add_(self.clean[rows]))

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, rows: Tensor, x: Tensor) -> Tensor:
        return x.clamp_(self.low.index_select(0, rows), self.high.index_select(0, rows))

    def length(self, change: Tensor) -> Tensor:
        return change.flatten(1).abs().amax(1)

    def fitted(self, change: Tensor, lengths: Tensor) -> Tensor:
        return change.clamp_(each(-lengths, change), each(lengths, change))

    def rounded(self, rows: Tensor, x: Tensor) -> Tensor:
        slack = self.levels / 2 * ROUNDING_SLACK
        lowest, highest = (self.low[rows] * self.levels - slack).ceil(), (self.high[rows] * self.levels + slack).floor()
        return (x * self.levels).round_().clamp_(lowest, highest) / self.levels


class Sphere(Ball):
    dual = 2

    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self._radius *= 1 - 2e-5  # float32 sums over a large image err by more than the judge allows

    def random_point(self, rows: Tensor) -> Tensor:
        noise = self.direction(self.probe.normal(rows, *self.clean.shape[1:]))
        return self.project(rows, self.clean[rows] + noise * self.radius(rows))

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient / each(self.length(gradient).clamp_(min=1e-30), gradient)

    def project(self, rows: Tensor, x: Tensor) -> Tensor:
        clean = self.clean.index_select(0, rows)
        change = x.clamp_(0, 1).sub_(clean)  # clipping first, so that no budget is spent outside [0, 1]
        shrink = (self.length(change).clamp_(min=1e-30).reciprocal_() * self.radius(rows).flatten()).clamp_(max=1)
        return clean.addcmul_(change, each(shrink, change)).clamp_(0, 1)

    def length(self, change: Tensor) -> Tensor:
        return torch.linalg.vector_norm(change.flatten(1), dim=1)

    def fitted(self, change: Tensor, lengths: Tensor) -> Tensor:
        return change.mul_(each(lengths / self.length(change).clamp_(min=1e-30), change))

    def rounded(self, rows: Tensor, x: Tensor) -> Tensor:
        """Rounding changes the length, so this finds the largest multiple of the change that fits once rounded."""
        clean = self.clean[rows] * self.levels
        change = x * self.levels - clean
        fits = x.new_zeros(len(x))
        for halving in range(-1, 8):
            trial = fits + 0.5**halving
            length = self.length(clean.addcmul(change, each(trial, x)).round_().clamp_(0, self.levels).sub_(clean))
            fits = torch.where(length <= self.radius(rows, self.levels).flatten(), trial, fits)
        return clean.addcmul(change, each(fits, x)).round_().clamp_(0, self.levels) / self.levels


_BALLS: dict[type[Threat], type[Ball]] = {Linf: Box, L2: Sphere}


def ball_of(probe: Probe) -> Ball:
    return _BALLS[type(probe.threat)](probe)
