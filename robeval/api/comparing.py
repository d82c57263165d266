"""Models or runs side by side."""

import math
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import Any

from robeval.api import SILENT, keeping_names_private, time_limit
from robeval.engine.execution import Measurement, execute
from robeval.engine.replay import replay
from robeval.models.classifier import Classifier
from robeval.report.writing import write_comparison
from robeval.runs.commands import recorded_settings
from robeval.runs.comparison import Comparison
from robeval.runs.files import write_json
from robeval.runs.pairing import differences, differing_flags
from robeval.runs.record import COMPARISON, ComparisonRecord, Record
from robeval.runs.run import Run, saved_run
from robeval.runs.store import claimed, earlier_record, slug
from robeval.setup.preparation import SAMPLES, prepare, prepare_to_resume, recorded_classifier
from robeval.setup.subject import Subject
from robeval.spec import deadline
from robeval.spec.config import load_settings, of_any_model
from robeval.spec.errors import InputError
from robeval.spec.plan import DEFAULT_SUITE, Plan, Sweeps, attacks_of
from robeval.spec.progress import Progress
from robeval.spec.recipes import Reading, Recipe
from robeval.spec.settings import Settings, given
from robeval.spec.text import encodable

_OF_THE_DATA = (
    "data",
    "labels",
    "label_column",
    "skip_missing",
    "split",
    "limit",
    "seed",
    "classes",
    "grey",
    *Reading._fields,
)
_UNFINISHED = "The comparison was cut off before each model's examples were replayed, so small differences may be luck."


@dataclass
class Side:
    name: str
    settings: Settings
    source: Run | Subject

    @cached_property
    def data_hash(self) -> str:
        return self.source.info.data.sha256 if isinstance(self.source, Run) else self.source.dataset.sha256()

    @property
    def recipe(self) -> Recipe:
        return self.source.recipe if isinstance(self.source, Run) else self.source.classifier.recipe

    @cached_property
    def classifier(self) -> Classifier:
        if isinstance(self.source, Run):
            return recorded_classifier(self.source.info, self.settings.trust_model)
        return self.source.classifier


def compare(*subjects: Any, progress: Progress = SILENT, **options: Any) -> Comparison:
    """Each is a model or a saved run, and the first is the reference. With none, the two sample models."""
    if len(subjects) == 1:
        raise InputError("Give at least two models or runs to compare.")
    started, shared = progress.started(), of_any_model(options)
    with keeping_names_private(shared.images), time_limit(shared.time, started):
        sides = _sides(subjects, options, progress) if subjects else _samples(Settings.checked(options), progress)
        return compare_sides(sides, progress)


def _samples(settings: Settings, progress: Progress) -> list[Side]:
    names = ("fashion_cnn.onnx", "fashion_cnn_hardened.onnx")
    return [Side(name, settings, prepare(settings, progress, sample=SAMPLES / name)) for name in names]


def _sides(subjects: tuple[Any, ...], options: dict[str, Any], progress: Progress) -> list[Side]:
    saved = [saved_run(subject) for subject in subjects]
    # Models follow the first saved run's data, unless told otherwise.
    first = next(filter(None, saved), None)
    recorded = recorded_settings(first.info) | first.recipe.settings() if first else {}
    followed = {key: value for key, value in recorded.items() if key in _OF_THE_DATA}
    options = followed | given(options)
    sides = []
    # Inferring each model's preprocessing alone could pass luck off as a difference between them.
    favourite = first.recipe if first else None
    for place, (subject, run) in enumerate(zip(subjects, saved, strict=True), 1):
        settings = load_settings(model=None if run else subject, **options)
        if run:
            run.require_complete()
            sides.append(Side(run.info.model.name, settings, run))
        else:
            name = encodable(Path(subject).name) if isinstance(subject, str | Path) else type(subject).__name__
            folder = settings.out and settings.out / _folder_name(place, name)
            sides.append(Side(name, settings, model := prepare_to_resume(folder, settings, progress, favourite)))
            favourite = favourite or model.classifier.recipe
    return sides


def _folder_name(place: int, name: str) -> str:
    return f"{place}-{slug(Path(name).stem)}"


def compare_sides(sides: list[Side], progress: Progress, notes: tuple[str, ...] = ()) -> Comparison:
    out, folders = sides[0].settings.out, [_folder_name(place, side.name) for place, side in enumerate(sides, 1)]
    if len({side.name for side in sides}) < len(sides):
        sides = [replace(side, name=f"{place}: {side.name}") for place, side in enumerate(sides, 1)]
    parts = {side.name: folder for side, folder in zip(sides, folders, strict=True)}
    if (earlier := earlier_record(out, ComparisonRecord)) and earlier.runs != parts:
        raise InputError(f"{out} holds a comparison of other models. Nothing was changed. Give another --out.")
    plan = _plan(sides)
    for side in sides:
        _require_same_question(sides[0], side, plan)

    with claimed(out, "compare") as folder, tempfile.TemporaryDirectory() as scratch:
        write_json(folder / COMPARISON, ComparisonRecord(runs=parts, notes=[*notes, _UNFINISHED]).to_json())
        progress.begun(folder)
        measurements = []
        for side in sides:
            if isinstance(side.source, Run):
                _copy(side.source, plan, folder / parts[side.name])
            else:
                measurements.append(_measurement(side.source, side.settings, plan, folder / parts[side.name], scratch))
        execute(measurements, progress)
        with deadline.within(math.inf):  # it is a pass for each example at most, and the comparison is unfair without
            skipped = _replay_all(sides, [Run(folder / part) for part in folders], Path(scratch))
        write_json(folder / COMPARISON, ComparisonRecord(runs=parts, notes=[*notes, *skipped]).to_json())
        with progress.stage("Writing the report", 1):
            write_comparison(compared := Comparison(folder))
    return compared


def _plan(sides: list[Side]) -> Plan:
    settings = sides[0].settings
    if saved := next((side.source for side in sides if isinstance(side.source, Run)), None):
        return replace(saved.plan, layers=None, images=settings.images is not False)
    can_interpolate = all(isinstance(side.source, Subject) and side.source.can_interpolate for side in sides)
    is_wanted = not settings.threats or {"pairs", "per_class", "steps"} & settings.model_fields_set
    sweeps = Sweeps.of(settings) if can_interpolate and is_wanted else None
    return Plan.of(settings, attacks_of(settings, DEFAULT_SUITE), sweeps)


def _require_same_question(first: Side, side: Side, plan: Plan) -> None:
    if isinstance(side.source, Run):
        different = differences(first.data_hash, plan, side.source.info)
    else:
        different = [] if side.data_hash == first.data_hash else ["data"]
    different += differing_flags(first.recipe.scope, side.recipe.scope)
    ours, theirs = side.source.classes, first.source.classes
    if len(ours) != len(theirs) or (ours != theirs and set(ours) == set(theirs)):
        different.append("classes")
    if different:
        raise InputError(f"{side.name} cannot be paired with {first.name}: they have other {' and '.join(different)}.")


def _measurement(subject: Subject, settings: Settings, plan: Plan, folder: Path, scratch: str) -> Measurement:
    from robeval.engine.features import layers_to_measure

    if settings.layer:
        plan = replace(plan, layers=tuple(settings.layer))
    elif subject.labels is not None:
        with suppress(InputError):  # features are a bonus here, where the model has any
            plan = replace(plan, layers=layers_to_measure(subject, ()))
    settings = settings.model_copy(update={"out": folder})
    return Measurement.of("compare", settings, plan, subject, Path(scratch, folder.name))


def _copy(run: Run, plan: Plan, folder: Path) -> None:
    """Replay adds to a run, so it works on a copy."""
    if not plan.images and run.plan.images:
        raise InputError(f"{run.folder} holds pictures and file names, so it cannot be compared with --no-images.")
    if (earlier := earlier_record(folder, Record)) and earlier.created != run.info.created:
        raise InputError(f"{folder} holds another run. Give another --out.")
    shutil.copytree(run.folder, folder, dirs_exist_ok=True)


def _replay_all(sides: list[Side], runs: list[Run], scratch: Path) -> list[str]:
    """Returns a note for each replay that was not possible."""
    notes = []
    for (side, run), (other, source) in permutations(zip(sides, runs, strict=True), 2):
        try:
            if "found" in source.facts:
                pictures = source.folder if source.plan.images else scratch / source.folder.name
                replay(source, pictures, run.folder, side.classifier)
        except InputError as error:
            skipped = f"The examples of {other.name} were not replayed on {side.name}"
            notes.append(f"{skipped}, so small differences may be luck: {error}")
    return notes
