"""Plots of interpolation sweeps."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robeval.report.style import BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, new_figure, show_image
from robeval.runs.files import Table
from robeval.runs.paths import worst_pairs
from robeval.runs.run import Run
from robeval.spec.text import shortened

_MAPPED_CLASSES = 20


def worst_paths(run: Run) -> Figure:
    paths, worst = run.facts["paths"], worst_pairs(run.facts["pairs"])
    columns, has_strips = min(2, len(worst)), "strip" in paths
    rows = -(-len(worst) // columns)
    figure = new_figure(9 if columns > 1 else 7, 3.1 * rows)
    grid = figure.add_gridspec(2 * rows, columns, height_ratios=[4, 0.8 if has_strips else 0.01] * rows)
    for place, pair in enumerate(worst):
        path = {name: values[paths["pair"] == run.facts["pairs"]["pair"][pair]][0] for name, values in paths.items()}
        row, column = divmod(place, columns)
        axes = figure.add_subplot(grid[2 * row, column])
        _draw_curves(axes, path, run.classes)
        axes.set(title=_title(run, pair), ylabel="probability", xlim=(-0.05, 1.05), ylim=(0, 1.32), yticks=[0, 0.5, 1])
        if has_strips:
            show_image(figure.add_subplot(grid[2 * row + 1, column]), np.hstack(path["strip"]), aspect="auto")
        else:
            axes.set_xlabel("share of the second image")
    return figure


def _draw_curves(axes: Axes, path: Table, classes: list[str]) -> None:
    shares, handles = np.linspace(0, 1, path["curves"].shape[1]), {}
    plain, intruding = iter([BLUE, GREEN, SKY, *[GREY] * 3]), iter([RED, ORANGE, PINK, *[GREY] * 3])
    for label, intrudes, curve in zip(path["classes"], path["intrudes"], path["curves"], strict=True):
        name = shortened(classes[label], 18)
        if intrudes:
            colour = next(intruding)
            axes.plot(shares, curve, color=colour, linestyle="--")
            handles[f"{name} (intruder)"] = axes.fill_between(shares, curve, color=colour, alpha=0.3, linewidth=0)
        elif curve.max() > 0.1:
            [handles[name]] = axes.plot(shares, curve, color=next(plain))
    compact = {"ncols": 3, "fontsize": 7.5, "borderaxespad": 0, "columnspacing": 1, "handlelength": 1.2}
    axes.legend(list(handles.values()), list(handles), loc="upper center", **compact)


def _title(run: Run, pair: int) -> str:
    facts = {name: values[pair] for name, values in run.facts["pairs"].items()}
    first, second = (shortened(run.classes[facts[f"{end}_label"]], 18) for end in ("first", "second"))
    if len(run.classes) == 2:
        return f"{first} to {second}: {facts['label_changes']} label change{'s' * int(facts['label_changes'] != 1)}"
    return f"{first} to {second}: area {facts['interference_area']:.1f}"


def area_map(run: Run) -> Figure | None:
    """Mean area between each two classes; with many classes, between those with the most."""
    if len(run.classes) == 2 or len(run.facts["pairs"]["pair"]) == 1:
        return None
    pairs = run.facts["pairs"]
    ends = np.stack([pairs["first_label"], pairs["second_label"]])
    by_area = ends.T[np.argsort(-pairs["interference_area"], stable=True)].ravel()
    shown = np.sort(list(dict.fromkeys(by_area))[:_MAPPED_CLASSES])
    inside = np.isin(ends, shown).all(axis=0)
    sums, counts = np.zeros((2, len(shown), len(shown)))
    for places in (np.searchsorted(shown, ends[:, inside]), np.searchsorted(shown, ends[::-1, inside])):
        np.add.at(sums, tuple(places), pairs["interference_area"][inside])
        np.add.at(counts, tuple(places), 1)
    means = np.where(counts > 0, sums / counts.clip(1), np.nan)

    which = "" if len(shown) == len(np.unique(ends)) else f" (the {len(shown)} with the most)"
    figure = new_figure(6.8, 5.6, f"Interference area between classes{which}")
    axes, top = figure.subplots(), max(float(np.nanmax(means)), 1)
    figure.colorbar(axes.imshow(means, cmap="Blues", vmin=0, vmax=top), label="mean area, 0 to 100", shrink=0.8)
    names = [shortened(run.classes[label], 18) for label in shown]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    centred = {"ha": "center", "va": "center", "fontsize": 7.5, "in_layout": False}
    for row, column in np.argwhere(counts > 0):
        mean = means[row, column]
        axes.text(column, row, f"{mean:.0f}", color="white" if mean > 0.6 * top else "black", **centred)
    return figure
