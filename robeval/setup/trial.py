"""Tries recipes on a sample of the images, with as few passes through the model as will tell them apart."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from robeval.data.dataset import Dataset
from robeval.models.classifier import Classifier
from robeval.models.scores import UNDECIDED
from robeval.spec.progress import Advance
from robeval.spec.recipes import RECIPES, Recipe

Measure = Callable[[Recipe, np.ndarray], np.ndarray]  # a recipe's credit on each of some images

_UNTRIED = -2
_USUAL_TRIES = 3  # an image, for the progress bar


class Trial:
    """The sample takes from each class in turn, so that a common class cannot outvote the rest."""

    def __init__(self, classifier: Classifier, dataset: Dataset, labels: np.ndarray | None, advance: Advance) -> None:
        self.classifier, self.dataset, self._advance = classifier, dataset, advance
        self.resize = classifier.recipe.resize
        self._indices = dataset.sample(int(np.clip(8_000_000 // classifier.shape.values, 48, 500)), 0, evenly=True)
        self.every = np.arange(len(self._indices))
        self.labels = np.empty(0, int) if labels is None else labels[self._indices]
        self._pixels: dict[str, np.ndarray] = {}
        self._predictions: dict[Recipe, np.ndarray] = {}
        self._chances: dict[Recipe, np.ndarray] = {}  # of the last class
        self._tries = 0

    def pixels(self, resize: str) -> np.ndarray:
        if resize not in self._pixels:
            resizing = self.classifier.recipe.resizing._replace(resize=resize)
            self._pixels[resize] = self.dataset.pixels(self._indices, self.classifier.shape, resizing)
        return self._pixels[resize]

    def predictions(self, recipe: Recipe, places: np.ndarray | None = None) -> np.ndarray:
        places = self.every if places is None else places
        known = self._predictions.setdefault(recipe, np.full(len(self.every), _UNTRIED))
        chances = self._chances.setdefault(recipe, np.zeros(len(self.every)))
        if len(untried := places[known[places] == _UNTRIED]):
            known[untried], chances[untried] = self._classified(recipe, self.pixels(recipe.resize)[untried])
            self._tries += len(untried)
            self._advance(self._tries / (self._tries + _USUAL_TRIES * len(self.every)))
        return known[places]

    def _classified(self, recipe: Recipe, pixels: np.ndarray) -> tuple[Any, Any]:
        try:
            predictions, probabilities = replace(self.classifier, recipe=recipe).classify(pixels)
        except Exception:
            if self.classifier.form.takes_any_values:
                raise
            return UNDECIDED, 0  # so this is not its recipe
        return predictions, np.nan_to_num(probabilities[:, -1])

    def right(self, recipe: Recipe, places: np.ndarray | None = None) -> np.ndarray:
        return self.predictions(recipe, places) == (self.labels if places is None else self.labels[places])

    def credit(self, recipe: Recipe, places: np.ndarray | None = None) -> np.ndarray:
        """Each image's part in the mean recall. With two classes, half of it is its part in the AUC instead.

        A wrong recipe that only shifts the scores can suit a threshold better than the right one, but ranks no better.
        """
        places = self.every if places is None else places
        labels, right = self.labels[places], self.right(recipe, places)
        sizes = np.bincount(labels)
        weights = len(labels) / np.count_nonzero(sizes) / sizes[labels]
        if self.classifier.classes > 2 or np.count_nonzero(sizes) < 2:
            return weights * right
        chances = self._chances[recipe][places]
        right = max(right, (chances > 0.5) == labels, key=lambda flags: weights @ flags)  # at the threshold, or at none
        sides = np.subtract.outer(labels, labels)
        in_order = (1 + sides * np.sign(np.subtract.outer(chances, chances))) / 2
        return weights * (right + in_order.mean(axis=1, where=sides != 0)) / 2

    def candidates(self, resize: str) -> list[Recipe]:
        """The usual recipes, and last the images' own mean and deviation."""
        classifier, pixels = self.classifier, self.pixels(resize)
        mean, std = (tuple(np.round(f(axis=(0, 2, 3), dtype=float), 4).tolist()) for f in (pixels.mean, pixels.std))
        recipes = [classifier.recipe, *RECIPES.values()]
        if min(std) > 0.01:
            recipes.append(Recipe(mean=mean, std=std))
        if classifier.form.is_integer:
            recipes = [classifier.recipe, replace(classifier.recipe, bgr=True)]
        if classifier.runtime.description.bgr:
            recipes = [replace(recipe, bgr=True) for recipe in recipes]
        own = replace(classifier.recipe, resize=resize)
        fitting = [own.normalising_as(recipe) for recipe in recipes if recipe.suits(classifier.form.shape.channels)]
        return list(dict.fromkeys(fitting)) or [classifier.recipe]

    def race(self, recipes: list[Recipe], places: np.ndarray, measure: Measure, least: int = 0) -> dict[Recipe, float]:
        """Means on these images, of the recipes that do not fall clearly behind, or short of a sum, on the way."""
        count = 4 if len(places) < 100 else 64
        while recipes and count < len(places):
            values = {recipe: measure(recipe, places[:count]) for recipe in recipes}
            best, untried = max(values.values(), key=np.sum), len(places) - count
            hopeful = [recipe for recipe in recipes if values[recipe].sum() + untried >= least]
            recipes = [recipe for recipe in hopeful if not clearly_better(best, values[recipe], 1.8)]
            count *= 2
        return {recipe: float(measure(recipe, places).mean()) for recipe in recipes}


def clearly_better(first: np.ndarray, second: np.ndarray, deviations: float) -> bool:
    """A paired test on each image's credit. On right and wrong, it is McNemar's."""
    gains = first.astype(float) - second
    return bool(gains.sum() > deviations * np.linalg.norm(gains))
