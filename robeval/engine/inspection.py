"""Looks at a model and its data without attacking."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from robeval.engine import checks
from robeval.engine.record import new_record
from robeval.engine.worker import Worker
from robeval.models.conversion import as_onnx
from robeval.runs.inspection import Inspection
from robeval.runs.statistics import proportion
from robeval.setup.preparation import prepare
from robeval.setup.subject import Subject
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan, Sweeps, attacks_of
from robeval.spec.progress import Progress
from robeval.spec.settings import Settings


def inspect_subject(settings: Settings, progress: Progress) -> Inspection:
    subject = prepare(settings, progress)
    plan = Plan.of(settings, attacks_of(settings, []) if settings.threats else (), Sweeps.of(settings))
    record = new_record("inspect", settings, plan, subject)
    twin = Worker(subject.classifier, subject.trial_pixels(), settings.device).describe_twin()
    predictions = np.concatenate([subject.classifier.predict(x) for x in _batches(subject, progress)])
    layers: dict[str, list[str]] = {"pooling": [], "features": []}
    with suppress(InputError):
        layers = as_onnx(subject.classifier)[1].layers()
    return Inspection(
        record,
        twin,
        None if subject.labels is None else proportion(predictions == subject.labels),
        layers,
        subject.checks + checks.of_predictions(subject.labels, predictions, len(subject.classes)),
    )


def _batches(subject: Subject, progress: Progress) -> Iterator[np.ndarray]:
    with progress.stage("Classifying", len(subject.dataset)) as advance:
        for indices, pixels in subject.batches():
            yield pixels
            advance(indices[-1] + 1)
