"""Finds a model's preprocessing: from the user, from the file, or by trying the usual recipes."""

import math
from dataclasses import replace

import numpy as np

from robeval.data.dataset import Dataset
from robeval.models.classifier import Classifier
from robeval.models.metadata.description import Description
from robeval.setup.trial import Trial, clearly_better
from robeval.spec.errors import InputError
from robeval.spec.images import Shape
from robeval.spec.recipes import Preprocessing, Recipe, Resizing, imagenet_resize, named_recipe
from robeval.spec.settings import Settings, given

_NEAR_TIE = 0.02
_CLEAR_GAIN, _CLEAR_DEVIATIONS = 0.05, 2.5
_FEWEST_TO_GUESS = 30


def fitting_description(classifier: Classifier) -> Description:
    """Files beside a model may be those of another model."""
    description, shape = classifier.runtime.description, classifier.form.shape
    if description.class_count and max(description.class_count, 2) != classifier.classes:
        fault = f"it is for {description.class_count:,} classes, and the model has {classifier.classes:,}"
    elif description.size and description.size != shape[1:]:
        fault = "it is for {}x{} pixels, and the model runs at {}x{}".format(*description.size, *shape[1:])
    else:
        return description
    names = description.class_names if not description.class_count else None
    return Description(description.source, class_names=names, fault=fault)


def pixel_recipe(
    settings: Settings, classifier: Classifier, description: Description, dataset: Dataset, natives: tuple[Shape, ...]
) -> Recipe:
    """All that comes before the normalisation: from the flags, else from the model's metadata."""
    recipe = (description.recipe or Recipe()).normalising_as(classifier.recipe)
    shape = classifier.form.shape
    if all(native[1:] == shape[1:] for native in natives):
        # Production crops files of the model's size like any others. Arrays of that size have been through it.
        if not dataset.source.encoded:
            recipe = replace(recipe, resize="stretch")
        elif recipe.resize.isdigit() and shape.height == shape.width:
            recipe = replace(recipe, resize=f"{recipe.resize}x{recipe.resize}")
    stated = given({key: getattr(settings, key) for key in (*Resizing._fields, "grey")})
    return replace(recipe, **stated, **settings.reading._asdict(), levels=dataset.levels)


def stated_preprocessing(settings: Settings, classifier: Classifier, description: Description) -> Preprocessing | None:
    """By the user, or else by the file."""
    numbers = given({key: getattr(settings, key) for key in ("scale", "mean", "std", "bgr")})
    recipe, shape = classifier.recipe, classifier.form.shape
    if settings.preprocess:
        named, origin = named_recipe(settings.preprocess, *shape[1:]), "stated"
        if named.resize != "stretch" and not settings.resize:
            recipe = replace(recipe, resize=named.resize)
    elif numbers:
        is_order_alone = list(numbers) == ["bgr"]
        named, origin = description.recipe if is_order_alone and description.recipe else Recipe(), "stated"
    elif description.recipe:
        named, origin = description.recipe, "metadata"
    else:
        return None
    recipe = replace(recipe.normalising_as(named), **numbers)
    if not recipe.suits(shape.channels):
        raise InputError(f"The preprocessing ({recipe.numbers()}) does not suit the model's {shape} input.")
    if classifier.form.is_integer and recipe.scale / max(recipe.std) < 16:
        raise InputError(f"The model takes {classifier.form.dtype} values, which {recipe.numbers()} would round away.")
    return Preprocessing(recipe, origin)


def likely_resizes(shape: Shape, natives: tuple[Shape, ...]) -> list[str]:
    """Those that give these pictures different pixels, the commonest first."""
    if all(native[1:] == shape[1:] for native in natives):
        return ["stretch"]
    has_other_aspect = any(native.height * shape.width != native.width * shape.height for native in natives)
    resizes = ["stretch", imagenet_resize(*shape[1:])]
    return list(dict.fromkeys([*resizes, "crop"] if has_other_aspect else resizes))


def infer(trial: Trial, resizes: list[str], favourite: Recipe | None) -> Preprocessing:
    """The `favourite`, which is that of a model to be compared, loses only to a clearly better recipe."""
    classifier, favourites = trial.classifier, []
    fits = favourite and favourite.resize in resizes and favourite.suits(classifier.form.shape.channels)
    if favourite and fits and not classifier.form.is_integer:
        favourites = [replace(classifier.recipe.normalising_as(favourite), resize=favourite.resize)]
    return _most_accurate(trial, resizes, favourites) if len(trial.labels) else _guess(trial, favourites)


def _most_accurate(trial: Trial, resizes: list[str], favourites: list[Recipe]) -> Preprocessing:
    best, tried = _winner(trial, trial.resize)
    variants = [replace(best, resize=resize) for resize in resizes]
    tried |= {recipe: float(trial.credit(recipe).mean()) for recipe in variants + favourites}
    best = max(variants, key=lambda recipe: tried[recipe])
    if best.resize != trial.resize:  # a wrong recipe may have made up for the wrong resizing
        best, cropped = _winner(trial, best.resize)
        tried |= cropped
    plausible = [
        recipe
        for recipe in sorted(tried, key=lambda recipe: -tried[recipe])
        if tried[recipe] >= tried[best] - _NEAR_TIE
        or not clearly_better(trial.credit(best), trial.credit(recipe), _CLEAR_DEVIATIONS)
    ]
    best = next((recipe for recipe in favourites if recipe in plausible), best)
    return Preprocessing(best, "inferred", [recipe for recipe in plausible if recipe != best])


def _winner(trial: Trial, resize: str) -> tuple[Recipe, dict[Recipe, float]]:
    """With the credit of every recipe that kept up."""
    tried = trial.race(trial.candidates(resize), trial.every, trial.credit)
    # A rarer recipe must win by more than luck: it loses 0.1 points for each one ahead of it in the list.
    return max(enumerate(tried), key=lambda entry: tried[entry[1]] - 0.001 * entry[0])[1], tried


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
    if len(mistakes) < gain:
        return {}
    mending = trial.race(trial.candidates(stated.resize), mistakes, trial.right, gain)
    hopeful = [recipe for recipe, share in mending.items() if round(share * len(mistakes)) >= gain]
    tried = trial.race(hopeful, trial.every, trial.credit)
    best = max(tried, key=lambda recipe: tried[recipe], default=stated)
    is_better = clearly_better(trial.credit(best), trial.credit(stated), _CLEAR_DEVIATIONS)
    if not is_better or trial.right(best).sum() - right.sum() < gain:
        return {}
    return {recipe: float(trial.right(recipe).mean()) for recipe in (stated, best)}
