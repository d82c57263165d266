"""Runs side by side on the same images. Every difference is from the first run."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robeval.runs.metrics import Metric
from robeval.runs.records import COMPARISON, SCHEMA, read_record
from robeval.runs.run import Run
from robeval.runs.statistics import Estimate

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.record = read_record(self.folder, COMPARISON)
        self.runs: dict[str, Run] = {name: Run(self.folder / part) for name, part in self.record["runs"].items()}
        self.reference, *self.others = self.runs
        self.notes: list[str] = self.record["notes"]

    def __repr__(self) -> str:
        return f"Comparison({str(self.folder)!r})"

    @property
    def status(self) -> str:
        return next((run.status for run in self.runs.values() if run.status != "complete"), "complete")

    @cached_property
    def shared(self) -> list[Metric]:
        runs = list(self.runs.values())
        return [metric for metric in runs[0].estimates if all(metric in run.estimates for run in runs)]

    @cached_property
    def changes(self) -> dict[tuple[str, Metric], Estimate]:
        """Without labels, each model has its own pairs, and their interference cannot be paired."""
        before = self.runs[self.reference]
        metrics = [metric for metric in self.shared if before.is_labelled or metric.sign > 0]
        return {
            (name, metric): change
            for name in self.others
            for metric in metrics
            if (change := self.runs[name].outcomes.change_from(before.outcomes, metric))
        }

    def moved(self, name: str, metric: Metric) -> tuple[np.ndarray, np.ndarray] | None:
        """The images newly broken, and those fixed."""
        before, after = (self.runs[side].outcomes.flags(metric) for side in (self.reference, name))
        if before is None or after is None:
            return None
        return np.flatnonzero(before & ~after), np.flatnonzero(after & ~before)

    def finding(self, name: str, metric: Metric) -> str:
        change = self.changes[name, metric]
        if change.low <= 0 <= change.high:
            return "no clear change"
        return "better" if metric.sign * change.value > 0 else "worse"

    def in_words(self, name: str) -> str:
        findings = {metric: self.finding(name, metric) for other, metric in self.changes if other == name}
        lists = {kind: [str(m) for m in findings if findings[m] == kind] for kind in ("better", "worse")}
        worse = f"; it is worse on {', '.join(lists['worse'])}" if lists["worse"] else ""
        if lists["better"]:
            return f"{name} is better than {self.reference} on {', '.join(lists['better'])}{worse}."
        return f"{name} is no better than {self.reference} on anything measured, as far as these images show{worse}."

    @cached_property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        metrics, images, ids = [], [], self.runs[self.reference].facts["images"]["id"]
        for metric in self.shared:
            for name, run in self.runs.items():
                metrics.append({"metric": str(metric), "model": name, **run.estimates[metric].to_json()})
                if change := self.changes.get((name, metric)):
                    metrics[-1] |= {"change": change.value, "change_low": change.low, "change_high": change.high}
                    for kind, moved in zip(("newly broken", "fixed"), self.moved(name, metric) or (), strict=False):
                        images += [(ids[image], str(metric), name, kind) for image in moved]
        tables = {
            "metrics": pd.DataFrame(metrics).astype({"count": "Int64"}),
            "changed_images": pd.DataFrame(images, columns=["id", "metric", "model", "change"]),
        }
        layers = {name: run.tables["layers"] for name, run in self.runs.items() if "layers" in run.tables}
        if layers:
            tables["layers"] = pd.concat(layers, names=["model"]).reset_index(level=0).reset_index(drop=True)
        return tables

    def to_json(self) -> dict[str, Any]:
        changes: dict[str, dict[str, Any]] = {name: {} for name in self.others}
        for (name, metric), change in self.changes.items():
            counts = dict(zip(("newly_broken", "fixed"), map(len, self.moved(name, metric) or ()), strict=False))
            changes[name][str(metric)] = {"value": change.value, "low": change.low, "high": change.high, **counts}
        return {
            "schema": SCHEMA,
            "status": self.status,
            "run": str(self.folder),
            "notes": self.notes,
            "models": {name: run.to_json() for name, run in self.runs.items()},
            "changes": changes,
        }
