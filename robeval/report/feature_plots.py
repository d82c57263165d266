"""Plots of a layer's features."""

import numpy as np
from matplotlib.figure import Figure

from robeval.report.style import COLOURS, MARKERS, new_figure
from robeval.runs.run import Run
from robeval.spec.text import shortened

_CLASSES = 16
_POINTS = 2000


def feature_maps(runs: dict[str, Run]) -> Figure | None:
    """A row for each model and a column for each layer: the features on their two principal axes."""
    runs = {name: run for name, run in runs.items() if "features" in run.facts}
    if not runs:
        return None
    columns = max(len(run.tables["layers"]) for run in runs.values())
    figure, handles = new_figure(4 * columns + 1.6, 3.5 * len(runs)), {}
    for row, (name, run) in enumerate(runs.items()):
        features = run.facts["features"]
        labels = features["label"][features["layer"] == features["layer"][0]]
        present, sizes = np.unique(labels, return_counts=True)
        for column, layer in enumerate(run.tables["layers"].itertuples()):
            axes = figure.add_subplot(len(runs), columns, row * columns + column + 1)
            for place, label in enumerate(np.sort(present[np.argsort(-sizes, stable=True)[:_CLASSES]])):
                points = np.flatnonzero((features["layer"] == layer.layer) & (features["label"] == label))
                points = points[:: -(-len(labels) // _POINTS)]
                style = {"color": COLOURS[place % 8], "marker": MARKERS[(place + place // 8) % 8], "linewidths": 0}
                handles[shortened(run.classes[label], 18)] = axes.scatter(
                    features["x"][points], features["y"][points], 9 if len(labels) > 300 else 22, alpha=0.7, **style
                )
            title = f"{shortened(name, 34)}\n{shortened(layer.layer, 26)}: conformity {layer.conformity:.3f}"
            axes.set(title=title, xticks=[], yticks=[])
    figure.legend(list(handles.values()), list(handles), loc="outside right upper", markerscale=2)
    return figure
