"""What `run.json` says about a new run, and whether a folder holds the same run."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from robeval.runs.record import DataInfo, Devices, ModelInfo, Record
from robeval.setup.subject import Subject
from robeval.spec import SEARCH_VERSION, VERSION
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan
from robeval.spec.settings import Settings
from robeval.spec.text import encodable


def new_record(command: str, settings: Settings, plan: Plan, subject: Subject) -> Record:
    classifier, runtime = subject.classifier, subject.classifier.runtime
    libraries = {name: version(name) for name in ("numpy", "torch")} | runtime.versions
    return Record(
        status="incomplete",
        command=command,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        demonstration=subject.demonstration,
        model=ModelInfo(
            name=encodable(runtime.name),
            path=_path(settings.model),
            format=runtime.format,
            sha256=runtime.sha256,
            input=str(classifier.form),
            shape=classifier.form.shape,
            size_is_guessed=subject.size_is_guessed,
            layout=classifier.form.layout,
            output=str(classifier.output),
            head=runtime.head,
            outputs=runtime.output_names,
            threshold=runtime.decision.threshold,
        ),
        data=DataInfo(
            path=_path(settings.data, plan.images),
            table=_path(settings.labels, plan.images),
            split=settings.split,
            label_column=settings.label_column,
            skip_missing=settings.skip_missing,
            limit=settings.limit,
            sha256=subject.dataset.sha256(),
            images=len(subject.dataset),
            classes=0 if subject.labels is None else len(np.unique(subject.labels)),
            labels="model" if subject.labels is None else "given",
        ),
        classes=subject.classes,
        classes_stated=settings.classes is not None,
        class_groups=subject.class_groups,
        geometry_stated=bool(settings.size or settings.layout or subject.size_is_guessed) or runtime.format != "ONNX",
        preprocessing=subject.preprocessing,
        plan=plan,
        search_version=SEARCH_VERSION,
        versions={"robeval": VERSION, "python": platform.python_version(), **libraries},
        device=Devices(model=runtime.runs_on, twin=None),
        checks=[],
        coverage={},
        passes=[],
        shards=[],
        shard_size=0,
    )


def _path(source: Any, may_name_images: bool = True) -> str | None:
    if not isinstance(source, str | Path):
        return None
    is_collection = Path(source).is_dir() or Path(source).suffix.lower() in (".npz", ".npy", ".parquet", ".csv", ".tsv")
    return str(Path(source).absolute()) if may_name_images or is_collection else None


def opening_lines(record: Record) -> str:
    model, device = record.model, record.device
    twin = f", twin on {device.twin}" if device.twin else ""
    return (
        f"{model.name}: {model.format} on {device.model}{twin}; {model.input}; "
        f"{len(record.classes)} classes from output '{model.head}'; {record.data.images:,} images\n"
        f"Preprocessing ({record.preprocessing.origin}): {record.preprocessing.recipe.in_words()}"
    )


def identity_of(record: Record) -> dict[str, Any]:
    """All that the results depend on."""
    model = record.model
    return {
        "robeval version": [record.versions.get("robeval"), record.search_version],
        "library versions": [record.versions.get(name) for name in ("torch", "onnxruntime")],
        "device": [record.device.model, record.device.twin],
        "model": model.sha256,
        "input, head or threshold": [*model.shape, model.layout, model.head, model.threshold],
        "data": [record.data.sha256, record.data.labels],
        "classes": record.classes,
        "preprocessing": record.preprocessing.recipe,
        **vars(record.plan),
    }


def require_same_run(earlier: Record, record: Record, folder: Path) -> None:
    old, new = identity_of(earlier), identity_of(record)
    differences = [key for key in new if old[key] != new[key]]
    if "model" in differences:  # much else follows from the model
        differences = ["model"]
    if differences:
        raise InputError(
            f"{folder} holds a run that differs in: {', '.join(differences)}. It was left as it is. Give another --out."
        )
