"""Finds a model's preprocessing: from the user, from the file, or by trying the usual recipes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from robeval.engine.trial import Trial, clearly_better
from robeval.models.classifier import Classifier
from robeval.spec.errors import InputError
from robeval.spec.recipes import Recipe, imagenet_resize, named_recipe
from robeval.spec.settings import Settings

_NEAR_TIE = 0.02
_CLEAR_GAIN, _CLEAR_DEVIATIONS = 0.05, 2.5
_FEWEST_TO_GUESS = 30


@dataclass(frozen=True)
class Preprocessing:
    recipe: Recipe
    origin: str  # stated, metadata, inferred (from labels), guessed (without them) or assumed
    near_ties: list[Recipe] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {**self.recipe.to_json(), "origin": self.origin, "near_ties": [tie.to_json() for tie in self.near_ties]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Preprocessing":
        return cls(Recipe.from_json(stored), stored["origin"], [Recipe.from_json(tie) for tie in stored["near_ties"]])


def stated_preprocessing(settings: Settings, classifier: Classifier) -> Preprocessing | None:
    """By the user, or else by the file."""
    numbers = {key: value for key in ("scale", "mean", "std", "bgr") if (value := getattr(settings, key)) is not None}
    if settings.preprocess:
        recipe, origin = named_recipe(settings.preprocess, *classifier.shape[1:]), "stated"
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


def infer(trial: Trial, favourite: Recipe | None) -> Preprocessing:
    """The `favourite`, which is that of a model to be compared, loses only to a clearly better recipe."""
    shape, resizes = trial.classifier.shape, [trial.resize]
    if not trial.is_resize_stated and any(native[1:] != shape[1:] for native in trial.dataset.native_shapes()):
        resizes.append(imagenet_resize(*shape[1:]))
    fits = favourite and favourite.resize in resizes and favourite.suits(shape.channels)
    favourites = [favourite] if favourite and fits and not trial.classifier.form.is_integer else []
    return _most_accurate(trial, resizes, favourites) if len(trial.labels) else _guess(trial, favourites)


def _most_accurate(trial: Trial, resizes: list[str], favourites: list[Recipe]) -> Preprocessing:
    tried = trial.race(trial.candidates(trial.resize), trial.every)
    # A rarer recipe must win by more than luck: it loses 0.1 points for each one ahead of it in the list.
    best = max(enumerate(tried), key=lambda entry: tried[entry[1]] - 0.001 * entry[0])[1]
    variants = [replace(best, resize=resize) for resize in resizes]
    tried |= {recipe: float(trial.right(recipe).mean()) for recipe in variants + favourites}
    best = max(variants, key=lambda recipe: tried[recipe])
    plausible = [
        recipe
        for recipe in sorted(tried, key=lambda recipe: -tried[recipe])
        if tried[recipe] >= tried[best] - _NEAR_TIE
        or not clearly_better(trial.right(best), trial.right(recipe), _CLEAR_DEVIATIONS)
    ]
    best = next((recipe for recipe in favourites if recipe in plausible), best)
    return Preprocessing(best, "inferred", [recipe for recipe in plausible if recipe != best])


def _guess(trial: Trial, favourites: list[Recipe]) -> Preprocessing:
    """Without labels: a wrong recipe herds the images into a few classes, so take the commonest that does not."""
    recipes = favourites + trial.candidates(trial.resize)
    if len(trial.every) < _FEWEST_TO_GUESS:
        return Preprocessing(recipes[0], "assumed")

    def classes_in_use(recipe: Recipe) -> float:
        shares = np.unique(trial.predictions(recipe), return_counts=True)[1] / len(trial.every)
        return float(np.exp(-(shares * np.log(shares)).sum()))

    spread = {recipe: classes_in_use(recipe) for recipe in recipes}
    return Preprocessing(next(recipe for recipe in recipes if spread[recipe] >= 0.93 * max(spread.values())), "guessed")


def better_than(stated: Recipe, trial: Trial) -> dict[Recipe, float]:
    """The accuracies of the stated recipe and of a clearly better one; or nothing."""
    right = trial.right(stated)
    # A better recipe must mend so many of the mistakes. Most fail at that, on a fraction of the sample.
    gain = math.ceil(max(_CLEAR_GAIN * len(right), _CLEAR_DEVIATIONS**2))
    mistakes = np.flatnonzero(~right)
    mending = trial.race(trial.candidates(stated.resize), mistakes, gain) if len(mistakes) >= gain else {}
    hopeful = [recipe for recipe, share in mending.items() if round(share * len(mistakes)) >= gain]
    tried = trial.race(hopeful, trial.every)
    best = max(tried, key=lambda recipe: tried[recipe], default=stated)
    if trial.right(best).sum() - right.sum() < gain or not clearly_better(trial.right(best), right, _CLEAR_DEVIATIONS):
        return {}
    return {stated: float(right.mean()), best: tried[best]}
