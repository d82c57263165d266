"""A model and its images, made to fit each other: preprocessing, label order and first checks."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from robeval.data.dataset import Dataset
from robeval.data.files import open_pictures
from robeval.data.labels import match_labels, numbered
from robeval.data.loading import open_data
from robeval.data.tables import read_class_names
from robeval.engine import checks, recipes
from robeval.engine.label_order import better_order
from robeval.engine.memory import keep_freed_memory
from robeval.engine.recipes import Preprocessing, Trial
from robeval.models.batches import best_batch
from robeval.models.classifier import Classifier
from robeval.models.inputs import Hints
from robeval.models.loading import open_model
from robeval.spec.checks import Check
from robeval.spec.errors import InputError, some
from robeval.spec.images import Shape
from robeval.spec.progress import Progress
from robeval.spec.recipes import Recipe
from robeval.spec.settings import Settings

_PACKAGE = Path(__file__).parents[1]
SAMPLES = _PACKAGE / "sample_models" if (_PACKAGE / "sample_models").is_dir() else _PACKAGE.parent / "sample_models"
_DEMONSTRATION = (
    "Demonstration on robeval's sample {}: this measures nothing about your task. "
    "For a real result, pass {}--data with a folder of class folders, or an .npz file."
)


@dataclass
class Subject:
    classifier: Classifier
    dataset: Dataset
    labels: np.ndarray | None
    classes: list[str]
    preprocessing: Preprocessing
    demonstration: str | None = None
    checks: list[Check] = field(default_factory=list)

    @property
    def can_interpolate(self) -> bool:
        return len(self.dataset if self.labels is None else np.unique(self.labels)) > 1

    def pixels(self, indices: Any) -> np.ndarray:
        return self.dataset.pixels(indices, self.classifier.shape, self.classifier.recipe.resize)

    def batches(self, title: str, progress: Progress) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Indices and pixels of every image."""
        every, size = np.arange(len(self.dataset)), 4 * best_batch(self.classifier.shape.values)
        with progress.stage(title, len(every)) as advance:
            for start in every[::size]:
                yield every[start : start + size], self.pixels(every[start : start + size])
                advance(start + size)

    def take(self, indices: np.ndarray) -> "Subject":
        return replace(
            self, dataset=self.dataset.take(indices), labels=None if self.labels is None else self.labels[indices]
        )

    def trial_pixels(self) -> np.ndarray:
        """A few of the user's images, on which shortcuts are checked."""
        return self.pixels(self.dataset.sample(8 if self.classifier.shape.values < 50_000 else 4, 0))


def prepare(
    settings: Settings,
    progress: Progress,
    *,
    earlier: Preprocessing | None = None,
    training: bool = False,
    sample: Path = SAMPLES / "fashion_cnn.onnx",
) -> Subject:
    """An `earlier` inference is reused, so that a run resumes with the preprocessing that it began with."""
    keep_freed_memory()
    has_data = settings.data is not None or settings.pair is not None
    if settings.model is None and has_data:
        raise InputError("There is data but no model. Name the model file, or set model in robeval.toml.")
    if settings.data is None and (settings.labels is not None or settings.split):
        raise InputError("--labels and --split need --data.")
    demonstration = None
    if not has_data:
        own = settings.model is not None
        demonstration = _DEMONSTRATION.format(*("images", "") if own else ("model and images", "your model and "))

    model = sample if settings.model is None else settings.model
    runtime = open_model(model, trust=settings.trust_model, provider=settings.provider)
    dataset = _open_images(settings, training)
    usual_size = (224, 224) if settings.preprocess == "imagenet" else None
    hints = Hints(settings.size, settings.layout, tuple(dataset.native_shapes()), usual_size)
    classifier = Classifier.of(runtime, hints, settings.threshold)
    labels, classes = _labels_and_classes(settings, classifier, dataset)
    if demonstration:
        progress.note(demonstration)

    subject = Subject(classifier, dataset, labels, classes, Preprocessing(classifier.recipe, "assumed"), demonstration)
    _settle_preprocessing(subject, settings, earlier)
    if settings.pair and settings.data is not None:
        subject.dataset, subject.labels = open_pictures(list(settings.pair)), None
    # A demonstration takes only some of the sample images, so that it ends in seconds.
    limit = settings.limit or (int(np.clip(400_000 // classifier.shape.values, 8, 250)) if demonstration else None)
    if limit and limit < len(subject.dataset):
        return subject.take(np.sort(subject.dataset.sample(limit, settings.seed)))
    return subject


def recorded_classifier(record: dict[str, Any], trust: bool) -> Classifier:
    """A saved run's model, if its file is still there and unchanged."""
    model, shape = record["model"], Shape(*record["model"]["shape"])
    if not model["path"] or (runtime := open_model(model["path"], trust=trust)).sha256 != model["sha256"]:
        raise InputError(f"the file {model['name']} has changed or is gone.")
    classifier = Classifier.of(runtime, Hints(shape[1:], model["layout"], (shape,)), model["threshold"])
    return replace(classifier, recipe=Recipe.from_json(record["preprocessing"]))


def _open_images(settings: Settings, training: bool) -> Dataset:
    if settings.data is not None:
        return open_data(settings.data, settings.labels, settings.split, training)
    if settings.pair:
        return open_pictures(list(settings.pair))
    samples = open_data(SAMPLES / "fashion_test.npz")
    return samples if settings.model is None else replace(samples, labels=None, class_names=None)


def _labels_and_classes(settings: Settings, classifier: Classifier, dataset: Dataset) -> tuple[Any, list[str]]:
    count, of_model = classifier.classes, classifier.runtime.class_names
    stated = None if settings.classes is None else read_class_names(settings.classes, count)
    of_model = of_model if of_model and len(of_model) == count else None
    if dataset.labels is None:
        return None, stated or of_model or numbered(count)
    return match_labels(dataset.labels, stated, of_model, dataset.class_names, count)


def _settle_preprocessing(subject: Subject, settings: Settings, earlier: Preprocessing | None) -> None:
    classifier, labels = subject.classifier, subject.labels
    trial = Trial(classifier, subject.dataset, settings.resize)
    stated = recipes.stated_preprocessing(settings, classifier)
    few = trial.pixels(stated.recipe.resize if stated else settings.resize or "stretch")[:6]
    checks.require_repeatable(replace(classifier, recipe=stated.recipe) if stated else classifier, few)

    if stated:
        found = stated
    elif earlier and earlier.origin in ("inferred", "guessed") and settings.resize in (None, earlier.recipe.resize):
        found = earlier if earlier.recipe.suits(classifier.shape.channels) else recipes.guess(trial)
    else:
        found = recipes.guess(trial) if labels is None else recipes.infer(trial, labels)
    subject.preprocessing, subject.classifier = found, replace(classifier, recipe=found.recipe)
    classifier.runtime.confirm_quick(subject.classifier.inputs(few))

    subject.checks += checks.of_processor(subject.classifier, few)
    if labels is not None:
        truth = labels[trial.indices]
        failing = checks.near_chance(truth, trial.predictions(found.recipe), classifier.classes)
        # Under the wrong order every recipe looks bad, so then each is tried with a reordering.
        suspects = [found.recipe, *(trial.candidates(found.recipe.resize) if failing and not stated else [])]
        _require_label_order(subject, trial, truth, suspects)
        if stated:
            subject.checks += checks.of_stated_recipe(recipes.better_than(found.recipe, trial, labels))
        elif failing:
            accuracies = {recipe: np.mean(trial.predictions(recipe) == truth) for recipe in suspects}
            tried = "".join(f"\n  {share:4.0%}  {recipe.flags()}" for recipe, share in accuracies.items())
            raise InputError(
                f"The model is near chance on these images under every usual preprocessing:{tried}\n"
                "State the one that it was trained with (--scale, --mean, --std, --bgr, --resize), "
                "and check that the images and the order of the classes (--classes) are its own."
            )
    if not subject.demonstration:
        subject.checks += checks.of_preprocessing(found)


def _require_label_order(subject: Subject, trial: Trial, truth: np.ndarray, suspects: list[Recipe]) -> None:
    fits = []
    for recipe in suspects:
        predictions = trial.predictions(recipe)
        if order := better_order(truth, predictions, len(subject.classes)):
            fits.append((np.mean(np.array(order)[predictions] == truth), np.mean(predictions == truth), order))
    if not fits:
        return
    reordered, direct, order = max(fits)
    names = [subject.classes[label] for label in order]
    shift = order[0]
    offset = len(order) > 2 and order == np.roll(np.arange(len(order)), -shift).tolist()
    fix = f'--classes "{",".join(names)}"' if len(names) <= 40 else f"--classes with a file of: {some(names)}"
    raise InputError(
        f"The labels seem to be {'offset by one from' if offset else 'in another order than'} the model's outputs: "
        f"accuracy is {direct:.0%} as they are, and {reordered:.0%} reordered. If that is so, pass {fix}"
    )
