"""Tries recipes on a sample of the images, with as few passes through the model as will tell them apart."""

from dataclasses import replace

import numpy as np

from robeval.data.dataset import Dataset
from robeval.models.classifier import Classifier
from robeval.models.scores import UNDECIDED
from robeval.spec.progress import Advance
from robeval.spec.recipes import RECIPES, Recipe

_UNTRIED = -2
_USUAL_TRIES = 3  # an image, for the progress bar


class Trial:
    def __init__(
        self, classifier: Classifier, dataset: Dataset, labels: np.ndarray | None, resize: str | None, advance: Advance
    ) -> None:
        self.classifier, self.dataset, self._advance = classifier, dataset, advance
        self.resize, self.is_resize_stated = resize or "stretch", resize is not None
        self._indices = dataset.sample(int(np.clip(8_000_000 // classifier.shape.values, 48, 500)), 0)
        self.every = np.arange(len(self._indices))
        self.labels = np.empty(0, int) if labels is None else labels[self._indices]
        self._pixels: dict[str, np.ndarray] = {}
        self._predictions: dict[Recipe, np.ndarray] = {}
        self._tries = 0

    def pixels(self, resize: str) -> np.ndarray:
        if resize not in self._pixels:
            self._pixels[resize] = self.dataset.pixels(self._indices, self.classifier.shape, resize)
        return self._pixels[resize]

    def predictions(self, recipe: Recipe, places: np.ndarray | None = None) -> np.ndarray:
        places = self.every if places is None else places
        known = self._predictions.setdefault(recipe, np.full(len(self.every), _UNTRIED))
        if len(untried := places[known[places] == _UNTRIED]):
            known[untried] = self._classified(recipe, self.pixels(recipe.resize)[untried])
            self._tries += len(untried)
            self._advance(self._tries / (self._tries + _USUAL_TRIES * len(self.every)))
        return known[places]

    def _classified(self, recipe: Recipe, pixels: np.ndarray) -> np.ndarray | int:
        try:
            return replace(self.classifier, recipe=recipe).classify(pixels)[0]
        except Exception:
            if self.classifier.form.takes_any_values:
                raise
            return UNDECIDED  # so this is not its recipe

    def right(self, recipe: Recipe, places: np.ndarray | None = None) -> np.ndarray:
        return self.predictions(recipe, places) == (self.labels if places is None else self.labels[places])

    def candidates(self, resize: str) -> list[Recipe]:
        """The usual recipes, and last the images' own mean and deviation."""
        classifier, pixels = self.classifier, self.pixels(resize)
        mean, std = (tuple(np.round(f(axis=(0, 2, 3), dtype=float), 4).tolist()) for f in (pixels.mean, pixels.std))
        recipes = [classifier.recipe, *RECIPES.values(), *[Recipe(mean=mean, std=std)] * (min(std) > 0.01)]
        if classifier.form.is_integer:
            recipes = [classifier.recipe, replace(classifier.recipe, bgr=True)]
        if classifier.runtime.bgr:
            recipes = [replace(recipe, bgr=True) for recipe in recipes]
        fitting = [replace(recipe, resize=resize) for recipe in recipes if recipe.suits(classifier.shape.channels)]
        return list(dict.fromkeys(fitting)) or [classifier.recipe]

    def race(self, recipes: list[Recipe], places: np.ndarray, fewest_right: int = 0) -> dict[Recipe, float]:
        """Accuracies on these images, of the recipes that do not fall clearly behind or short on the way."""
        count = 4 if len(places) < 100 else 64
        while recipes and count < len(places):
            right = {recipe: self.right(recipe, places[:count]) for recipe in recipes}
            best, untried = max(right.values(), key=np.sum), len(places) - count
            hopeful = [recipe for recipe in recipes if right[recipe].sum() + untried >= fewest_right]
            recipes = [recipe for recipe in hopeful if not clearly_better(best, right[recipe], 1.8)]
            count *= 2
        return {recipe: float(self.right(recipe, places).mean()) for recipe in recipes}


def clearly_better(first: np.ndarray, second: np.ndarray, deviations: float) -> bool:
    """McNemar's test on which images each gets right."""
    return bool(first.sum() - second.sum() > deviations * np.sqrt((first != second).sum()))
