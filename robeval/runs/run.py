"""A run folder, opened for reading."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

import numpy as np

from robeval.runs.files import Table, join_shards, read_shard
from robeval.runs.metrics import INTERFERENCE, Metric, Outcomes
from robeval.runs.records import SCHEMA, read_record
from robeval.runs.statistics import Estimate
from robeval.spec.checks import Check
from robeval.spec.errors import UntrustworthyError
from robeval.spec.methods import Method
from robeval.spec.plan import Plan
from robeval.spec.recipes import Recipe
from robeval.spec.threats import Threat

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """The result of a command. `metrics` and `tables` hold the numbers, and `record` is `run.json`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.record = read_record(self.folder)
        self.plan = Plan.from_json(self.record["plan"])
        self.recipe = Recipe.from_json(self.record["preprocessing"])
        self.status: str = self.record["status"]
        self.classes: list[str] = self.record["classes"]
        self.checks = [Check(**check) for check in self.record["checks"]]
        self.is_labelled: bool = self.record["data"]["labels"] == "given"

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @cached_property
    def facts(self) -> dict[str, Table]:
        """Each table of the shards, joined."""
        if self.status == "incomplete":
            raise UntrustworthyError(f"{self.folder} is incomplete. Run its command again with --out {self.folder}")
        try:
            return join_shards(read_shard(self.folder / "shards" / f"{name}.npz") for name in self.record["shards"])
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise UntrustworthyError(f"{self.folder} is incomplete: a shard is missing or damaged ({error}).") from None

    def require_complete(self) -> None:
        _ = self.facts

    def findings(self, threat: Threat, method: Method | None = None) -> np.ndarray:
        """For each image, its best example within the budget as a place in `facts["found"]`, or −1."""
        best = np.full(self.record["data"]["images"], -1)
        if (found := self.facts.get("found")) is not None:
            counts = (found["norm"] == threat.norm) & threat.allows(found["distance"])
            if method is not None:
                counts &= found["method"] == str(method)
            places = np.flatnonzero(counts)
            places = places[np.lexsort((found["distance"][places], ~found["survives_png"][places]))]
            images, firsts = np.unique(found["image"][places], return_index=True)
            best[images] = places[firsts]
        return best

    def picture(self, name: str) -> Path | None:
        """An example or an original, if it is still there."""
        path = self.folder / name
        return path if path.resolve().is_relative_to(self.folder.resolve()) and path.is_file() else None

    @cached_property
    def outcomes(self) -> Outcomes:
        images = self.facts["images"]
        correct = images["label"] == images["prediction"]
        attacks = [*((None, threat) for threat in self.plan.threats), *self.plan.attacks]
        held = {Metric(threat, method): correct & (self.findings(threat, method) < 0) for method, threat in attacks}
        pairs = self.facts.get("pairs")
        return Outcomes(
            self.classes,
            images["label"],
            images["prediction"] if self.is_labelled else None,
            held,
            pairs and {column: pairs[column] for column in ("first", "second", *INTERFERENCE)},
        )

    @cached_property
    def estimates(self) -> dict[Metric, Estimate]:
        """Each threat's is the worst case over the methods."""
        measured = {metric: self.outcomes.estimate(metric) for metric in self.outcomes.available if not metric.method}
        return {metric: estimate for metric, estimate in measured.items() if estimate}

    @property
    def metrics(self) -> dict[str, dict[str, Any]]:
        return {str(metric): estimate.to_json() for metric, estimate in self.estimates.items()}

    @cached_property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        from robeval.runs.tables import all_tables

        return all_tables(self)

    @property
    def caveat(self) -> str | None:
        """Why the numbers say less than they seem to."""
        if self.record["demonstration"]:
            return self.record["demonstration"]
        if not self.is_labelled:
            return "The data has no labels, so the model's own predictions stand in for them and there is no accuracy."
        return None

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "status": self.status,
            "run": str(self.folder),
            "images": self.record["data"]["images"],
            "demonstration": bool(self.record["demonstration"]),
            "preprocessing": self.record["preprocessing"],
            "checks": self.record["checks"],
            "metrics": self.metrics,
        }


def saved_run(subject: Any) -> Run | None:
    """The run that a `MODEL|RUN` argument names, or None for a model."""
    is_folder = isinstance(subject, str | Path) and Path(subject).is_dir()
    return Run(subject) if is_folder else Run(subject.folder) if isinstance(subject, Run) else None
