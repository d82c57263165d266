"""From settings to a subject: opens the model and the data, and matches labels to outputs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robeval.data.class_lists import read_class_names
from robeval.data.dataset import Dataset
from robeval.data.files import open_pictures
from robeval.data.labels import match_labels, numbered
from robeval.data.loading import open_data
from robeval.data.request import Request
from robeval.models.classifier import Classifier
from robeval.models.inputs import Hints
from robeval.models.loading import open_model
from robeval.runs.record import Record
from robeval.runs.store import earlier_record
from robeval.setup import checks
from robeval.setup.fitting import settle_preprocessing
from robeval.setup.memory import keep_freed_memory
from robeval.setup.recipes import fitting_description, pixel_recipe
from robeval.setup.stamps import Stamps
from robeval.setup.subject import Subject
from robeval.spec.errors import InputError
from robeval.spec.images import Shape
from robeval.spec.progress import Progress
from robeval.spec.recipes import Preprocessing, Recipe
from robeval.spec.settings import Settings

_PACKAGE = Path(__file__).parents[1]
SAMPLES = _PACKAGE / "sample_models" if (_PACKAGE / "sample_models").is_dir() else _PACKAGE.parent / "sample_models"
_DEMONSTRATION = (
    "Demonstration on robeval's sample {}: this measures nothing about your task. "
    "For a real result, pass {}--data with a folder of class folders, or an .npz file."
)


def prepare(
    settings: Settings,
    progress: Progress,
    *,
    earlier: Preprocessing | None = None,
    favourite: Recipe | None = None,
    training: bool = False,
    sample: Path = SAMPLES / "fashion_cnn.onnx",
) -> Subject:
    """An `earlier` inference of the preprocessing is reused. A new one leans to the `favourite`."""
    keep_freed_memory()
    has_data = settings.data is not None or settings.pair is not None
    if settings.model is None and has_data:
        raise InputError("There is data but no model. Name the model file, or set model in robeval.toml.")
    if settings.data is None and (settings.labels is not None or settings.split or settings.label_column):
        raise InputError("--labels, --label-column and --split need --data.")
    demonstration = None
    if not has_data:
        own = settings.model is not None
        demonstration = _DEMONSTRATION.format(*("images", "") if own else ("model and images", "your model and "))

    model = sample if settings.model is None else settings.model
    files = Stamps.of(model, settings.data, settings.labels, settings.classes)
    runtime = open_model(model, trust=settings.trust_model, provider=settings.provider)
    dataset = _open_images(settings, training)
    files |= Stamps.of(*runtime.side_files, *dataset.source.files)
    dataset, shapes = dataset.surveyed(bool(settings.grey))
    usual_size = runtime.description.size or ((224, 224) if settings.preprocess == "imagenet" else None)
    hints = Hints(
        settings.size,
        settings.layout,
        shapes,
        usual_size,
        settings.head,
        settings.threshold,
        dataset.class_count,
    )
    classifier = Classifier.of(runtime, hints)
    description = fitting_description(classifier)
    classifier = replace(classifier, recipe=pixel_recipe(settings, classifier, description, dataset, shapes))
    stated = None if settings.classes is None else read_class_names(settings.classes, classifier.classes)
    labels, classes = _labels_and_classes(stated, description.class_names, classifier.classes, dataset)
    if demonstration:
        progress.note(demonstration)

    assumed = Preprocessing(classifier.recipe, "assumed")
    is_size_known = settings.size or description.size or settings.preprocess == "imagenet" or demonstration
    size_is_guessed = not is_size_known and runtime.has_free_size()
    groups = stated if stated != classes else None
    subject = Subject(classifier, dataset, labels, classes, assumed, files, demonstration, size_is_guessed, groups)
    subject.checks += checks.of_inputs(dataset.left_out, description, classifier.shape if size_is_guessed else None)
    settle_preprocessing(subject, settings, description, shapes, earlier, favourite, progress)
    if settings.pair and settings.data is not None:
        pair = open_pictures(list(settings.pair), settings.reading)
        subject.dataset = replace(pair, levels=dataset.levels, is_grey=dataset.is_grey)
        subject.labels = None
    # A demonstration takes only some of the sample images, so that it ends in seconds.
    limit = settings.limit or (int(np.clip(400_000 // classifier.shape.values, 8, 250)) if demonstration else None)
    if limit and limit < len(subject.dataset):
        return subject.take(np.sort(subject.dataset.sample(limit, settings.seed)))
    return subject


def prepare_to_resume(
    folder: Path | None, settings: Settings, progress: Progress, favourite: Recipe | None = None
) -> Subject:
    """A run that `folder` may hold carries on with the preprocessing that it began with."""
    record = earlier_record(folder, Record)
    earlier = record.preprocessing if record else None
    return prepare(settings, progress, earlier=earlier, favourite=favourite)


def recorded_classifier(record: Record, trust: bool) -> Classifier:
    """A saved run's model, if its file is still there and unchanged."""
    model, shape = record.model, Shape(*record.model.shape)
    if not model.path or (runtime := open_model(model.path, trust=trust)).sha256 != model.sha256:
        raise InputError(f"the file {model.name} has changed or is gone.")
    hints = Hints(shape[1:], model.layout, (shape,), head=model.head, threshold=model.threshold)
    classifier = Classifier.of(runtime, hints)
    return replace(classifier, recipe=record.preprocessing.recipe)


def _open_images(settings: Settings, training: bool) -> Dataset:
    reading = settings.reading
    if settings.data is not None:
        request = Request(
            settings.labels, settings.split, training, settings.label_column, settings.skip_missing, reading
        )
        return open_data(settings.data, request)
    if settings.pair:
        return open_pictures(list(settings.pair), reading)
    samples = open_data(SAMPLES / "fashion_test.npz", Request())
    return samples if settings.model is None else replace(samples, labels=None, class_names=None)


def _labels_and_classes(
    stated: list[str] | None, of_model: list[str] | None, count: int, dataset: Dataset
) -> tuple[Any, list[str]]:
    of_model = of_model if of_model and len(of_model) == count else None
    if dataset.labels is None:
        return None, stated or of_model or numbered(count)
    return match_labels(dataset.labels, stated, of_model, dataset.class_names, count)
