"""The text of a `robeval.toml`, from what was found about a model."""

import json
import math
from pathlib import Path
from typing import Any

from robeval.runs.commands import recorded_settings
from robeval.runs.metrics import BreakingPoint, Metric, RobustAccuracy
from robeval.runs.record import Record
from robeval.runs.run import Run
from robeval.runs.statistics import Estimate
from robeval.spec.methods import AUTO
from robeval.spec.recipes import Recipe
from robeval.spec.text import printable

_ORIGINS = {
    "stated": "As you stated it.",
    "metadata": "From the model's metadata or its side files.",
    "inferred": "Inferred from accuracy on a sample. Check it against your training code: robustness depends on it.",
    "guessed": "Guessed without labels. Check it against your training code.",
    "assumed": "Assumed, for want of data. Check it against your training code.",
}
_SUBJECT_KEYS = (
    "model",
    "data",
    "labels",
    "label_column",
    "skip_missing",
    "split",
    "classes",
    "size",
    "layout",
    "head",
    "threshold",
)


def settings_text(record: Record, folder: Path, findings: dict[str, str]) -> str:
    settings, preprocessing = recorded_settings(record, folder), record.preprocessing
    lines = [
        "# Settings for robeval. Keys are the flags' names; flags override them; paths are relative to this file.",
        "#",
    ]
    lines += [f"# {key}: {printable(text)}".replace("\n", " ") for key, text in findings.items()]
    lines += ["", *(_line(key, settings.pop(key)) for key in _SUBJECT_KEYS if key in settings)]
    if record.model.size_is_guessed:
        lines.append("# The size is only that of your pictures. Change it to the one that the model was trained at.")
    if record.data.path is None:
        lines.append('# data = "images/"')
    lines += ["", "# Model input = (pixel in [0, 1] × scale − mean) / std.", f"# {_ORIGINS[preprocessing.origin]}"]
    lines += _recipe_lines(preprocessing.recipe)
    for tie in preprocessing.near_ties:
        lines += ["", "# About as accurate. If this is the one, use it in place of the lines above:"]
        lines += [f"# {line}" for line in _recipe_lines(tie)]
    lines += ["", "# What to measure."]
    lines += [_line(key, value) for key, value in settings.items()] or ['# threat = ["pixels:1,5", "linf:2/255"]']
    return "\n".join(lines) + "\n"


def thresholds_text(run: Run) -> str:
    """Each at the worse end of its 95% interval, which is the margin."""
    tables: dict[str, list[str]] = {"min": [], "max": []}
    for metric in (_gateable(run, metric) for metric in run.estimates):
        estimate = metric.estimate(run.outcomes)
        assert estimate is not None
        bound = _bound(metric, estimate)
        line = f"{_line(str(metric), bound)}  # measured {metric.show(estimate.value)}"
        if metric.sign < 0 or bound not in ("0", "0%"):  # a floor of nothing would gate nothing
            tables["min" if metric.sign > 0 else "max"].append(line)
    body = "".join(f"\n[{name}]\n" + "\n".join(lines) + "\n" for name, lines in tables.items() if lines)
    return f"\n# Thresholds for robeval gate, each at the worse end of its 95% interval.{body}"


def _bound(metric: Metric, estimate: Estimate) -> int | str:
    if isinstance(metric, BreakingPoint):
        # Spelling rounds to the nearest, so the bound starts a little lower.
        low = min(estimate.low, 0.99 * metric.threat.budget)
        low = math.floor(low) if metric.threat.is_sparse else 0.99 * low
        return metric.threat.spelt(low)
    scale = 100 / metric.full_scale
    bound = math.floor(estimate.low * scale) if metric.sign > 0 else min(math.ceil(estimate.high * scale), 99)
    return bound if metric.full_scale == 100 else f"{bound}%"


def _gateable(run: Run, metric: Metric) -> Metric:
    """A threat that `auto` did not attack must name its method."""
    if isinstance(metric, RobustAccuracy) and AUTO not in (methods := run.plan.methods_on(metric.threat)):
        return RobustAccuracy(metric.threat, methods[0])
    return metric


def _recipe_lines(recipe: Recipe) -> list[str]:
    return [_line(key, value) for key, value in recipe.settings().items()]


def _line(key: str, value: Any) -> str:
    """JSON's strings, numbers and lists are valid TOML."""
    return f"{key if key.isidentifier() else json.dumps(key)} = {json.dumps(value, ensure_ascii=False)}"
