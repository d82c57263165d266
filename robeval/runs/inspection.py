"""What `robeval inspect` found."""

from dataclasses import dataclass
from typing import Any

from robeval.runs.metrics import Metric
from robeval.runs.statistics import Estimate
from robeval.spec.checks import Check, status_given
from robeval.spec.errors import some
from robeval.spec.recipes import Recipe


@dataclass(frozen=True)
class Inspection:
    record: dict[str, Any]  # as in `run.json`
    accuracy: Estimate | None
    layers: dict[str, list[str]]
    checks: list[Check]

    @property
    def status(self) -> str:
        return status_given(self.checks)

    def in_words(self) -> dict[str, str]:
        model, preprocessing, twin = (self.record[key] for key in ("model", "preprocessing", "twin"))
        accuracy = "not measured: there are no labels"
        if found := self.accuracy:
            accuracy = f"{Metric('accuracy').show_estimate(found)}: {found.hits:,} of {found.total:,}"
        gradients = f"none, so attacks run black-box: {twin['reason']}"
        if twin["available"]:
            gradients = f"from a copy whose logits differ by {twin['disagreement']:.0e} of their range"
        threshold = f"; class 1 above probability {model['threshold'] or 0.5}" * (len(self.record["classes"]) == 2)
        return {
            "Model": f"{model['name']} ({model['format']})",
            "Input": model["input"],
            "Output": f"{model['head']}: {model['output']}{threshold}",
            "Classes": f"{len(self.record['classes']):,}: {some(self.record['classes'], 12)}",
            "Preprocessing": f"{Recipe.from_json(preprocessing).in_words()} ({preprocessing['origin']})",
            "Accuracy": accuracy,
            "Gradients": gradients,
            "Max pooling": some(self.layers["pooling"]) or "none",
            "Feature layers": some(self.layers["features"]) or "none",
        }

    def to_json(self) -> dict[str, Any]:
        return {
            **{key: self.record[key] for key in ("schema", "model", "classes", "preprocessing", "twin")},
            "status": self.status,
            "images": self.record["data"]["images"],
            "demonstration": bool(self.record["demonstration"]),
            "layers": self.layers,
            "checks": [check._asdict() for check in self.checks],
            "metrics": {"accuracy": self.accuracy.to_json()} if self.accuracy else {},
        }
