"""A run folder, opened for reading."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robeval.runs.results import Results
from robeval.spec import JSON_SCHEMA

if TYPE_CHECKING:
    import pandas as pd

_COVERED = {"images": "{:,} of {:,} images", "pairs": "{:,} of {:,} pairs", "features": "the features of {:,}"}


class Run(Results):
    """The result of a command. `metrics` and `tables` hold the numbers, and `record` is `run.json`."""

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def record(self) -> dict[str, Any]:
        return self.info.to_json()

    @cached_property
    def tables(self) -> dict[str, "pd.DataFrame"]:
        from robeval.runs.tables import all_tables

        return all_tables(self)

    @property
    def caveat(self) -> str | None:
        """Why the numbers say less than they seem to."""
        if self.info.demonstration:
            return self.info.demonstration
        if not self.is_labelled:
            return "The data has no labels, so the model's own predictions stand in for them and there is no accuracy."
        return None

    @property
    def coverage_note(self) -> str | None:
        """For a run that has stopped early."""
        covered = " and ".join(
            _COVERED[name].format(part.done, part.total) for name, part in self.info.coverage.items()
        )
        carry_on = f"To carry on, run the same command with --out {self.folder}"
        if self.status == "incomplete":
            return f"This is a partial result, which no gate accepts: the run was cut off after {covered}. {carry_on}"
        if self.info.covers_all:
            return None
        return f"The run stopped on time. Its result covers a random sample: {covered}. {carry_on}"

    def to_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "schema": JSON_SCHEMA,
            "status": self.status,
            "run": str(self.folder),
            "images": len(self.outcomes.images),
            "images_in_data": self.info.data.images,
            "demonstration": bool(self.info.demonstration),
            "preprocessing": record["preprocessing"],
            "checks": record["checks"],
            "metrics": self.metrics,
        }


def saved_run(subject: Any) -> Run | None:
    """The run that a `MODEL|RUN` argument names, or None for a model."""
    if isinstance(subject, Run):
        return Run(subject.folder)
    return Run(subject) if isinstance(subject, str | Path) and Path(subject).is_dir() else None
