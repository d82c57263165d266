"""Runs side by side on the same images. Every difference is from the first run."""

from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robeval.runs.metrics import Metric, headline
from robeval.runs.outcomes import Outcomes
from robeval.runs.record import ComparisonRecord, read_record
from robeval.runs.run import Run
from robeval.runs.statistics import Estimate
from robeval.spec import JSON_SCHEMA

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        record = read_record(self.folder, ComparisonRecord)
        self.runs: dict[str, Run] = {name: Run(self.folder / part) for name, part in record.runs.items()}
        self.reference, *self.others = self.runs
        self.notes = record.notes

    def __repr__(self) -> str:
        return f"Comparison({str(self.folder)!r})"

    @property
    def status(self) -> str:
        return next((run.status for run in self.runs.values() if run.status != "complete"), "complete")

    @cached_property
    def outcomes(self) -> dict[str, Outcomes]:
        """On what all the runs have reached."""
        every = [run.outcomes for run in self.runs.values()]
        return {name: reduce(Outcomes.shared_with, every, run.outcomes) for name, run in self.runs.items()}

    @cached_property
    def estimates(self) -> dict[str, dict[Metric, Estimate]]:
        is_whole = all(run.info.covers_all for run in self.runs.values())
        return {name: run.estimates if is_whole else headline(self.outcomes[name]) for name, run in self.runs.items()}

    @property
    def coverage_note(self) -> str | None:
        """For a comparison that has stopped early."""
        done, total = len(self.outcomes[self.reference].images), self.runs[self.reference].info.data.images
        covered = f"{done:,} of {total:,} images"
        carry_on = f"To carry on, run the same command with --out {self.folder}"
        if any(run.status == "incomplete" for run in self.runs.values()):
            return f"This is a partial result: the comparison was cut off after {covered}. {carry_on}"
        if not (short := [name for name, run in self.runs.items() if not run.info.covers_all]):
            return None
        if any(self.runs[name].info.command != "compare" for name in short):
            carry_on = "A saved run is compared as it is: carry it on with its own command first."
        return f"Time ran out, so the models are compared on a random sample: {covered}. {carry_on}"

    @cached_property
    def shared(self) -> list[Metric]:
        sides = list(self.estimates.values())
        return [metric for metric in sides[0] if all(metric in side for side in sides)]

    @cached_property
    def changes(self) -> dict[tuple[str, Metric], Estimate]:
        """Without labels, each model has its own pairs, and their interference cannot be paired."""
        is_labelled = self.runs[self.reference].is_labelled
        metrics = [metric for metric in self.shared if is_labelled or metric.unit != "pairs"]
        return {
            (name, metric): change
            for name in self.others
            for metric in metrics
            if (change := metric.change(self.outcomes[self.reference], self.outcomes[name]))
        }

    def moved(self, name: str, metric: Metric) -> tuple[np.ndarray, np.ndarray] | None:
        """The images newly broken, and those fixed."""
        before, after = (metric.flags(self.outcomes[side]) for side in (self.reference, name))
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

        reached = self.runs[self.reference].facts["images"]
        ids = reached["id"][np.isin(reached["image"], self.outcomes[self.reference].images)]
        metrics, images = [], []
        for metric in self.shared:
            for name, estimates in self.estimates.items():
                metrics.append({"metric": str(metric), "model": name, **estimates[metric].to_json()})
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
            "schema": JSON_SCHEMA,
            "status": self.status,
            "run": str(self.folder),
            "images": len(self.outcomes[self.reference].images),
            "notes": self.notes,
            "models": {name: run.to_json() for name, run in self.runs.items()},
            "changes": changes,
        }
