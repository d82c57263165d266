"""Models or runs side by side."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robeval.api import SILENT, keeping_names_private
from robeval.engine.execution import execute
from robeval.engine.recipes import Preprocessing
from robeval.engine.replay import replay
from robeval.engine.subject import SAMPLES, Subject, prepare, recorded_classifier
from robeval.models.classifier import Classifier
from robeval.report.writing import write_comparison
from robeval.runs.baseline import differences
from robeval.runs.commands import recorded_settings
from robeval.runs.comparison import COMPARISON, Comparison
from robeval.runs.files import write_json
from robeval.runs.run import Run
from robeval.runs.store import SCHEMA, Store, claimed, earlier_record, slug
from robeval.spec.config import load_settings
from robeval.spec.errors import InputError
from robeval.spec.plan import DEFAULT_SUITE, Plan, Sweeps, attacks_of
from robeval.spec.progress import Progress
from robeval.spec.settings import Settings


@dataclass
class Side:
    name: str
    settings: Settings
    saved: Run | None = None
    subject: Subject | None = None


def compare(*subjects: Any, progress: Progress = SILENT, **options: Any) -> Comparison:
    """Each is a model or a saved run, and the first is the reference. With none, the two sample models."""
    if len(subjects) == 1:
        raise InputError("Give at least two models or runs to compare.")
    with keeping_names_private(options.get("images")):
        return compare_sides(_sides(subjects, options, progress), progress)


def _sides(subjects: tuple[Any, ...], options: dict[str, Any], progress: Progress) -> list[Side]:
    if not subjects:
        settings = Settings.checked({key: value for key, value in options.items() if value is not None})
        names = ("fashion_cnn.onnx", "fashion_cnn_hardened.onnx")
        return [Side(name, settings, subject=prepare(settings, progress, sample=SAMPLES / name)) for name in names]
    saved = [Run(getattr(s, "folder", s)) if isinstance(s, Run) or _is_folder(s) else None for s in subjects]
    # Models follow the first saved run's data, unless told otherwise.
    inherited = next((recorded_settings(run.record) for run in saved if run), {})
    inherited = {
        key: inherited[key] for key in ("data", "labels", "split", "limit", "seed", "classes") if key in inherited
    }
    options = inherited | {key: value for key, value in options.items() if value is not None}
    sides = []
    for subject, run in zip(subjects, saved, strict=True):
        settings = load_settings(model=None if run else subject, **options)
        name = (
            run.record["model"]["name"]
            if run
            else Path(subject).name
            if isinstance(subject, str | Path)
            else type(subject).__name__
        )
        sides.append(Side(name, settings, run))
    return sides


def _is_folder(subject: Any) -> bool:
    return isinstance(subject, str | Path) and Path(subject).is_dir()


def compare_sides(sides: list[Side], progress: Progress, notes: tuple[str, ...] = ()) -> Comparison:
    out, names = sides[0].settings.out, [side.name for side in sides]
    names = names if len(set(names)) == len(names) else [f"{place}: {name}" for place, name in enumerate(names, 1)]
    parts = {
        name: f"{place}-{slug(Path(side.name).stem)}"
        for place, (name, side) in enumerate(zip(names, sides, strict=True), 1)
    }
    if (earlier := earlier_record(out, COMPARISON)) and earlier["runs"] != parts:
        raise InputError(f"{out} holds a comparison of other models. Nothing was changed. Give another --out.")
    for side, part in zip(sides, parts.values(), strict=True):
        if not (side.saved or side.subject):
            record = earlier_record(out and out / part)
            side.subject = prepare(
                side.settings, progress, earlier=Preprocessing.from_json(record["preprocessing"]) if record else None
            )
    plan = _plan(sides)
    _require_same_questions(sides, plan)

    with claimed(out, "compare") as folder, tempfile.TemporaryDirectory() as vault:
        record = {"schema": SCHEMA, "runs": parts, "notes": list(notes)}
        write_json(folder / COMPARISON, record)
        runs = [
            _run_of(side, plan, folder / part, Path(vault) / part, progress)
            for side, part in zip(sides, parts.values(), strict=True)
        ]
        write_json(folder / COMPARISON, record | {"notes": [*notes, *_replay_all(names, sides, runs, Path(vault))]})
        with progress.stage("Writing the report", 1):
            write_comparison(compared := Comparison(folder))
    return compared


def _plan(sides: list[Side]) -> Plan:
    settings, subjects = sides[0].settings, [side.subject for side in sides if side.subject]
    if saved := next((side.saved for side in sides if side.saved), None):
        return replace(saved.plan, layers=None, images=settings.images is not False)
    sweeps = Sweeps.of(settings) if all(subject.can_interpolate for subject in subjects) else None
    return Plan.of(settings, attacks_of(settings, DEFAULT_SUITE), sweeps)


def _require_same_questions(sides: list[Side], plan: Plan) -> None:
    def question(side: Side) -> tuple[str, list[str]]:
        if side.saved:
            _ = side.saved.facts  # refuses an incomplete run
            return side.saved.record["data"]["sha256"], side.saved.classes
        assert side.subject is not None
        return side.subject.dataset.sha256(), side.subject.classes

    data, classes = question(sides[0])
    for side in sides:
        own_data, own_classes = question(side)
        different = differences(data, plan, side.saved.record) if side.saved else ["data"] * (own_data != data)
        if len(own_classes) != len(classes) or (own_classes != classes and set(own_classes) == set(classes)):
            different.append("classes")
        if different:
            raise InputError(
                f"{side.name} cannot be paired with {sides[0].name}: they have other {' and '.join(different)}."
            )


def _run_of(side: Side, plan: Plan, folder: Path, vault: Path, progress: Progress) -> Run:
    if side.saved:
        # Replay adds to a run, so it works on a copy.
        if not plan.images and side.saved.plan.images:
            raise InputError(
                f"{side.saved.folder} holds pictures and file names, so it cannot be compared with --no-images."
            )
        if (earlier := earlier_record(folder)) and earlier["created"] != side.saved.record["created"]:
            raise InputError(f"{folder} holds another run. Give another --out.")
        shutil.copytree(side.saved.folder, folder, dirs_exist_ok=True)
        return Run(folder)
    assert side.subject is not None
    from robeval.engine.features import layers_to_measure

    with suppress(InputError):  # features are a bonus here, where the model has any
        plan = replace(plan, layers=layers_to_measure(side.subject, ()) if side.subject.labels is not None else None)
    if side.settings.layer:
        plan = replace(plan, layers=tuple(side.settings.layer))
    return execute(
        "compare", side.settings.model_copy(update={"out": folder}), plan, side.subject, progress, vault=vault
    )


def _replay_all(names: list[str], sides: list[Side], runs: list[Run], vault: Path) -> list[str]:
    """Returns a note for each replay that was not possible."""
    notes = []
    for name, side, run in zip(names, sides, runs, strict=True):
        classifier: Classifier | None = side.subject.classifier if side.subject else None
        store = Store(run.folder, run.record, run.folder if run.plan.images else None)
        for source_name, source in zip(names, runs, strict=True):
            if source is run or "found" not in source.facts:
                continue
            try:
                if (
                    len(
                        {
                            (tuple(r.record["model"]["shape"]), r.record["preprocessing"]["resize"])
                            for r in (run, source)
                        }
                    )
                    > 1
                ):
                    raise InputError("they see the images at different sizes.")
                classifier = classifier or recorded_classifier(run.record, side.settings.trust_model)
                replay(source, source.folder if source.plan.images else vault / source.folder.name, store, classifier)
            except InputError as error:
                notes.append(
                    f"The examples of {source_name} were not replayed on {name}, so small differences may be luck: "
                    f"{error}"
                )
    return notes
