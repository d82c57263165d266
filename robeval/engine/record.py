"""What `run.json` says about a run, and whether a folder holds the same run."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from robeval.engine.subject import Subject
from robeval.runs.records import SCHEMA
from robeval.spec import SEARCH_VERSION, VERSION
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan
from robeval.spec.recipes import Recipe
from robeval.spec.settings import Settings
from robeval.spec.text import encodable


def new_record(command: str, settings: Settings, plan: Plan, subject: Subject) -> dict[str, Any]:
    classifier, runtime = subject.classifier, subject.classifier.runtime
    return {
        "schema": SCHEMA,
        "status": "incomplete",
        "command": command,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "demonstration": subject.demonstration,
        "model": {
            "name": encodable(runtime.name),
            "path": _path(settings.model),
            "format": runtime.format,
            "sha256": runtime.sha256,
            "input": str(classifier.form),
            "shape": list(classifier.form.shape),
            "size_is_guessed": subject.size_is_guessed,
            "layout": classifier.form.layout,
            "output": str(classifier.output),
            "head": runtime.head,
            "outputs": runtime.output_names,
            "threshold": runtime.decision.threshold,
        },
        "data": {
            "path": _path(settings.data, plan.images),
            "table": _path(settings.labels, plan.images),
            "split": settings.split,
            "label_column": settings.label_column,
            "skip_missing": settings.skip_missing,
            "limit": settings.limit,
            "sha256": subject.dataset.sha256(),
            "images": len(subject.dataset),
            "labels": "model" if subject.labels is None else "given",
        },
        "classes": subject.classes,
        "classes_stated": settings.classes is not None,
        "class_groups": subject.class_groups,
        "geometry_stated": bool(settings.size or settings.layout or subject.size_is_guessed)
        or runtime.format != "ONNX",
        "preprocessing": subject.preprocessing.to_json(),
        "plan": plan.to_json(),
        "search_version": SEARCH_VERSION,
        "versions": {"robeval": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in ("numpy", "torch")}
        | runtime.versions,
        "device": {"model": runtime.runs_on, "twin": None},
        "twin": None,
        "checks": [],
        "passes": [],
        "shards": [],
    }


def _path(source: Any, may_name_images: bool = True) -> str | None:
    if not isinstance(source, str | Path):
        return None
    is_collection = Path(source).is_dir() or Path(source).suffix.lower() in (".npz", ".npy", ".parquet", ".csv", ".tsv")
    return str(Path(source).absolute()) if may_name_images or is_collection else None


def identity_of(record: dict[str, Any]) -> dict[str, Any]:
    """All that the results depend on."""
    return {
        "robeval version": [record["versions"]["robeval"], record["search_version"]],
        "library versions": [record["versions"].get(name) for name in ("torch", "onnxruntime")],
        "device": [record["device"][part] for part in ("model", "twin")],
        "model": record["model"]["sha256"],
        "input, head or threshold": [record["model"][key] for key in ("shape", "layout", "head", "threshold")],
        "data": [record["data"][key] for key in ("sha256", "labels")],
        "classes": record["classes"],
        "preprocessing": Recipe.from_json(record["preprocessing"]),
        **vars(Plan.from_json(record["plan"])),
    }


def require_same_run(earlier: dict[str, Any], record: dict[str, Any], folder: Path) -> None:
    old, new = identity_of(earlier), identity_of(record)
    differences = [key for key in new if old[key] != new[key]]
    if differences := ["model"] if "model" in differences else differences:  # much else follows from the model
        raise InputError(
            f"{folder} holds a run that differs in: {', '.join(differences)}. It was left as it is. Give another --out."
        )
