"""Images in arrays: `.npz`, `.npy`, or handed to the Python API."""

import math
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from robeval.data.dataset import Dataset
from robeval.data.labels import as_labels
from robeval.data.splits import SPLIT_NAMES, choose_split
from robeval.spec import limits
from robeval.spec.errors import InputError, some
from robeval.spec.images import CHANNEL_COUNTS

_IMAGE_KEYS = ("images", "image", "imgs", "x", "data", "inputs", "arr0")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr1")
_NAME_KEYS = ("classnames", "classes", "labelnames")


class Arrays:
    encoded = False

    def __init__(self, array: np.ndarray, name: str) -> None:
        if array.dtype.kind not in "buif" or not array.size:
            raise InputError(f"{name} holds no images: it is an array of {array.dtype} with shape {array.shape}.")
        self.array = _channels_last(array, name)
        self.white = _white_level(self.array, name)

    def content(self, row: int) -> bytes:
        return self.image(row).tobytes()

    def image(self, row: int) -> np.ndarray:
        image = self.array[row]
        if image.dtype == np.uint8 and self.white == 255:
            return image
        levels = image.astype(np.float64) * (255 / self.white)
        # 8-bit images stored as floats get their exact levels back, so that every form gives the same result.
        if np.abs(levels - np.rint(levels)).max() < (0.13 if image.dtype == np.float16 else 1e-3):
            return np.rint(levels).astype(np.uint8)
        return (levels / 255).clip(0, 1).astype(np.float32)


def from_arrays(images: Any, labels: Any, name: str, class_names: list[str] | None = None) -> Dataset:
    source = Arrays(np.asarray(images), name)
    count = len(source.array)
    if labels is not None:
        labels = as_labels(np.asarray(labels), name)
        if len(labels) != count:
            raise InputError(f"There are {count:,} images in {name}, but {len(labels):,} labels.")
    return Dataset.of(source, range(count), labels, class_names)


def open_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return _mapped(file, *_header(file, path.name))


def open_npz(path: Path, labels: Any, split: str | None, training: bool) -> Dataset:
    with zipfile.ZipFile(path) as archive:
        members = {_split_and_role(Path(member).stem): member for member in archive.namelist()}
        splits = sorted({part for part, role in members if role in _IMAGE_KEYS})
        chosen = choose_split(splits, split, training, path) if split or any(splits) else ""

        def read(part: str, roles: tuple[str, ...]) -> np.ndarray | None:
            member = next((members[part, role] for role in roles if (part, role) in members), None)
            return None if member is None else _unpacked(archive, member)

        images = read(chosen, _IMAGE_KEYS) if len(members) != 1 else _unpacked(archive, archive.namelist()[0])
        keys = some(Path(member).stem for member in archive.namelist())
        if images is None:
            raise InputError(f"{path} has no array named images or x. Its arrays: {keys}.")
        labels = read(chosen, _LABEL_KEYS) if labels is None else labels
        unknown = [role for part, role in members if part == chosen and role not in _IMAGE_KEYS + _NAME_KEYS]
        if labels is None and unknown and len(members) > 1:
            raise InputError(f"{path} has no array named labels or y. Its arrays: {keys}. Pass --labels.")
        names = read("", _NAME_KEYS)
    return from_arrays(images, labels, path.name, None if names is None else names.astype(str).tolist())


def _split_and_role(key: str) -> tuple[str, str]:
    """MedMNIST writes test_images, Keras x_test."""
    words = re.split(r"[_\-. ]", key.lower())
    split = next((word for word in words if word in SPLIT_NAMES), "")
    return split, "".join(word for word in words if word != split)


def _header(file: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.hasobject:
        raise InputError(f"{name} holds pickled Python objects, which robeval never loads. Save numbers or text.")
    if not math.prod(shape):
        raise InputError(f"{name} is empty.")
    limits.require_within(math.prod(shape) * dtype.itemsize, limits.ARRAY_BYTES, f"The size in bytes of {name}")
    return shape, fortran, dtype


def _mapped(file: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype) -> np.ndarray:
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C"))


def _unpacked(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """A compressed array cannot be read by row, so it is unpacked into a nameless temporary file."""
    with archive.open(member) as packed, tempfile.TemporaryFile() as spool:
        header = _header(packed, f"The array {Path(member).stem}")
        shutil.copyfileobj(packed, spool)
        spool.seek(0)
        return _mapped(spool, *header)


def _channels_last(array: np.ndarray, name: str) -> np.ndarray:
    if array.ndim == 2 and math.isqrt(array.shape[1]) ** 2 == array.shape[1]:
        return array.reshape(len(array), math.isqrt(array.shape[1]), -1, 1)
    if array.ndim == 3:
        return array[None] if array.shape[2] == 3 and array.shape[1] > 4 else array[..., None]
    if array.ndim == 4 and array.shape[3] in CHANNEL_COUNTS:
        return array
    if array.ndim == 4:
        return array.transpose(0, 2, 3, 1) if array.shape[1] <= array.shape[3] else array
    raise InputError(f"{name} has shape {array.shape}. Images are (N, H, W), (N, H, W, C) or (N, C, H, W).")


def _white_level(array: np.ndarray, name: str) -> float:
    """The value that stands for full brightness."""
    lows, highs = array.min(axis=(1, 2, 3)), array.max(axis=(1, 2, 3))
    if len(faulty := np.flatnonzero(~(np.isfinite(lows) & np.isfinite(highs)))):
        raise InputError(f"{name} has NaN or infinite values in these rows: {some(faulty)}.")
    low, high = float(lows.min()), float(highs.max())
    whole = array.dtype.kind != "f"
    if low >= -1e-4:
        if array.dtype == np.uint16 and high > 255:
            return 65535
        if high <= 1 + 1e-4:
            return 1
        if high <= 255 and (whole or high > 16):
            return 255
    raise InputError(
        f"The values in {name} run from {low:.4g} to {high:.4g}, so they look already normalised. Pass the raw pixels "
        "(0 to 1, or 0 to 255) and state the normalisation with --mean and --std: budgets are measured on pixels."
    )
