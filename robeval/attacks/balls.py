"""The geometry of each dense norm: where to start, which way to step, and how to stay inside."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from robeval.attacks.probe import Probe
from robeval.attacks.tracks import each
from robeval.spec.threats import ROUNDING_SLACK


class Ball(ABC):
    """The inputs in [0, 1] within the budget of each clean image."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.clean, self.radius = probe, probe.clean, probe.budget
        self.levels = probe.levels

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
    def rounded(self, rows: Tensor, x: Tensor) -> Tensor:
        """A near image of the data's depth, inside the ball where there is one."""

    def usable(self, gradient: Tensor, x: Tensor) -> Tensor:
        """Without the parts that push a black or white value out of [0, 1]."""
        return gradient * (x != (gradient > 0))


class Box(Ball):
    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self.low, self.high = (self.clean - self.radius).clamp_(min=0), (self.clean + self.radius).clamp_(max=1)

    def random_point(self, rows: Tensor) -> Tensor:
        noise = self.probe.random(rows, *self.clean.shape[1:]).sub_(0.5).mul_(2 * self.radius)
        return self.project(rows, noise.add_(self.clean[rows]))

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, rows: Tensor, x: Tensor) -> Tensor:
        return x.clamp_(self.low.index_select(0, rows), self.high.index_select(0, rows))

    def length(self, change: Tensor) -> Tensor:
        return change.flatten(1).abs().amax(1)

    def rounded(self, rows: Tensor, x: Tensor) -> Tensor:
        slack = self.levels / 2 * ROUNDING_SLACK
        lowest, highest = (self.low[rows] * self.levels - slack).ceil(), (self.high[rows] * self.levels + slack).floor()
        return (x * self.levels).round_().clamp_(lowest, highest) / self.levels


class Sphere(Ball):
    def __init__(self, probe: Probe) -> None:
        super().__init__(probe)
        self.radius *= 1 - 2e-5  # float32 sums over a large image err by more than the judge allows

    def random_point(self, rows: Tensor) -> Tensor:
        noise = self.direction(self.probe.normal(rows, *self.clean.shape[1:]))
        return self.project(rows, self.clean[rows] + noise * self.radius)

    def direction(self, gradient: Tensor) -> Tensor:
        return gradient / each(self.length(gradient).clamp_(min=1e-30), gradient)

    def project(self, rows: Tensor, x: Tensor) -> Tensor:
        clean = self.clean.index_select(0, rows)
        change = x.clamp_(0, 1).sub_(clean)  # clipping first, so that no budget is spent outside [0, 1]
        shrink = (self.radius / self.length(change).clamp_(min=1e-30)).clamp_(max=1)
        return clean.addcmul_(change, each(shrink, change)).clamp_(0, 1)

    def length(self, change: Tensor) -> Tensor:
        return torch.linalg.vector_norm(change.flatten(1), dim=1)

    def rounded(self, rows: Tensor, x: Tensor) -> Tensor:
        """Rounding changes the length, so this finds the largest multiple of the change that fits once rounded."""
        clean = self.clean[rows] * self.levels
        change = x * self.levels - clean
        fits = x.new_zeros(len(x))
        for halving in range(-1, 8):
            trial = fits + 0.5**halving
            length = self.length(clean.addcmul(change, each(trial, x)).round_().clamp_(0, self.levels).sub_(clean))
            fits = torch.where(length <= self.radius * self.levels, trial, fits)
        return clean.addcmul(change, each(fits, x)).round_().clamp_(0, self.levels) / self.levels


def ball_of(probe: Probe) -> Ball:
    return Box(probe) if probe.norm == "linf" else Sphere(probe)
