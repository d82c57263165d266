"""The settings and the command line that repeat a run."""

import os
import shlex
from pathlib import Path
from typing import Any

from robeval.runs.record import Record
from robeval.spec.plan import Plan
from robeval.spec.settings import Settings

_FEW_CLASSES = 50
_REPEATED = ("threat", "method")  # a flag for each entry


def recorded_settings(record: Record, relative_to: Path = Path()) -> dict[str, Any]:
    """By their names in `Settings`, without those left at their defaults. The preprocessing is left to the caller."""
    model, data, plan = record.model, record.data, record.plan
    paths = {"model": model.path, "data": data.path, "labels": data.table}
    budgets = {kind.kind: [threat.spelling for threat in plan.threats if type(threat) is kind] for kind in plan.kinds}
    fixed = [f"{kind}:{','.join(spellings)}" for kind, spellings in budgets.items() if spellings]
    settings = {
        **{key: _nearby(path, relative_to) for key, path in paths.items() if path},
        "split": data.split,
        "label_column": data.label_column,
        "skip_missing": data.skip_missing,
        "limit": data.limit,
        "classes": (record.class_groups or record.classes) if record.classes_stated else None,
        "size": "{}x{}".format(*model.shape[1:]) if record.geometry_stated else None,
        "layout": model.layout if record.geometry_stated else None,
        "head": model.head if len(model.outputs) > 1 else None,
        "threshold": model.threshold,
        "threat": [*fixed, *map(str, plan.open_threats)],
        "method": [str(method) for method in plan.methods] or ["auto"],
        **(vars(plan.sweeps) if plan.sweeps else {}),
        "effort": plan.effort,
        "target": plan.target,
        "seed": plan.seed,
    }
    return {key: value for key, value in settings.items() if value != Settings.model_fields[key].default}


def command_line(record: Record) -> str:
    settings, words = recorded_settings(record), ["robeval", _verb(record.plan)]
    if "model" in settings:
        words.append(settings.pop("model"))
    if len(settings.get("classes", ())) > _FEW_CLASSES or any("," in name for name in settings.get("classes", ())):
        settings["classes"] = "CLASSES.txt"
    for key, value in settings.items():
        flag = "--" + key.replace("_", "-")
        if key in _REPEATED:
            words += [word for entry in value for word in (flag, entry)]
        elif value is True:
            words.append(flag)
        else:
            words += [flag, ",".join(value) if isinstance(value, list) else str(value)]
    return f"{shlex.join(words)} {record.preprocessing.recipe.flags()}"


def _verb(plan: Plan) -> str:
    if plan.attacks:
        return "evaluate" if plan.sweeps else "attack"
    if plan.sweeps:
        return "interpolate"
    return "inspect" if plan.layers is None else "features"


def _nearby(path: str, folder: Path) -> str:
    """Relative where the two share more than the root."""
    target, folder = Path(path), folder.absolute()
    related = target.parts[:2] == folder.parts[:2]
    return Path(os.path.relpath(target, folder)).as_posix() if related else target.as_posix()
