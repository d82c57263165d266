"""How a model wants its input, worked out from its declared shape, the flags and the data."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robeval.spec import limits
from robeval.spec.errors import InputError
from robeval.spec.images import CHANNEL_COUNTS, Shape, stream

Dims = tuple[int | None, ...]  # None is a free dimension


class Hints(NamedTuple):
    size: tuple[int, int] | None = None  # from --size
    layout: str | None = None  # from --layout
    shapes: tuple[Shape, ...] = ()  # met in the data
    usual_size: tuple[int, int] | None = None  # from the model's metadata, or that goes with the named recipe
    head: str | None = None  # from --head
    threshold: float | None = None  # from --threshold
    classes: int = 0  # how many the data has

    def free_size(self) -> tuple[int, int]:
        """For a model that takes any size."""
        sizes = {(shape.height, shape.width) for shape in self.shapes}
        if size := self.size or self.usual_size or (sizes.pop() if len(sizes) == 1 else None):
            return size
        raise InputError("The model takes images of any size, and yours vary. Give the one it expects: --size 224")


@dataclass(frozen=True)
class InputForm:
    shape: Shape
    channels_last: bool
    dims: tuple[int, ...]  # of one image, as the model wants it
    dtype: str = "float32"
    takes_any_values: bool = False  # some models fail on values that their own preprocessing would never give

    def __post_init__(self) -> None:
        limits.require_within(max(self.shape[1:]), limits.MODEL_SIDE, "The side of the model's input")

    def __str__(self) -> str:
        is_image = len(self.dims) == 3 and sorted(self.dims) == sorted(self.shape)
        return f"{self.shape}, {self.layout.upper() if is_image else f'as {list(self.dims)}'}, {self.dtype}"

    @property
    def layout(self) -> str:
        return "nhwc" if self.channels_last else "nchw"

    def hints(self, head: str | None, threshold: float | None) -> Hints:
        """Those that give another file of the same model this form."""
        return Hints(self.shape[1:], self.layout, (self.shape,), head=head, threshold=threshold)

    def arrange(self, images: Any) -> Any:
        """From NCHW; for NumPy and torch alike."""
        ordered = images.swapaxes(1, 2).swapaxes(2, 3) if self.channels_last else images
        return ordered if ordered.shape[1:] == self.dims else ordered.reshape(-1, *self.dims)

    @property
    def is_integer(self) -> bool:
        return "int" in self.dtype

    def cast(self, values: np.ndarray) -> np.ndarray:
        if self.is_integer:
            values = np.rint(values).clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return np.ascontiguousarray(values, self.dtype)

    def with_channels(self, channels: int) -> "InputForm":
        dims = (*self.dims[:2], channels) if self.channels_last else (channels, *self.dims[1:])
        return replace(self, shape=self.shape._replace(channels=channels), dims=dims)

    def trial_inputs(self, count: int) -> np.ndarray:
        """Noise of each magnitude that a recipe may give, which shows how a model behaves without any data."""
        magnitudes = np.resize([1, 255, -3, 4, -100, 0.1] if self.takes_any_values else [1, 0.1, 0.5], count).reshape(
            -1, *[1] * len(self.dims)
        )
        noise = stream("trial").random((count, *self.dims), np.float32) * magnitudes
        return self.cast(np.abs(noise) if self.is_integer else noise)


def form_of_declared(dims: Dims, dtype: str, hints: Hints) -> InputForm:
    """`dims` leaves out the batch axis."""
    long = [side for side in dims if side != 1]
    if len(long) == 1 and long[0] is not None:
        form = _flat(long[0], hints)
    elif len(dims) in (2, 3) and len(long) > 1:
        form = _spatial((1, *dims) if len(dims) == 2 else dims, hints)
    else:
        shown = ["N", *(side or "?" for side in dims)]
        raise InputError(f"The model's input has shape {shown}, which is not that of one image. Is it a classifier?")
    shape, channels_last = form
    if hints.size and hints.size != shape[1:]:
        raise InputError(f"--size {hints.size[0]}x{hints.size[1]} differs from the model's fixed {shape} input.")
    ordered = (*shape[1:], shape.channels) if channels_last else shape
    filled = tuple(side or ordered[place - len(dims)] for place, side in enumerate(dims))
    return InputForm(shape, channels_last, filled, dtype)


def _spatial(dims: Dims, hints: Hints) -> tuple[Shape, bool]:
    data_channels = {shape.channels for shape in hints.shapes}
    first, last = (side in CHANNEL_COUNTS for side in (dims[0], dims[2]))
    if first == last and not hints.layout:
        first, last = (side in data_channels for side in (dims[0], dims[2]))
    if first == last and not hints.layout:
        raise InputError(f"Cannot tell the channels in the model's input shape {dims}. Pass --layout nchw or nhwc.")
    channels_last = last if first != last else hints.layout == "nhwc"
    if hints.layout and channels_last != (hints.layout == "nhwc") and 1 not in (dims[0], dims[2]):
        raise InputError(f"--layout {hints.layout} does not fit the model's input shape {dims}.")
    channels, height, width = (dims[2], *dims[:2]) if channels_last else dims
    if height is None or width is None:
        free = hints.free_size()
        height, width = height or free[0], width or free[1]
    return Shape(channels or max(data_channels, default=3), height, width), channels_last


def _flat(length: int, hints: Hints) -> tuple[Shape, bool]:
    sizes = [hints.size] if hints.size else [(shape.height, shape.width) for shape in hints.shapes]
    sizes += [(math.isqrt(length // channels),) * 2 for channels in (1, 3)]
    shapes = [Shape(channels, *size) for size in sizes for channels in (1, 3)]
    shape = next((shape for shape in shapes if shape.values == length), None)
    if shape is None:
        raise InputError(f"The model takes {length} numbers in a row. If they are an image, give its --size.")
    if shape.channels > 1 and not hints.layout:
        raise InputError(
            f"The model takes a flattened {shape} image. Say in which order: --layout nchw (one colour plane after "
            "another, as torch flattens) or --layout nhwc (pixel by pixel, as Keras and NumPy do)."
        )
    return shape, hints.layout == "nhwc" and shape.channels > 1
