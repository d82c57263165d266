"""What all plots share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colour-blind safe palette.
BLUE, ORANGE, GREEN, RED, SKY, PINK, YELLOW, GREY = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#C9B800", "#555555",
)  # fmt: skip
MARKERS = "osD^vPX*"
_WIDER_SCRIPTS = ("Noto Sans CJK JP", "Microsoft YaHei", "PingFang SC", "Arial Unicode MS")


@contextmanager
def plotting() -> Iterator[None]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    style = {
        "font.family": ["DejaVu Sans", *(name for name in _WIDER_SCRIPTS if name in installed)],
        "font.size": 9,
        "axes.titlesize": 9.5,
        "text.parse_math": False,  # a class may be called $x$
        "text.usetex": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(width: float, height: float, title: str = "", layout: str = "constrained") -> Figure:
    figure = Figure(figsize=(width, height), dpi=110, layout=layout)
    if title:
        figure.suptitle(title, fontweight="bold")
    return figure


def show_image(axes: Axes, image: np.ndarray, **options: object) -> None:
    """HWC, of any number of channels."""
    shown = image[..., :3] if image.shape[2] >= 3 else image[..., :1].repeat(3, axis=2)
    axes.imshow(shown, interpolation="nearest" if len(image) < 100 else "antialiased", **options)
    axes.set_axis_off()


def as_png(figure: Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="png", pil_kwargs={"compress_level": 3})
    return content.getvalue()
