"""What "fooled" means. The judge's methods take NumPy arrays, and the attacks' take tensors."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Task:
    """Any wrong answer fools the model. A two-class threshold is already in the predictions and the logits."""

    def can_fail(self, labels: np.ndarray) -> np.ndarray:
        return np.ones(len(labels), bool)

    def is_fooled(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return predictions != labels

    def rival_count(self, classes: int) -> int:
        return classes - 1

    def rivals(self, logits: "Tensor", labels: "Tensor", most: int) -> "Tensor":
        """(images, count): the classes worth aiming for, nearest first."""
        wrong = logits.scatter(1, labels[:, None], -math.inf)
        return wrong.topk(min(most, self.rival_count(logits.shape[1]))).indices

    def lead(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """By how much the attack is winning: it succeeds above zero."""
        return -_margin(logits, labels)

    def rival_lead(self, logits: "Tensor", labels: "Tensor", rivals: "Tensor") -> "Tensor":
        """The lead of one rival. Unlike a probability's, its gradient does not vanish with the logits' scale."""
        return _picked(logits, rivals) - _picked(logits, labels)

    def cross_entropy(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        return -_picked(logits.log_softmax(1), labels)


@dataclass(frozen=True)
class Targeted(Task):
    """Only one wrong answer does, or scores that are not numbers."""

    target: int

    def can_fail(self, labels: np.ndarray) -> np.ndarray:
        return labels != self.target

    def is_fooled(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (predictions != labels) & ((predictions == self.target) | (predictions < 0))

    def rival_count(self, classes: int) -> int:
        return 1

    def rivals(self, logits: "Tensor", labels: "Tensor", most: int) -> "Tensor":
        return labels.new_full((len(labels), 1), self.target)

    def lead(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        return _margin(logits, labels.new_full(labels.shape, self.target))

    def rival_lead(self, logits: "Tensor", labels: "Tensor", rivals: "Tensor") -> "Tensor":
        return self.lead(logits, labels)

    def cross_entropy(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        return logits.log_softmax(1)[:, self.target]


def _picked(logits: "Tensor", classes: "Tensor") -> "Tensor":
    return logits.gather(1, classes[:, None])[:, 0]


def _margin(logits: "Tensor", classes: "Tensor") -> "Tensor":
    return _picked(logits, classes) - logits.scatter(1, classes[:, None], -math.inf).amax(1)
