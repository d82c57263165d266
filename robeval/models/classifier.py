"""A model in pixel space: NCHW float32 in [0, 1] in, classes and logits out."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robeval.models.inputs import Hints, InputForm
from robeval.models.runtime import Runtime
from robeval.models.scores import Output, as_probabilities
from robeval.spec.images import Shape
from robeval.spec.recipes import Recipe


@dataclass(frozen=True)
class Classifier:
    runtime: Runtime
    form: InputForm
    recipe: Recipe

    @classmethod
    def of(cls, runtime: Runtime, hints: Hints) -> "Classifier":
        """With plain preprocessing, until `dataclasses.replace` gives it the right recipe."""
        form = runtime.input_form(hints)
        plain = Recipe(scale=255, mean=(128,) if form.dtype == "int8" else (0,)) if form.is_integer else Recipe()
        return cls(runtime, form, plain)

    @property
    def shape(self) -> Shape:
        """Of the pixels that are attacked."""
        return self.form.shape._replace(channels=1) if self.recipe.grey else self.form.shape

    @property
    def classes(self) -> int:
        return self.runtime.classes

    @property
    def output(self) -> Output:
        return self.runtime.decision.output

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        """The decision of the unmodified file."""
        return self.runtime.decision.of(self.runtime.scores(self.inputs(pixels)))

    def classify(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predictions and probabilities, in batches even where the file fixes its batch."""
        return self.classify_values(self.values(pixels))

    def classify_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self.runtime.quick_scores(self.form.cast(values))
        return self.runtime.decision.of(scores), as_probabilities(scores, self.output)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """For a search: from before any post-processing, and with the decision boundary where two logits are equal."""
        return self.runtime.logits(self.inputs(pixels))

    def inputs(self, pixels: np.ndarray) -> np.ndarray:
        return self.form.cast(self.values(pixels))

    def values(self, pixels: np.ndarray) -> np.ndarray:
        """The inputs, before they are cast. They are an affine function of the pixels."""
        mean, std = (np.array(values, np.float32) for values in (self.recipe.mean, self.recipe.std))
        return self.normalised(pixels, mean, std)

    def normalised(self, pixels: Any, mean: Any, std: Any) -> Any:
        """For NumPy and torch alike; steps that change nothing are skipped."""
        recipe = self.recipe
        values = pixels[:, [0] * self.form.shape.channels] if recipe.grey else pixels
        if recipe.bgr:
            values = values[:, [2, 1, 0]]
        if recipe.scale != 1:
            values = values * recipe.scale
        if any(recipe.mean) or set(recipe.std) != {1}:
            values = values - mean.reshape(-1, 1, 1)
            values /= std.reshape(-1, 1, 1)
        return self.form.arrange(values)
