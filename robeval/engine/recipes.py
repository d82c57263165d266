"""Finds a model's preprocessing: from the user, from the file, or by trying the usual recipes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robeval.data.dataset import Dataset
from robeval.models.classifier import Classifier
from robeval.spec.errors import InputError
from robeval.spec.recipes import RECIPES, Recipe, imagenet_resize, named_recipe
from robeval.spec.settings import Settings

_NEAR_TIE = 0.02
_FEWEST_TO_GUESS = 30


@dataclass(frozen=True)
class Preprocessing:
    recipe: Recipe
    origin: str  # stated, metadata, inferred (from labels), guessed (without them) or assumed
    tried: dict[Recipe, float] = field(default_factory=dict)  # accuracy on a sample
    near_ties: list[Recipe] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {**self.recipe.to_json(), "origin": self.origin, "near_ties": [tie.to_json() for tie in self.near_ties]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Preprocessing":
        return cls(
            Recipe.from_json(stored), stored["origin"], {}, [Recipe.from_json(tie) for tie in stored["near_ties"]]
        )


def stated_preprocessing(settings: Settings, classifier: Classifier) -> Preprocessing | None:
    """By the user, or else by the file."""
    numbers = {key: value for key in ("scale", "mean", "std", "bgr") if (value := getattr(settings, key)) is not None}
    if settings.preprocess:
        recipe, origin = named_recipe(settings.preprocess, min(classifier.shape[1:])), "stated"
    elif numbers:
        recipe, origin = Recipe(), "stated"
    elif classifier.runtime.recipe:
        recipe, origin = classifier.runtime.recipe, "metadata"
    else:
        return None
    recipe = replace(recipe, **numbers, resize=settings.resize or recipe.resize)
    if not recipe.suits(classifier.shape.channels):
        raise InputError(f"The preprocessing ({recipe.flags()}) does not suit the model's {classifier.shape} input.")
    if classifier.form.is_integer and recipe.scale / max(recipe.std) < 16:
        raise InputError(f"The model takes {classifier.form.dtype} values, which {recipe.flags()} would round away.")
    return Preprocessing(recipe, origin)


class Trial:
    """A sample of the images, on which recipes are tried."""

    def __init__(self, classifier: Classifier, dataset: Dataset, resize: str | None) -> None:
        self.classifier, self.dataset, self.resize = classifier, dataset, resize
        self.indices = dataset.sample(int(np.clip(8_000_000 // classifier.shape.values, 48, 500)), 0)
        self._pixels: dict[str, np.ndarray] = {}
        self._predictions: dict[Recipe, np.ndarray] = {}

    def pixels(self, resize: str) -> np.ndarray:
        if resize not in self._pixels:
            self._pixels[resize] = self.dataset.pixels(self.indices, self.classifier.shape, resize)
        return self._pixels[resize]

    def predictions(self, recipe: Recipe, count: int | None = None) -> np.ndarray:
        known = self._predictions.get(recipe, np.empty(0, int))
        if len(pixels := self.pixels(recipe.resize)[len(known) : count]):
            known = np.concatenate([known, replace(self.classifier, recipe=recipe).classify(pixels)[0]])
        self._predictions[recipe] = known
        return known[:count]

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

    def race(self, recipes: list[Recipe], labels: np.ndarray, to_beat: Recipe | None = None) -> dict[Recipe, float]:
        """Accuracies on the whole sample, of the recipes that do not fall clearly behind on the way."""
        count = min(12, len(self.indices)) if len(self.indices) < 100 else 64
        while True:
            right = {recipe: self.predictions(recipe, count) == labels[self.indices[:count]] for recipe in recipes}
            if count >= len(self.indices):
                return {recipe: float(flags.mean()) for recipe, flags in right.items()}
            best = max(right.values(), key=np.sum)
            recipes = [
                recipe for recipe in recipes if not clearly_better(best, right[recipe], 1.8) or recipe == to_beat
            ]
            if to_beat:
                recipes = [
                    recipe for recipe in recipes if recipe == to_beat or right[recipe].sum() > right[to_beat].sum()
                ]
            count *= 2


def clearly_better(first: np.ndarray, second: np.ndarray, deviations: float) -> bool:
    """McNemar's test on which images each gets right."""
    return bool(first.sum() - second.sum() > deviations * np.sqrt((first != second).sum()))


def infer(trial: Trial, labels: np.ndarray) -> Preprocessing:
    tried = trial.race(trial.candidates(trial.resize or "stretch"), labels)
    # A rarer recipe must win by more than luck: it loses 0.1 points for each one ahead of it in the list.
    best = max(enumerate(tried), key=lambda entry: tried[entry[1]] - 0.001 * entry[0])[1]
    shape = trial.classifier.shape
    if not trial.resize and any(native[1:] != shape[1:] for native in trial.dataset.native_shapes()):
        cropped = replace(best, resize=imagenet_resize(min(shape[1:])))
        if shape.height == shape.width:
            tried |= trial.race([cropped], labels)
            best = cropped if tried[cropped] > tried[best] else best
    ties = [recipe for recipe in tried if recipe != best and tried[recipe] >= tried[best] - _NEAR_TIE]
    return Preprocessing(best, "inferred", tried, sorted(ties, key=lambda recipe: -tried[recipe]))


def guess(trial: Trial) -> Preprocessing:
    """Without labels: a wrong recipe herds the images into a few classes, so take the commonest that does not."""
    recipes = trial.candidates(trial.resize or "stretch")
    if len(trial.indices) < _FEWEST_TO_GUESS:
        return Preprocessing(recipes[0], "assumed")

    def classes_in_use(recipe: Recipe) -> float:
        shares = np.unique(trial.predictions(recipe), return_counts=True)[1] / len(trial.indices)
        return float(np.exp(-(shares * np.log(shares)).sum()))

    spread = {recipe: classes_in_use(recipe) for recipe in recipes}
    return Preprocessing(next(recipe for recipe in recipes if spread[recipe] >= 0.93 * max(spread.values())), "guessed")


def better_than(stated: Recipe, trial: Trial, labels: np.ndarray) -> dict[Recipe, float]:
    """The stated recipe's accuracy on the sample, and that of a clearly better one if there is one."""
    tried = trial.race(list(dict.fromkeys([stated, *trial.candidates(stated.resize)])), labels, to_beat=stated)
    best = max(tried, key=lambda recipe: tried[recipe])
    right = [trial.predictions(recipe) == labels[trial.indices] for recipe in (best, stated)]
    clear = tried[best] >= tried[stated] + 0.05 and clearly_better(right[0], right[1], 2.5)
    return {recipe: tried[recipe] for recipe in ([stated, best] if clear else [stated])}
