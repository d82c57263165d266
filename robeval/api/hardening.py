"""Hardens a model file, and compares the result with the original."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robeval.api import SILENT, keeping_names_private, time_limit
from robeval.api.comparing import Side, compare_sides
from robeval.data.splits import MissingSplitError
from robeval.defences.hardening import harden_model
from robeval.defences.provenance import require_own_files
from robeval.models.classifier import Classifier
from robeval.models.loading import open_model
from robeval.runs.comparison import Comparison
from robeval.runs.record import ComparisonRecord
from robeval.runs.store import earlier_record
from robeval.setup.preparation import prepare
from robeval.setup.subject import Subject
from robeval.spec.config import load_settings
from robeval.spec.errors import InputError
from robeval.spec.plan import attacks_of
from robeval.spec.progress import Progress
from robeval.spec.settings import Hardening, Settings
from robeval.spec.text import encodable
from robeval.spec.threats import Threat

_HOLDOUT = 0.15
_THREATS = ("pixels:1", "linf:2/255")
_HOLDOUT_NOTE = (
    "These images were held out of the training data, so the original model has possibly seen them, which flatters it. "
    "Pass --test-data for a fair comparison."
)


def harden(model: Any, *, progress: Progress = SILENT, **options: Any) -> Comparison:
    """Fine-tunes `model` on `data` and writes `output`. `limit` applies to the images of the comparison."""
    started = progress.started()
    own = {key: options.pop(key, None) for key in Hardening.model_fields}
    hardening, settings = Hardening.checked(own), load_settings(model=model, **options)
    if options.get("data") is None:  # the data in robeval.toml is what the gate tests on
        raise InputError("harden needs labelled training images: pass --data.")
    _require_sensible(hardening, settings)
    if hardening.threat and hardening.threat.is_open:
        raise InputError(f"--adversarial needs a budget, such as {hardening.threat}:{hardening.threat.example}.")
    if not settings.threats:  # the comparison then sweeps too
        settings = settings.model_copy(update={"pairs": settings.pairs})
    threats = settings.threats or [*map(Threat.parse, _THREATS)]
    settings = settings.with_threats([*threats, *filter(None, [hardening.threat])])
    attacks_of(settings, [])
    with keeping_names_private(settings.images), time_limit(settings.time, started):
        return _harden(hardening, settings, progress)


def _harden(hardening: Hardening, settings: Settings, progress: Progress) -> Comparison:
    training = prepare(settings.model_copy(update={"limit": None}), progress, training=True)
    if training.labels is None:
        raise InputError("harden needs labels, and the training images have none.")
    training, test, test_settings, notes = _split(training, settings, hardening, progress)
    harden_model(training, hardening, settings, progress)

    before = test.classifier
    hints = before.form.hints(before.runtime.head, settings.threshold)
    after = Classifier.of(open_model(hardening.output, provider=settings.provider), hints)
    hardened = replace(test, classifier=replace(after, recipe=before.recipe), checks=[])
    sides = [
        Side(encodable(before.runtime.name), test_settings, test),
        Side(encodable(hardening.output.name), test_settings.model_copy(update={"model": hardening.output}), hardened),
    ]
    return compare_sides(sides, progress, notes)


def _require_sensible(hardening: Hardening, settings: Settings) -> None:
    if hardening.output.suffix.lower() != ".onnx":
        raise InputError(f"--output {hardening.output} must end in .onnx.")
    require_own_files(hardening)
    if earlier_record(settings.out, ComparisonRecord) and not hardening.output.exists():
        raise InputError(f"{settings.out} holds another comparison. Give another --out.")
    for option, switch in (("pool", "drop_max"), ("drop", "drop_max"), ("conformity_weight", "conformity")):
        if option in hardening.model_fields_set and not getattr(hardening, switch):
            raise InputError(f"--{option} needs --{switch}.".replace("_", "-"))
    if not (hardening.drop_max or hardening.conformity or hardening.threat or hardening.from_scratch):
        raise InputError("Choose a defence: --drop-max, --conformity or --adversarial THREAT; or --from-scratch.")


def _split(
    training: Subject, settings: Settings, hardening: Hardening, progress: Progress
) -> tuple[Subject, Subject, Settings, tuple[str, ...]]:
    """Training images, test images with their settings, and what to say about them."""
    limit = settings.limit or int(np.clip(1_000_000 // training.classifier.shape.values, 100, 500))
    source = {"data": hardening.test_data, "labels": hardening.test_labels, "split": None}
    if hardening.test_data is None:
        source = {"data": settings.data, "labels": settings.labels, "split": "test"}
    test_settings = settings.model_copy(
        update={**source, "limit": limit, "classes": training.class_groups or training.classes}
    )
    has_own_test = isinstance(settings.data, str | Path) and (settings.split or "train").lower().startswith("train")
    try:
        if hardening.test_data is not None or has_own_test:
            return training, prepare(test_settings, progress, earlier=training.preprocessing), test_settings, ()
    except MissingSplitError:
        if hardening.test_data is not None:
            raise
    order = training.dataset.sample(len(training.dataset), settings.seed)
    held, rest = np.split(order, [min(limit, max(1, round(_HOLDOUT * len(order))))])
    if not len(rest):
        raise InputError("There are too few images to train on.")
    return training.take(np.sort(rest)), training.take(np.sort(held)), settings, (_HOLDOUT_NOTE,)
