"""The settings and the command line that repeat a run."""

import os
import shlex
from pathlib import Path
from typing import Any

from robeval.spec.plan import Plan, Sweeps
from robeval.spec.recipes import Recipe
from robeval.spec.settings import Settings
from robeval.spec.threats import NORMS

_FEW_CLASSES = 50


def recorded_settings(record: dict[str, Any], relative_to: Path = Path()) -> dict[str, Any]:
    """By their names in `Settings`, without those left at their defaults. The preprocessing is left to the caller."""
    model, data, plan = record["model"], record["data"], Plan.from_json(record["plan"])
    paths = {"model": model["path"], "data": data["path"], "labels": data["table"]}
    settings = {
        **{key: _nearby(path, relative_to) for key, path in paths.items() if path},
        "split": data["split"],
        "label_column": data["label_column"],
        "skip_missing": data["skip_missing"],
        "limit": data["limit"],
        "classes": (record["class_groups"] or record["classes"]) if record["classes_stated"] else None,
        "size": "{}x{}".format(*model["shape"][1:]) if record["geometry_stated"] else None,
        "layout": model["layout"] if record["geometry_stated"] else None,
        "head": model["head"] if len(model["outputs"]) > 1 else None,
        "threshold": model["threshold"],
        **{norm: [threat.spelling for threat in plan.threats if threat.norm == norm] for norm in NORMS},
        "method": [str(method) for method in plan.methods] or ["auto"],
        **vars(plan.sweeps or Sweeps.of(Settings())),
        "effort": plan.effort,
        "target": plan.target,
        "seed": plan.seed,
    }
    return {key: value for key, value in settings.items() if value != Settings.model_fields[key].default}


def command_line(record: dict[str, Any]) -> str:
    plan, settings = Plan.from_json(record["plan"]), recorded_settings(record)
    verb = {(True, True): "evaluate", (True, False): "attack", (False, True): "interpolate"}
    otherwise = "inspect" if plan.layers is None else "features"
    words = ["robeval", verb.get((bool(plan.attacks), bool(plan.sweeps)), otherwise)]
    words += [settings.pop("model")] if "model" in settings else []
    if len(settings.get("classes", ())) > _FEW_CLASSES or any("," in name for name in settings.get("classes", ())):
        settings["classes"] = "CLASSES.txt"
    for key, value in settings.items():
        for part in value if key == "method" else [",".join(value) if isinstance(value, list) else value]:
            words += ["--" + key.replace("_", "-"), *([] if part is True else [str(part)])]
    return f"{shlex.join(words)} {Recipe.from_json(record['preprocessing']).flags()}"


def _nearby(path: str, folder: Path) -> str:
    """Relative where the two share more than the root."""
    target, folder = Path(path), folder.absolute()
    related = target.parts[:2] == folder.parts[:2]
    return Path(os.path.relpath(target, folder)).as_posix() if related else target.as_posix()
