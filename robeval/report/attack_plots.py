"""Robust accuracy against the budget."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from robeval.report.style import COLOURS, MARKERS, new_figure
from robeval.runs.metrics import Metric, Outcomes
from robeval.runs.run import Run
from robeval.runs.statistics import proportion
from robeval.spec.text import shortened
from robeval.spec.threats import Threat

_AXES = {"pixels": "pixels changed", "linf": "largest change to a pixel (linf)", "l2": "total change (l2)"}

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
            if held := _held_by_budget(run.outcomes, metrics, norm):
                values, lows, highs = np.array([proportion(flags)[:3] for flags in held.values()]).T
                style = {"color": COLOURS[place % 8], "marker": MARKERS[place % 8], "capsize": 3, "markersize": 4}
                handles[shortened(name, 30)] = axes.errorbar([*held], values, [values - lows, highs - values], **style)
        ticks = {0: "0"} | {threat.budget: threat.spelling for threat in first.plan.threats if threat.norm == norm}
        axes.set_xticks(list(ticks), list(ticks.values()), rotation=45 if len(ticks) > 4 else 0)
        axes.set(xlabel=_AXES[norm], ylim=(-0.02, 1.02))
        axes.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("robust accuracy" if first.is_labelled else "predictions that held")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(list(handles.values()), list(handles), loc="outside upper center", ncols=4)
    return figure


def _held_by_budget(outcomes: Outcomes, metrics: list[Metric], norm: str) -> dict[float, np.ndarray]:
    """From a budget of 0 on, if there is any of this norm."""
    held = {m.base.budget: outcomes.held[m] for m in metrics if isinstance(m.base, Threat) and m.base.norm == norm}
    predictions = outcomes.labels if outcomes.predictions is None else outcomes.predictions
    return {0: predictions == outcomes.labels, **held} if held else {}
