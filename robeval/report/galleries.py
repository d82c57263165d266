"""Clean, adversarial and difference images, side by side."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robeval.report.style import RED, new_figure, show_image
from robeval.runs.files import read_image
from robeval.runs.run import Run
from robeval.spec.text import shortened
from robeval.spec.threats import Threat

_EXAMPLES = 6
_SIDE, _COLUMN, _ROW, _MARGIN = 1.38, 1.5, 1.63, 0.28  # in inches


def gallery(run: Run, threat: Threat) -> Figure | None:
    if not run.plan.images or not (shown := _chosen(run, threat)):
        return None
    width, height = max(5, _COLUMN * len(shown)), 3 * _ROW + 2 * _MARGIN
    # One set of axes in inches, from the top left: laying out a set for each picture takes several times as long.
    figure = new_figure(
        width, height, f"Breaking points of {threat}" if threat.is_open else f"Fooled by {threat}", layout="none"
    )
    axes, found = figure.add_axes((0, 0, 1, 1)), run.facts["found"]
    for column, (place, paths) in enumerate(shown.items()):
        clean, changed = (read_image(path, run.recipe.levels) for path in paths)
        change = changed - clean
        gain = 0.5 / max(float(np.abs(change).max()), 1e-9)
        label, answer = run.outcomes.labels[found["row"][place]], found["adversarial_label"][place]
        marked = np.argwhere(change.any(axis=2) & threat.is_sparse)
        centre = width / 2 + _COLUMN * (column - (len(shown) - 1) / 2)
        _tile(axes, centre, 0, clean, shortened(run.classes[label], 16), marked[:0])
        _tile(axes, centre, 1, changed, f"→ {shortened([*run.classes, 'not a number'][answer], 14)}", marked, RED)
        title = "difference" if threat.is_sparse else f"difference × {gain:.0f}"
        _tile(axes, centre, 2, 0.5 + gain * change, title, marked)
    axes.set(xlim=(0, width), ylim=(height, 0))
    return figure


def _chosen(run: Run, threat: Threat) -> dict[int, list[Path]]:
    """The largest changes, of as many classes as there are: places among the findings, with their two pictures."""
    best = run.findings(threat)
    if not len(places := best[best >= 0]):
        return {}
    found = run.facts["found"]
    places = places[np.argsort(-found["distance"][places], stable=True)]
    firsts = places[np.sort(np.unique(run.outcomes.labels[found["row"][places]], return_index=True)[1])]
    chosen: dict[int, list[Path]] = {}
    for place in [*firsts[:_EXAMPLES], *places[:_EXAMPLES]]:
        original, example = (run.picture(found[column][place]) for column in ("original", "example"))
        if original and example and len(chosen) < _EXAMPLES:
            chosen[place] = [original, example]
    return chosen


def _tile(
    axes: Axes, centre: float, row: int, image: np.ndarray, title: str, marked: np.ndarray, colour: str = "black"
) -> None:
    pixel = _SIDE / max(image.shape[:2])
    height, width = (side * pixel for side in image.shape[:2])
    left, top = centre - width / 2, _MARGIN + (row + 1) * _ROW - (_SIDE + height) / 2
    show_image(axes, image, extent=(left, left + width, top + height, top))
    axes.text(centre, top - 0.08, title, color=colour, ha="center", fontsize=9.5)
    if len(marked):
        down, across = (marked.T + 0.5) * pixel
        axes.scatter(left + across, top + down, s=110, facecolors="none", edgecolors=RED, linewidths=1.3)
