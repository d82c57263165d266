"""What `robeval inspect` found."""

from dataclasses import dataclass
from typing import Any

from robeval.runs.metrics import ACCURACY
from robeval.runs.record import Record, TwinInfo
from robeval.runs.statistics import Estimate
from robeval.spec import JSON_SCHEMA
from robeval.spec.checks import Check, status_given
from robeval.spec.errors import some


@dataclass(frozen=True)
class Inspection:
    info: Record
    twin: TwinInfo
    accuracy: Estimate | None
    layers: dict[str, list[str]]
    checks: list[Check]

    @property
    def status(self) -> str:
        return status_given(self.checks)

    @property
    def record(self) -> dict[str, Any]:
        """As in `run.json`."""
        return self.info.changed(twin=self.twin).to_json()

    def in_words(self) -> dict[str, str]:
        model, preprocessing, classes = self.info.model, self.info.preprocessing, self.info.classes
        accuracy = "not measured: there are no labels"
        if found := self.accuracy:
            accuracy = f"{ACCURACY.show_estimate(found)}: {found.hits:,} of {found.total:,}"
        gradients = f"none, so attacks run black-box: {self.twin.reason}"
        if self.twin.available:
            gradients = f"from a copy whose logits differ by {self.twin.disagreement:.0e} of their range"
        threshold = f"; class 1 above probability {model.threshold or 0.5}" if len(classes) == 2 else ""
        return {
            "Model": f"{model.name} ({model.format})",
            "Input": model.input,
            "Output": f"{model.head}: {model.output}{threshold}",
            "Classes": f"{len(classes):,}: {some(classes, 12)}",
            "Preprocessing": f"{preprocessing.recipe.in_words()} ({preprocessing.origin})",
            "Accuracy": accuracy,
            "Gradients": gradients,
            "Max pooling": some(self.layers["pooling"]) or "none",
            "Feature layers": some(self.layers["features"]) or "none",
        }

    def to_json(self) -> dict[str, Any]:
        record = self.record
        return {
            "schema": JSON_SCHEMA,
            **{key: record[key] for key in ("model", "classes", "preprocessing", "twin")},
            "status": self.status,
            "images": self.info.data.images,
            "demonstration": bool(self.info.demonstration),
            "layers": self.layers,
            "checks": [check._asdict() for check in self.checks],
            "metrics": {"accuracy": self.accuracy.to_json()} if self.accuracy else {},
        }
