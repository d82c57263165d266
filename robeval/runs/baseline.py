"""A baseline: a run's per-image outcomes, in a small file that holds no pixel and no file name."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robeval.runs.files import write_atomically
from robeval.runs.metrics import Metric, Outcomes
from robeval.runs.records import SCHEMA
from robeval.runs.run import Run
from robeval.spec.errors import InputError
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
        model = {key: run.record["model"][key] for key in ("name", "sha256")}
        data, search_version = run.record["data"]["sha256"], run.record["search_version"]
        return cls(model, data, run.plan, run.outcomes, search_version, run.recipe.scope)

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        try:
            stored = json.loads(path.read_text(encoding="utf-8-sig"))
            if (stored["kind"], stored["schema"]) != (_KIND, SCHEMA):
                raise KeyError("kind")
            held = {Metric.parse(name): np.array(list(flags)) == "1" for name, flags in stored["held"].items()}
            pairs = stored["pairs"] and {column: np.array(values) for column, values in stored["pairs"].items()}
            labels, predictions = np.array(stored["labels"]), np.array(stored["predictions"])
            if any(len(values) != len(labels) for values in (predictions, *held.values())):
                raise ValueError("lengths")
            outcomes = Outcomes(stored["classes"], labels, predictions, held, pairs)
            plan, search_version = Plan.from_json(stored["plan"]), int(stored.get("search_version", 1))
            return cls(stored["model"], stored["data"], plan, outcomes, search_version, dict(stored.get("scope", {})))
        except OSError as error:
            raise InputError(f"Cannot read the baseline {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{path} is not a baseline that robeval gate --save-baseline wrote.") from None

    def write(self, path: Path) -> None:
        outcomes = self.outcomes
        assert outcomes.predictions is not None
        stored = {
            "kind": _KIND,
            "schema": SCHEMA,
            "model": self.model,
            "data": self.data,
            "plan": self.plan.to_json(),
            "search_version": self.search_version,
            "scope": self.scope,
            "classes": outcomes.classes,
            "labels": outcomes.labels.tolist(),
            "predictions": outcomes.predictions.tolist(),
            "held": {str(metric): "".join(flags.astype(int).astype(str)) for metric, flags in outcomes.held.items()},
            "pairs": outcomes.pairs and {column: values.tolist() for column, values in outcomes.pairs.items()},
        }
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in stored.items())
        write_atomically(path, f"{{\n{lines}\n}}\n")


def differing_flags(scope: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [f"--{key}" for key in scope | other if scope.get(key) != other.get(key)]


def differences(data: str, plan: Plan, record: dict[str, Any]) -> list[str]:
    """What keeps a run from being paired with one of this data and plan."""
    other = Plan.from_json(record["plan"])
    same = {
        "data": data == record["data"]["sha256"],
        "threats": set(plan.threats) == set(other.threats),
        "methods": set(plan.threats) != set(other.threats) or set(plan.attacks) == set(other.attacks),
        "effort": plan.effort == other.effort,
        "target": plan.target == other.target,
        "pairs": not (plan.sweeps and other.sweeps) or (plan.sweeps, plan.seed) == (other.sweeps, other.seed),
    }
    return [name for name, equal in same.items() if not equal]
