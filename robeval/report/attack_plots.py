"""Robust accuracy against the budget."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from robeval.report.style import COLOURS, MARKERS, new_figure
from robeval.runs.metrics import RobustAccuracy
from robeval.runs.outcomes import Outcomes
from robeval.runs.run import Run
from robeval.spec.plan import Plan
from robeval.spec.text import shortened
from robeval.spec.threats import Threat

Curves = dict[str, tuple[Outcomes, list[RobustAccuracy]]]  # by their names in the legend


def method_curves(run: Run) -> Curves:
    metrics = {
        str(method): [RobustAccuracy(threat, method) for other, threat in run.plan.attacks if other == method]
        for method in run.plan.methods
    }
    if len(metrics) > 1:
        metrics["worst case"] = [*map(RobustAccuracy, run.plan.threats)]
    return {name: (run.outcomes, own) for name, own in metrics.items()}


def accuracy_against_budget(plan: Plan, curves: Curves) -> Figure:
    figure = new_figure(max(5.5, 3.1 * len(plan.kinds)), 3.3)
    panels, handles = figure.subplots(1, len(plan.kinds), sharey=True, squeeze=False)[0], {}
    for axes, kind in zip(panels, plan.kinds, strict=True):
        for place, (name, (outcomes, metrics)) in enumerate(curves.items()):
            if points := _points(outcomes, metrics, kind):
                budgets, values, lows, highs = np.array(points).T
                style = {"color": COLOURS[place % 8], "marker": MARKERS[place % 8], "capsize": 3, "markersize": 4}
                handles[shortened(name, 30)] = axes.errorbar(budgets, values, [values - lows, highs - values], **style)
        ticks = {0: "0"} | {threat.budget: threat.spelling for threat in plan.threats if type(threat) is kind}
        axes.set_xticks(list(ticks), list(ticks.values()), rotation=45 if len(ticks) > 4 else 0)
        axes.set(xlabel=kind.axis, ylim=(-0.02, 1.02))
        axes.grid(axis="y", alpha=0.3)
    is_labelled = all(outcomes.predictions is not None for outcomes, _ in curves.values())
    panels[0].set_ylabel("robust accuracy" if is_labelled else "predictions that held")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(list(handles.values()), list(handles), loc="outside upper center", ncols=4)
    return figure


def _points(outcomes: Outcomes, metrics: list[RobustAccuracy], kind: type[Threat]) -> list[tuple[float, ...]]:
    """Budgets with their estimates, from 0 on; or nothing, if there is none of this kind."""
    if not (own := [metric for metric in metrics if type(metric.threat) is kind]):
        return []
    unchanged = RobustAccuracy(kind(0, "0"), own[0].method)
    estimates = {metric.threat.budget: metric.estimate(outcomes) for metric in (unchanged, *own)}
    return [(budget, *estimate[:3]) for budget, estimate in sorted(estimates.items()) if estimate]
