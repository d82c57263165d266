"""Images in arrays: `.npz`, `.npy`, or handed to the Python API."""

import math
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from robeval.data.dataset import Dataset
from robeval.data.depth import DEEPEST, Picture, Stored, picture_of
from robeval.data.labels import as_labels
from robeval.data.request import Request
from robeval.data.sources import Checksums
from robeval.data.splits import SPLIT_NAMES, choose_split
from robeval.spec import limits
from robeval.spec.errors import ChangedError, InputError, some
from robeval.spec.images import CHANNEL_COUNTS, images_at_once
from robeval.spec.recipes import Reading

_IMAGE_KEYS = ("images", "image", "imgs", "x", "data", "inputs", "arr0")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr1")
_NAME_KEYS = ("classnames", "classes", "labelnames")


@dataclass(frozen=True)
class NpyRows:
    """An array that is read from its file a few rows at a time. A memory map would crash if the file got shorter."""

    path: Path
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        (first, last, _), width = rows.indices(self.shape[0]), math.prod(self.shape[1:])
        offset, count = self.start + first * width * self.dtype.itemsize, (last - first) * width
        with self.path.open("rb") as file:
            file.seek(offset)
            content = file.read(count * self.dtype.itemsize)
        if len(content) < count * self.dtype.itemsize:
            raise ChangedError(self.path)
        return np.frombuffer(content, self.dtype).reshape(-1, *self.shape[1:])


class Arrays:
    encoded = False

    def __init__(self, array: "np.ndarray | NpyRows", name: str, reading: Reading) -> None:
        if array.dtype.kind not in "buif" or not math.prod(array.shape):
            raise InputError(f"{name} holds no images: it is an array of {array.dtype} with shape {array.shape}.")
        is_one_picture = len(array.shape) == 3 and array.shape[2] == 3 and array.shape[1] > 4
        self.array = array[:][None] if is_one_picture else array
        self.reading, self.arranged = reading, arrangement(self.array.shape, name)
        self.white = white_level(self.array, name, reading)
        self.checksums, self.files = Checksums(), list[Path]()

    def content(self, row: int) -> bytes:
        return self.picture(row).pixels.tobytes()

    def picture(self, row: int) -> Picture:
        stored = self.array[row : row + 1][0]
        self.checksums.checked(row, stored.tobytes())
        return picture_of_array(self.arranged(stored), self.white, self.reading)


def picture_of_array(image: np.ndarray, white: float, reading: Reading) -> Picture:
    if white == DEEPEST or (image.dtype == np.uint8 and white == 255):
        stored = Stored(image, 0, 255 if image.dtype == np.uint8 else white, int(image.dtype.kind != "f"))
        try:
            return picture_of(stored, reading)
        except InputError as error:
            raise InputError(f"Cannot read an image of the data: {error}") from None
    levels = image.astype(np.float64) * (255 / white)
    # 8-bit images stored as floats get their exact levels back, so that every form gives the same result.
    if np.abs(levels - np.rint(levels)).max() < (0.13 if image.dtype == np.float16 else 1e-3):
        return Picture(np.rint(levels).astype(np.uint8))
    return Picture((levels / 255).clip(0, 1).astype(np.float32))


def from_arrays(images: Any, request: Request, name: str, class_names: list[str] | None = None) -> Dataset:
    source = Arrays(images if isinstance(images, NpyRows) else np.asarray(images), name, request.reading)
    labels, count = request.labels, source.array.shape[0]
    if labels is not None:
        labels = as_labels(np.asarray(labels), name)
        if len(labels) != count:
            raise InputError(f"There are {count:,} images in {name}, but {len(labels):,} labels.")
    return Dataset.of(source, range(count), labels, class_names)


def open_npy(path: Path) -> "np.ndarray | NpyRows":
    with path.open("rb") as file:
        shape, fortran, dtype = _header(file, path.name)
        if fortran or not shape:
            return _spooled(file, shape, fortran, dtype)
        if path.stat().st_size < file.tell() + math.prod(shape) * dtype.itemsize:
            raise EOFError("it is shorter than its header says")
        return NpyRows(path, file.tell(), shape, dtype)


def open_npz(path: Path, request: Request) -> Dataset:
    labels, split = request.labels, request.split
    with zipfile.ZipFile(path) as archive:
        members = {_split_and_role(Path(member).stem): member for member in archive.namelist()}
        splits = sorted({part for part, role in members if role in _IMAGE_KEYS})
        chosen = choose_split(splits, split, request.training, path) if split or any(splits) else ""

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
    classes = None if names is None else names.astype(str).tolist()
    return from_arrays(images, request._replace(labels=labels), path.name, classes)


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


def _spooled(file: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype) -> np.ndarray:
    """A compressed array, or one stored by column, cannot be read by row. It goes into a nameless temporary file."""
    with tempfile.TemporaryFile() as spool:
        shutil.copyfileobj(file, spool)
        spool.flush()
        return np.asarray(np.memmap(spool, dtype, "r", 0, shape, "F" if fortran else "C"))


def _unpacked(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as packed:
        return _spooled(packed, *_header(packed, f"The array {Path(member).stem}"))


def arrangement(shape: tuple[int, ...], name: str) -> Callable[[np.ndarray], np.ndarray]:
    """From one row of an array of this shape to HWC."""
    if len(shape) == 2 and math.isqrt(shape[1]) ** 2 == shape[1]:
        return lambda row: row.reshape(math.isqrt(shape[1]), -1, 1)
    if len(shape) == 4 and shape[3] not in CHANNEL_COUNTS and shape[1] <= shape[3]:
        return lambda row: row.transpose(1, 2, 0)
    if len(shape) in (3, 4):
        return np.atleast_3d
    raise InputError(f"{name} has shape {shape}. Images are (N, H, W), (N, H, W, C) or (N, C, H, W).")


def white_level(array: "np.ndarray | NpyRows", name: str, reading: Reading) -> float:
    """The value that stands for full brightness."""
    values = math.prod(array.shape[1:])
    size = images_at_once(values)
    parts = (array[start : start + size].reshape(-1, values) for start in range(0, array.shape[0], size))
    lows, highs = np.hstack([(part.min(axis=1), part.max(axis=1)) for part in parts])
    if len(faulty := np.flatnonzero(~(np.isfinite(lows) & np.isfinite(highs)))):
        raise InputError(f"{name} has NaN or infinite values in these rows: {some(faulty)}.")
    low, high = float(lows.min()), float(highs.max())
    whole = array.dtype.kind != "f"
    if reading.bits and not whole and high <= 1:
        raise InputError(f"--bits {reading.bits} does not apply: the values in {name} already run from 0 to 1.")
    if reading.window or reading.bits:
        return DEEPEST
    if whole and (low < 0 or high > DEEPEST):
        raise InputError(
            f"The values in {name} run from {low:g} to {high:g}. Say which are black and white: --window LOW,HIGH"
        )
    if low >= -1e-4:
        if whole and high > 255:
            return DEEPEST
        if high <= 1 + 1e-4:
            return 1
        if high <= 255 and (whole or high > 16):
            return 255
    raise InputError(
        f"The values in {name} run from {low:.4g} to {high:.4g}, so they look already normalised. Pass the raw pixels "
        "(0 to 1, or 0 to 255) and state the normalisation with --mean and --std: budgets are measured on pixels. "
        "If they are a scanner's values, say which are black and white with --bits or --window."
    )
