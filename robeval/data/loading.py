"""Opens whatever `--data` and `--labels` name."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

from robeval.data.arrays import from_arrays, open_npy, open_npz
from robeval.data.dataset import Dataset
from robeval.data.files import open_folder, open_pictures
from robeval.data.pictures import SUFFIXES
from robeval.data.splits import require_no_split
from robeval.data.tables import read_row_labels
from robeval.spec.errors import QUOTE, ImageError, InputError, cause


def open_data(data: Any, labels: Any = None, split: str | None = None, training: bool = False) -> Dataset:
    for path in (data, labels):
        if isinstance(path, str | Path) and not Path(path).exists():
            raise InputError(f"{path} does not exist.")
    try:
        if not isinstance(data, str | Path):
            return from_arrays(data, _row_labels(labels), "the data")
        return _open_path(Path(data), labels, split, training)
    except (ValueError, EOFError, PermissionError, zipfile.BadZipFile, zlib.error) as error:
        name = data if isinstance(data, str | Path) else "the data"
        raise ImageError(
            f"Cannot read {name}; it may be cut off or of another format: {QUOTE}", cause(error)
        ) from error


def _open_path(path: Path, labels: Any, split: str | None, training: bool) -> Dataset:
    suffix = path.suffix.lower()
    if suffix == ".parquet" or (path.is_dir() and any(path.glob("*.parquet"))):
        from robeval.data.parquet import open_parquet  # pyarrow is slow to import

        return open_parquet(path, _row_labels(labels), split, training)
    if path.is_dir():
        if labels is not None and (not isinstance(labels, str | Path) or Path(labels).suffix.lower() == ".npy"):
            raise InputError("Labels for a folder must be a table of file names and labels: an array has no names.")
        return open_folder(path, None if labels is None else Path(labels), split, training)
    if suffix == ".npz":
        return open_npz(path, _row_labels(labels), split, training)
    require_no_split(split, path)
    if suffix == ".npy":
        return from_arrays(open_npy(path), _row_labels(labels), path.name)
    if labels is None and suffix in SUFFIXES:
        return open_pictures([path])
    if labels is None and suffix in (".csv", ".tsv"):
        return open_folder(path.parent, path, None, training)
    raise InputError(
        f"Cannot use {path} as data. Pass a folder (with --labels for a table), .npz, .npy, .parquet or one picture."
    )


def _row_labels(labels: Any) -> Any:
    if not isinstance(labels, str | Path):
        return labels
    path = Path(labels)
    return open_npy(path)[:] if path.suffix.lower() == ".npy" else read_row_labels(path)
