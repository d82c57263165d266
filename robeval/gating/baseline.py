"""A baseline: a run's per-image outcomes, in a small file that holds no pixel and no file name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robeval.runs.files import write_atomically
from robeval.runs.migration import SCHEMA, upgraded_baseline
from robeval.runs.outcomes import Curve, Outcomes
from robeval.runs.run import Run
from robeval.spec.errors import InputError
from robeval.spec.methods import Method
from robeval.spec.plan import Plan

_KIND = "robeval baseline"


@dataclass(frozen=True)
class Baseline:
    model: dict[str, str]  # its name and hash
    data: str  # the hash of the images and labels
    plan: Plan
    outcomes: Outcomes
    search_version: int
    scope: dict[str, Any]  # as a recipe gives it

    @classmethod
    def of(cls, run: Run) -> "Baseline":
        model = {"name": run.info.model.name, "sha256": run.info.model.sha256}
        return cls(model, run.info.data.sha256, run.plan, run.outcomes, run.info.search_version, run.recipe.scope)

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            if stored["kind"] != _KIND:
                raise KeyError("kind")
            if stored["schema"] > SCHEMA:
                raise InputError(f"The baseline {path} is from a later version of robeval. Upgrade robeval.")
            stored, plan = upgraded_baseline(stored), Plan.from_json(stored["plan"])
            search_version, scope = int(stored.get("search_version", 1)), dict(stored.get("scope", {}))
            return cls(stored["model"], stored["data"], plan, _outcomes(stored, plan), search_version, scope)
        except OSError as error:
            raise InputError(f"Cannot read the baseline {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is not a baseline that robeval gate --save-baseline wrote.") from None

    def write(self, path: Path) -> None:
        outcomes = self.outcomes
        stored = {
            "kind": _KIND,
            "schema": SCHEMA,
            "model": self.model,
            "data": self.data,
            "plan": self.plan.to_json(),
            "search_version": self.search_version,
            "scope": self.scope,
            "classes": outcomes.classes,
            "images": outcomes.images,
            "labels": outcomes.labels,
            "predictions": outcomes.predictions,
            "curves": {_curve_name(*key): curve._asdict() for key, curve in outcomes.curves.items()},
            "pairs": outcomes.pairs,
        }
        lines = ",\n".join(f' "{key}": {json.dumps(value, default=_as_list)}' for key, value in stored.items())
        write_atomically(path, f"{{\n{lines}\n}}\n")


def _curve_name(method: Method | None, kind: str) -> str:
    return f"{method}/{kind}" if method else kind


def _as_list(values: np.ndarray) -> list[Any]:
    """JSON has no infinity, so null stands for it."""
    return [None if value == np.inf else value for value in values.tolist()]


def _outcomes(stored: dict[str, Any], plan: Plan) -> Outcomes:
    images, labels, predictions = (np.array(stored[key], int) for key in ("images", "labels", "predictions"))
    curves = {}
    for key in ((by, threat.kind) for method, threat in plan.attacks for by in (None, method)):
        budgets = (np.array(stored["curves"][_curve_name(*key)][name], float) for name in Curve._fields)
        curves[key] = Curve(*(np.where(np.isnan(values), np.inf, values) for values in budgets))
    columns = [labels, predictions, *(budgets for curve in curves.values() for budgets in curve)]
    if any(len(values) != len(images) for values in columns):
        raise ValueError("lengths")
    pairs = stored["pairs"] and {column: np.array(values) for column, values in stored["pairs"].items()}
    return Outcomes(stored["classes"], images, labels, predictions, plan.attacks, curves, pairs)
