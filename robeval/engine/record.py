"""What `run.json` says about a run, and whether a folder holds the same run."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from robeval.engine.subject import Subject
from robeval.runs.store import SCHEMA
from robeval.spec import VERSION
from robeval.spec.errors import InputError
from robeval.spec.plan import Plan
from robeval.spec.recipes import Recipe
from robeval.spec.settings import Settings


def new_record(command: str, settings: Settings, plan: Plan, subject: Subject) -> dict[str, Any]:
    classifier, runtime = subject.classifier, subject.classifier.runtime
    return {
        "schema": SCHEMA,
        "status": "incomplete",
        "command": command,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "demonstration": subject.demonstration,
        "model": {
            "name": runtime.name,
            "path": _path(settings.model),
            "format": runtime.format,
            "sha256": runtime.sha256,
            "input": str(classifier.form),
            "shape": list(classifier.shape),
            "layout": classifier.form.layout,
            "output": str(classifier.output),
            "threshold": classifier.threshold,
        },
        "data": {
            "path": _path(settings.data, plan.images),
            "table": _path(settings.labels, plan.images),
            "split": settings.split,
            "limit": settings.limit,
            "sha256": subject.dataset.sha256(),
            "images": len(subject.dataset),
            "labels": "model" if subject.labels is None else "given",
        },
        "classes": subject.classes,
        "classes_stated": settings.classes is not None,
        "geometry_stated": bool(settings.size or settings.layout) or runtime.format != "ONNX",
        "preprocessing": subject.preprocessing.to_json(),
        "plan": plan.to_json(),
        "versions": {"robeval": VERSION, "python": platform.python_version()}
        | {name: version(name) for name in ("numpy", "torch")}
        | runtime.versions,
        "device": {"model": runtime.runs_on, "twin": None},
        "checks": [],
        "passes": [],
        "shards": [],
    }


def _path(source: Any, may_name_images: bool = True) -> str | None:
    if not isinstance(source, str | Path):
        return None
    is_collection = Path(source).is_dir() or Path(source).suffix.lower() in (".npz", ".npy", ".parquet", ".csv", ".tsv")
    return str(Path(source).absolute()) if may_name_images or is_collection else None


def require_same_run(earlier: dict[str, Any], record: dict[str, Any], folder: Path) -> None:
    def identity(of: dict[str, Any]) -> dict[str, Any]:
        return {
            "robeval version": of["versions"]["robeval"],
            "model": of["model"]["sha256"],
            "input or threshold": [of["model"][key] for key in ("shape", "layout", "threshold")],
            "data": [of["data"][key] for key in ("sha256", "labels")],
            "classes": of["classes"],
            "preprocessing": Recipe.from_json(of["preprocessing"]),
            **vars(Plan.from_json(of["plan"])),
        }

    old, new = identity(earlier), identity(record)
    if differences := [key for key in new if old[key] != new[key]]:
        raise InputError(
            f"{folder} holds a run that differs in: {', '.join(differences)}. Nothing was changed. Give another --out."
        )
