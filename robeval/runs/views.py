"""Tables as people read them. The terminal, the report and the CI summary all show these."""

from typing import Any, NamedTuple

import pandas as pd

from robeval.runs.comparison import Comparison
from robeval.runs.metrics import ACCURACY, INTERFERENCE, Metric
from robeval.runs.run import Run
from robeval.runs.statistics import Estimate
from robeval.spec.text import shortened

_SMALL_CONFUSION = 12


class View(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the rest hold numbers


def percent(share: float) -> str:
    return "n/a" if pd.isna(share) else f"{share:.1%}"


def _titled(run: Run, title: str) -> str:
    if run.status == "incomplete":
        return f"{title} (partial)"
    return f"{title} (demonstration)" if run.info.demonstration else title


def summary(run: Run) -> View:
    rows = []
    for metric, estimate in run.estimates.items():
        count = f"{estimate.total:,} {metric.unit}"
        if estimate.hits is not None:
            count = f"{estimate.hits:,} of {estimate.total:,}"
        rows.append([str(metric), metric.show(estimate.value), count, metric.show_interval(estimate)])
    if run.plan.sweeps:
        pairs = run.tables["pairs"]
        count = f"{len(pairs):,} pairs"
        if len(run.classes) == 2:
            rows += [[metric.name, "not applicable", "two classes", ""] for metric in INTERFERENCE]
        else:
            rows.append(["area of all other classes", f"{pairs.other_area.mean():.2f}", count, ""])
            rows.append(["pairs with interference", percent((pairs.interference_share > 0).mean()), count, ""])
        rows.append(["label changes on a path", f"{pairs.label_changes.mean():.2f}", count, ""])
    return View(_titled(run, "Results"), ["metric", "value", "count", "95% interval"], rows)


def methods(run: Run) -> View:
    rows = [
        [
            row.threat,
            row.method,
            ACCURACY.show_estimate(Estimate(row.robust_accuracy, row.low, row.high, row.total)),
            f"{row.broken:,}",
            f"{row.broken_as_png:,}",
            percent(row.success_rate),
        ]
        for row in run.tables["methods"].itertuples()
    ]
    header = ["threat", "method", "robust accuracy (95%)", "broken", "as PNG", "success"]
    return View(_titled(run, "Attacks"), header, rows, 2)


def classes(run: Run, most: int, most_threats: int = 8) -> View:
    threats = [str(threat) for threat in run.plan.threats]
    clean = ["sensitivity", "specificity"] if run.is_labelled else []
    table = run.tables["classes"]
    weakest = table.loc[table[threats + clean[:1]].mean(axis=1).sort_values(kind="stable").index[:most]]
    columns = clean + threats[:most_threats]
    rows = [
        [shortened(row["class"]), f"{row.images:,}", *(percent(row[c]) for c in columns)]
        for _, row in weakest.iterrows()
    ]
    title = "Classes, weakest first" if len(table) <= most else f"The {most} weakest of {len(table):,} classes"
    return View(_titled(run, title), ["class", "images", *columns], rows)


def confusion(run: Run) -> View | None:
    table = run.tables.get("confusion")
    if table is None or table.shape[1] > _SMALL_CONFUSION + 1:
        return None
    rows = [[shortened(name), *map(str, counts)] for name, *counts in table.to_numpy()]
    header = ["true class", *(shortened(name, 12) for name in table.columns[1:])]
    return View(_titled(run, "Confusion matrix (columns are predictions)"), header, rows)


def intruders(run: Run, most: int) -> View:
    rows = [
        [*map(shortened, (row.first_class, row.second_class, row.intruder)), f"{row.pairs:,}", f"{row.mean_area:.1f}"]
        for row in run.tables["intruders"].head(most).itertuples()
    ]
    return View(_titled(run, "Commonest intrusions"), ["between", "and", "intruder", "pairs", "mean area"], rows, 3)


def features(run: Run, most: int) -> list[View]:
    views = []
    for layer in run.tables["layers"].itertuples() if "layers" in run.tables else ():
        by_class, closest = run.tables["layer_classes"], run.tables["closest_classes"]
        by_class, closest = by_class[by_class.layer == layer.layer], closest[closest.layer == layer.layer]
        rows = [["all classes", f"{layer.images:,}", f"{layer.conformity:.3f}"]]
        rows += [
            [shortened(name), f"{images:,}", f"{score:.3f}"]
            for _, name, score, images in by_class.nlargest(most, "conformity").to_numpy()
        ]
        title = _titled(run, f"Layer {shortened(layer.layer, 40)}")
        views.append(View(title, ["class", "images", "conformity (lower is better)"], rows))
        rows = [
            [shortened(row.first_class), shortened(row.second_class), f"{row.separation:.2f}"]
            for row in closest.head(5).itertuples()
        ]
        views.append(View("Its closest classes", ["class", "and", "distance / spread"], rows, 2))
    return views


def gate(rows: list[dict[str, Any]], confident: bool) -> View:
    cells = [["ok" if row["passed"] else "FAILED", row["name"], row["required"], row["measured"]] for row in rows]
    title = "Gate, on the worse end of each interval" if confident else "Gate"
    return View(title, ["result", "threshold", "required", "measured (95% interval)"], cells, 4)


def baseline(stored: dict[str, Any]) -> View:
    rows = []
    for name, entry in stored["metrics"].items():
        metric, change = Metric.parse(name), entry["change"]
        estimate = Estimate(change["value"], change["low"], change["high"], change["total"])
        now = entry.get("now", entry["value"] + estimate.value)
        rows.append([name, metric.show(entry["value"]), metric.show(now), metric.show_estimate(estimate, signed=True)])
    title = f"Against the baseline, {shortened(stored['model']['name'], 40)}"
    return View(title, ["metric", "baseline", "now", "change (95% interval)"], rows)


def comparison(compared: Comparison) -> list[View]:
    reference = compared.runs[compared.reference]
    rows = [[str(m), *(m.show(side[m].value) for side in compared.estimates.values())] for m in compared.shared]
    names = [shortened(name, max(14, 56 // len(compared.runs))) for name in compared.runs]  # within 80 columns
    views = [View(_titled(reference, "Side by side"), ["metric", *names], rows)]
    for name in compared.others:
        rows = [
            [
                str(metric),
                compared.finding(name, metric),
                metric.show_estimate(compared.changes[name, metric], signed=True),
                *([f"{len(images):,}" for images in compared.moved(name, metric) or ()] or ["", ""]),
            ]
            for metric in compared.shared
            if (name, metric) in compared.changes
        ]
        title = f"{shortened(name, 34)} against {shortened(compared.reference, 34)}"
        views.append(View(title, ["metric", "finding", "change (95% interval)", "broken", "fixed"], rows, 2))
    if "layers" in compared.tables:
        rows = [
            [shortened(r.model), shortened(r.layer, 32), f"{r.conformity:.3f}"]
            for r in compared.tables["layers"].itertuples()
        ]
        views.append(View("Feature separation (lower is better)", ["model", "layer", "conformity"], rows, 2))
    return views
