"""A model in pixel space: NCHW float32 in [0, 1] in, classes and logits out."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from robeval.models.inputs import Hints, InputForm
from robeval.models.runtime import Runtime
from robeval.models.scores import Output, as_logits, as_probabilities, output_kind
from robeval.spec.errors import InputError
from robeval.spec.images import Shape
from robeval.spec.recipes import Recipe

UNDECIDED = -1  # the prediction where the scores are not numbers


@dataclass(frozen=True)
class Classifier:
    runtime: Runtime
    form: InputForm
    output: Output
    classes: int
    recipe: Recipe
    threshold: float | None = None

    @classmethod
    def of(cls, runtime: Runtime, hints: Hints, threshold: float | None = None) -> "Classifier":
        """With plain preprocessing, until `dataclasses.replace` gives it the right recipe."""
        form = runtime.input_form(hints)
        scores = runtime.scores(form.trial_inputs(6))
        classes = max(2, scores.shape[1])
        if threshold is not None and classes != 2:
            raise InputError(f"--threshold is for models of two classes; {runtime.name} has {classes}.")
        plain = Recipe(scale=255, mean=(128,) if form.dtype == "int8" else (0,)) if form.is_integer else Recipe()
        return cls(runtime, form, output_kind(scores), classes, plain, threshold)

    @property
    def shape(self) -> Shape:
        return self.form.shape

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        """The decision of the unmodified file."""
        return self._decide(self.runtime.scores(self.inputs(pixels)))

    def classify(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Predictions and probabilities, in batches even where the file fixes its batch."""
        return self.classify_values(self.values(pixels))

    def classify_values(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scores = self.runtime.quick(self.form.cast(values), beneath=False)
        return self._decide(scores), as_probabilities(scores, self.output)

    def logits(self, pixels: np.ndarray) -> np.ndarray:
        """For a search: from beneath any softmax, and with the decision boundary where two logits are equal."""
        return self.search_logits(self.runtime.quick(self.inputs(pixels), beneath=True), np)

    def inputs(self, pixels: np.ndarray) -> np.ndarray:
        return self.form.cast(self.values(pixels))

    def values(self, pixels: np.ndarray) -> np.ndarray:
        """The inputs, before they are cast. They are an affine function of the pixels."""
        mean, std = (np.array(values, np.float32) for values in (self.recipe.mean, self.recipe.std))
        return self.normalised(pixels, mean, std)

    def normalised(self, pixels: Any, mean: Any, std: Any) -> Any:
        """For NumPy and torch alike; steps that change nothing are skipped."""
        recipe = self.recipe
        values = pixels[:, [2, 1, 0]] if recipe.bgr else pixels
        if recipe.scale != 1:
            values = values * recipe.scale
        if any(recipe.mean) or set(recipe.std) != {1}:
            values = values - mean.reshape(-1, 1, 1)
            values /= std.reshape(-1, 1, 1)
        return self.form.arrange(values)

    def search_logits(self, raw: Any, library: Any) -> Any:
        logits = as_logits(raw, self.output.is_bounded and not self.runtime.has_head, library)
        if self.threshold is None:
            return logits
        if self.output is Output.SIGMOIDS and self.runtime.has_head:
            logits = -library.logaddexp(library.zeros_like(logits), -logits)
        odds = math.log(self.threshold / (1 - self.threshold))
        return library.concatenate([logits[:, :1] + odds, logits[:, 1:]], 1)

    def _decide(self, scores: np.ndarray) -> np.ndarray:
        if self.threshold is not None:
            own = self.output in (Output.PROBABILITIES, Output.ONE_PROBABILITY)
            decisions = (scores if own else as_probabilities(scores, self.output))[:, -1] > self.threshold
        elif scores.shape[1] == 1:
            decisions = scores[:, 0] > (0.5 if self.output.is_bounded else 0)
        else:
            decisions = scores.argmax(axis=1)
        return np.where(np.isfinite(scores.max(axis=1)), decisions, UNDECIDED)
