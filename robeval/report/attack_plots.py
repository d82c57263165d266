"""Robust accuracy against the budget."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from robeval.report.style import COLOURS, MARKERS, new_figure
from robeval.runs.metrics import RobustAccuracy, UnderThreat, metric_of
from robeval.runs.outcomes import Outcomes
from robeval.runs.run import Run
from robeval.spec.plan import Plan
from robeval.spec.text import shortened
from robeval.spec.threats import Threat

Curves = dict[str, tuple[Outcomes, list[UnderThreat]]]  # by their names in the legend


def method_curves(run: Run) -> Curves:
    metrics = {
        str(method): [metric_of(threat, method) for other, threat in run.plan.attacks if other == method]
        for method in run.plan.methods
    }
    if len(metrics) > 1:
        metrics["worst case"] = [*map(metric_of, run.plan.threats + run.plan.open_threats)]
    return {name: (run.outcomes, own) for name, own in metrics.items()}


def accuracy_against_budget(plan: Plan, curves: Curves) -> Figure:
    figure = new_figure(max(5.5, 3.1 * len(plan.kinds)), 3.3)
    panels, handles = figure.subplots(1, len(plan.kinds), sharey=True, squeeze=False)[0], {}
    for axes, kind in zip(panels, plan.kinds, strict=True):
        span = _span(plan, curves, kind)
        for place, (name, (outcomes, metrics)) in enumerate(curves.items()):
            own, colour = [metric for metric in metrics if type(metric.threat) is kind], COLOURS[place % 8]
            for metric in (metric for metric in own if metric.threat.is_open):
                budgets, values, lows, highs = _points(outcomes, metric, span)
                [handles[shortened(name, 30)]] = axes.step(budgets, values, where="post", color=colour)
                axes.fill_between(budgets, lows, highs, step="post", color=colour, alpha=0.2, linewidth=0)
            if fixed := [metric.threat.budget for metric in own if not metric.threat.is_open]:
                budgets, values, lows, highs = _points(outcomes, own[0], sorted(fixed if span else {0, *fixed}))
                style = {"color": colour, "marker": MARKERS[place % 8], "capsize": 3, "markersize": 4, "linestyle": ""}
                handles[shortened(name, 30)] = axes.errorbar(budgets, values, [values - lows, highs - values], **style)
        _mark_budgets(axes, plan, kind, is_curve=bool(span))
        axes.set(xlabel=kind.axis, ylim=(-0.02, 1.02))
        axes.grid(axis="y", alpha=0.3)
    is_labelled = all(outcomes.predictions is not None for outcomes, _ in curves.values())
    panels[0].set_ylabel("robust accuracy" if is_labelled else "predictions that held")
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(list(handles.values()), list(handles), loc="outside upper center", ncols=4)
    return figure


def _span(plan: Plan, curves: Curves, kind: type[Threat]) -> list[float]:
    """The budgets at which to draw a kind's curves, if it has breaking points."""
    if kind not in map(type, plan.open_threats):
        return []
    fixed = [threat.budget for threat in plan.threats if type(threat) is kind]
    every = np.concatenate([fixed, *(outcomes.curves[None, kind.kind].broken_at for outcomes, _ in curves.values())])
    found = every[np.isfinite(every) & (every > 0)]
    known = found if len(found) else np.array([kind.limit])
    least = min(np.quantile(known, 0.02), *filter(None, fixed), np.inf)
    budgets = np.geomspace(0.8 * least, min(1.2 * known.max(), kind.limit or np.inf), 150)
    return np.union1d(budgets, known if kind.is_sparse else []).tolist()


def _points(outcomes: Outcomes, metric: UnderThreat, budgets: list[float]) -> np.ndarray:
    """Rows of budgets, values, lows and highs, for the metric's kind and method."""
    kind = type(metric.threat)
    estimates = [RobustAccuracy(kind(budget, ""), metric.method).estimate(outcomes) for budget in budgets]
    return np.array([(budget, *found[:3]) for budget, found in zip(budgets, estimates, strict=True) if found]).T


def _mark_budgets(axes: Axes, plan: Plan, kind: type[Threat], is_curve: bool) -> None:
    if not is_curve:
        ticks = {0: "0"} | {threat.budget: threat.spelling for threat in plan.threats if type(threat) is kind}
        axes.set_xticks(list(ticks), list(ticks.values()), rotation=45 if len(ticks) > 4 else 0)
        return
    axes.set_xscale("log")
    (low, high), unit = axes.get_xlim(), kind.scale
    steps = (1,) if high > 300 * low else (1, 3) if high > 20 * low else (1, 2, 5)
    rounds = [value / unit for value in LogLocator(subs=steps).tick_values(low * unit, high * unit)]
    shown = [value for value in rounds if low <= value <= high and (value >= 1 or not kind.is_sparse)]
    axes.set_xticks(shown, [*map(kind.spelt, shown)], rotation=45 if len("".join(map(kind.spelt, shown))) > 18 else 0)
    axes.xaxis.set_minor_formatter(NullFormatter())
