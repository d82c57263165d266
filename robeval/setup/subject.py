"""What is measured: a model and its images, made to fit each other."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robeval.data.dataset import Dataset
from robeval.models.batches import best_batch
from robeval.models.classifier import Classifier
from robeval.setup.stamps import Stamps
from robeval.spec.checks import Check
from robeval.spec.recipes import Preprocessing


@dataclass
class Subject:
    classifier: Classifier
    dataset: Dataset
    labels: np.ndarray | None
    classes: list[str]
    preprocessing: Preprocessing
    files: Stamps
    demonstration: str | None = None
    size_is_guessed: bool = False  # from the pictures
    class_groups: list[str] | None = None  # as `--classes` gave them, if it joins labels
    checks: list[Check] = field(default_factory=list)

    @property
    def can_interpolate(self) -> bool:
        return len(self.dataset if self.labels is None else np.unique(self.labels)) > 1

    def pixels(self, indices: Any) -> np.ndarray:
        return self.dataset.pixels(indices, self.classifier.shape, self.classifier.recipe.resizing)

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Indices and pixels of every image."""
        every, size = np.arange(len(self.dataset)), 4 * best_batch(self.classifier.shape.values)
        for start in every[::size]:
            yield every[start : start + size], self.pixels(every[start : start + size])

    def take(self, indices: np.ndarray) -> "Subject":
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, dataset=self.dataset.take(indices), labels=labels)

    def trial_pixels(self) -> np.ndarray:
        """A few of the user's images, on which shortcuts are checked."""
        return self.pixels(self.dataset.sample(4 if self.classifier.shape.is_large else 8, 0))
