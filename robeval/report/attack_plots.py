"""Plots of attacks."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from robeval.report.style import COLOURS, MARKERS, RED, new_figure, show_image
from robeval.runs.files import read_image
from robeval.runs.metrics import Metric, Outcomes
from robeval.runs.run import Run
from robeval.runs.statistics import proportion
from robeval.spec.text import shortened
from robeval.spec.threats import Threat

_AXES = {"pixels": "pixels changed", "linf": "largest change to a pixel (linf)", "l2": "total change (l2)"}
_EXAMPLES = 6

Curves = dict[str, tuple[Run, list[Metric]]]  # by their names in the legend


def method_curves(run: Run) -> Curves:
    methods = run.plan.methods
    curves = {str(m): (run, [Metric(threat, m) for other, threat in run.plan.attacks if other == m]) for m in methods}
    return curves | ({"worst case": (run, [*map(Metric, run.plan.threats)])} if len(methods) > 1 else {})


def accuracy_against_budget(curves: Curves) -> Figure:
    first = next(iter(curves.values()))[0]
    norms = list(dict.fromkeys(threat.norm for threat in first.plan.threats))
    figure = new_figure(max(5.5, 3.1 * len(norms)), 3.3)
    panels, handles = figure.subplots(1, len(norms), sharey=True, squeeze=False)[0], {}
    for axes, norm in zip(panels, norms, strict=True):
        for place, (name, (run, metrics)) in enumerate(curves.items()):
            points = {
                m.base.budget: run.outcomes.held[m]
                for m in metrics
                if isinstance(m.base, Threat) and m.base.norm == norm
            }
            if points:
                points = {0: _correct(run.outcomes), **points}
                values, lows, highs = np.array([proportion(flags)[:3] for flags in points.values()]).T
                style = {"color": COLOURS[place % 8], "marker": MARKERS[place % 8], "capsize": 3, "markersize": 4}
                handles[shortened(name, 30)] = axes.errorbar(
                    list(points), values, [values - lows, highs - values], **style
                )
        ticks = {0: "0"} | {threat.budget: threat.spelling for threat in first.plan.threats if threat.norm == norm}
        axes.set_xticks(list(ticks), list(ticks.values()), rotation=45 if len(ticks) > 4 else 0)
        axes.set(xlabel=_AXES[norm], ylim=(-0.02, 1.02))
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("robust accuracy" if first.is_labelled else "predictions that held")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(list(handles.values()), list(handles), loc="outside upper center", ncols=4)
    return figure


def _correct(outcomes: Outcomes) -> np.ndarray:
    return (
        np.ones(len(outcomes.labels), bool) if outcomes.predictions is None else outcomes.predictions == outcomes.labels
    )


def examples(run: Run, threat: Threat) -> Figure | None:
    """Clean, adversarial and difference images, of as many classes as there are."""
    best, labels = run.findings(threat), run.facts["images"]["label"]
    broken = np.flatnonzero(best >= 0)
    if not len(broken) or not run.plan.images:
        return None
    found = run.facts["found"]
    broken = broken[np.argsort(-found["distance"][best[broken]], stable=True)]
    firsts = broken[np.sort(np.unique(labels[broken], return_index=True)[1])]
    files = {
        image: [run.picture(found[key][best[image]]) for key in ("original", "example")]
        for image in [*firsts[:_EXAMPLES], *broken[:_EXAMPLES]]
    }
    shown = [(image, paths) for image, paths in files.items() if all(paths)][:_EXAMPLES]
    if not shown:
        return None

    figure = new_figure(max(5, 1.5 * len(shown)), 5.3, f"Fooled by {threat}")
    grid = figure.subplots(3, len(shown), squeeze=False)
    for (top, middle, bottom), (image, paths) in zip(grid.T, shown, strict=True):
        clean, changed = (read_image(path) for path in paths if path)
        change = changed - clean
        largest = max(float(np.abs(change).max()), 1e-9)
        show_image(top, clean)
        show_image(middle, changed)
        show_image(bottom, 0.5 + change / (2 * largest))
        top.set_title(shortened(run.classes[labels[image]], 16))
        middle.set_title("→ " + shortened(run.classes[found["adversarial_label"][best[image]]], 14), color=RED)
        bottom.set_title("difference" if threat.norm == "pixels" else f"difference × {0.5 / largest:.0f}")
        if threat.norm == "pixels":
            rows, columns = np.nonzero(change.any(axis=2))
            for axes in (middle, bottom):
                axes.scatter(columns, rows, s=110, facecolors="none", edgecolors=RED, linewidths=1.3, clip_on=False)
    return figure
