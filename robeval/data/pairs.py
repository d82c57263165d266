"""Any sequence of (image, label) from the Python API, such as a torch `Dataset`."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robeval.data.arrays import arrangement, picture_of_array, white_level
from robeval.data.dataset import Dataset
from robeval.data.depth import Picture
from robeval.data.labels import as_labels
from robeval.data.pictures import stored_of
from robeval.data.spool import Spool
from robeval.spec.errors import InputError, cause
from robeval.spec.recipes import Reading


def is_sequence_of_pairs(data: Any) -> bool:
    if hasattr(data, "shape") or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")) or not len(data):
        return False
    first = None if isinstance(data, dict) else data[0]
    is_pair = isinstance(first, tuple | list) and len(first) == 2
    return is_pair and np.ndim(first[0]) >= 2 > np.ndim(first[1])  # type: ignore[index]


class Pairs:
    """Each image is taken once, so a pipeline with random steps still gives one data set."""

    encoded = False

    def __init__(self, pairs: Any, reading: Reading) -> None:
        self.reading, self.files, self.labels = reading, list[Path](), list[Any]()
        self._ends: list[np.ndarray] = []
        self.spool = Spool(self._taken(pairs))
        self.white = white_level(np.stack(self._ends), "the data", reading)

    def content(self, row: int) -> bytes:
        return self.picture(row).pixels.tobytes()

    def picture(self, row: int) -> Picture:
        return picture_of_array(np.load(io.BytesIO(self.spool[row])), self.white, self.reading)

    def _taken(self, pairs: Any) -> Iterator[bytes]:
        for row in range(len(pairs)):
            try:
                image, label = pairs[row]
                values = stored_of(image).values if isinstance(image, Image.Image) else np.asarray(image)
                self._ends.append(np.array([values.min(), values.max()]))
            except (TypeError, ValueError, RuntimeError) as error:
                raise InputError(f"Item {row} of the data is not an image and a label: {cause(error)}") from error
            if values.dtype != self._ends[0].dtype:
                raise InputError(f"Item {row} of the data is {values.dtype}, but the first is {self._ends[0].dtype}.")
            self.labels.append(np.asarray(label))
            np.save(content := io.BytesIO(), arrangement((1, *values.shape), f"Item {row} of the data")(values))
            yield content.getvalue()


def from_pairs(pairs: Any, reading: Reading) -> Dataset:
    source = Pairs(pairs, reading)
    names = getattr(pairs, "classes", None)  # as torchvision's data sets have them
    labels = as_labels(np.array(source.labels), "the data")
    return Dataset.of(source, range(len(labels)), labels, [*map(str, names)] if isinstance(names, list) else None)
