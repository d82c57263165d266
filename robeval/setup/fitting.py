"""Settles a subject's preprocessing, and refuses a model and data that do not fit each other."""

from dataclasses import replace

import numpy as np

from robeval.models.metadata.description import Description
from robeval.setup import checks, recipes
from robeval.setup.label_order import require_label_order
from robeval.setup.subject import Subject
from robeval.setup.trial import Trial
from robeval.spec.errors import InputError
from robeval.spec.images import Shape
from robeval.spec.progress import Progress
from robeval.spec.recipes import Preprocessing, Recipe
from robeval.spec.settings import Settings


def settle_preprocessing(
    subject: Subject,
    settings: Settings,
    description: Description,
    shapes: tuple[Shape, ...],
    earlier: Preprocessing | None,
    favourite: Recipe | None,
    progress: Progress,
) -> None:
    classifier, stated = subject.classifier, recipes.stated_preprocessing(settings, subject.classifier, description)
    with progress.stage("Checking the preprocessing", 1, minor=True) as advance:
        trial = Trial(classifier, subject.dataset, subject.labels, advance)
        sample = trial.pixels(stated.recipe.resize if stated else trial.resize)
        few = sample[: 3 if classifier.shape.is_large else 6]
        likely = replace(classifier, recipe=stated.recipe) if stated else classifier
        checks.require_repeatable(likely, few)
        classifier.runtime.require_one_head(likely.inputs(sample[: 12 if classifier.shape.is_large else 200]))

        resizes = [settings.resize] if settings.resize else recipes.likely_resizes(classifier.shape, shapes)
        found = stated or _still_valid(earlier, settings, subject) or recipes.infer(trial, resizes, favourite)
        subject.preprocessing, subject.classifier = found, replace(classifier, recipe=found.recipe)
        classifier.runtime.confirm_quick(subject.classifier.inputs(few))
        subject.checks += checks.of_overruled(description, found.recipe)
        subject.checks += checks.of_processor(subject.classifier, few)
        if subject.labels is not None:
            _require_fitting_labels(subject, trial, is_stated=bool(stated))
            subject.checks += checks.of_stated_recipe(recipes.better_than(found.recipe, trial)) if stated else []
    if settings.head is None:
        subject.checks += checks.of_unstated_head(classifier.runtime)
    if not subject.demonstration:
        subject.checks += checks.of_preprocessing(found)


def _still_valid(earlier: Preprocessing | None, settings: Settings, subject: Subject) -> Preprocessing | None:
    if earlier is None or earlier.origin not in ("inferred", "guessed"):
        return None
    channels = subject.classifier.form.shape.channels
    fits = settings.resize in (None, earlier.recipe.resize) and earlier.recipe.suits(channels)
    recipe = replace(subject.classifier.recipe.normalising_as(earlier.recipe), resize=earlier.recipe.resize)
    return replace(earlier, recipe=recipe) if fits else None


def _require_fitting_labels(subject: Subject, trial: Trial, is_stated: bool) -> None:
    recipe = subject.classifier.recipe
    all_fail = not is_stated and checks.near_chance(trial.labels, trial.predictions(recipe), len(subject.classes))
    # Under the wrong order every recipe looks bad, so then each is tried with a reordering.
    suspects = [recipe, *(trial.candidates(recipe.resize) if all_fail else [])]
    require_label_order(trial.labels, [trial.predictions(suspect) for suspect in suspects], subject.classes)
    if all_fail:
        tried = "".join(f"\n  {np.mean(trial.right(r)):4.0%}  {r.numbers()}" for r in dict.fromkeys(suspects))
        raise InputError(
            f"The model is near chance on these images under every usual preprocessing:{tried}\n"
            "State the one that it was trained with (--scale, --mean, --std, --bgr, --resize), "
            "and check that the images and the order of the classes (--classes) are its own."
        )
