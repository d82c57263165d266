"""Opens whatever `--data` and `--labels` name."""

import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any

from robeval.data.arrays import from_arrays, open_npy, open_npz
from robeval.data.dataset import Dataset
from robeval.data.files import TABLE_NAMES, open_folder, open_pictures
from robeval.data.layout import files_under
from robeval.data.pairs import from_pairs, is_sequence_of_pairs
from robeval.data.pictures import is_picture
from robeval.data.request import Request
from robeval.data.splits import require_no_split
from robeval.data.tables import read_row_labels
from robeval.spec.errors import QUOTE, ImageError, InputError, cause

_SHARDS = (".parquet", ".arrow")


def open_data(data: Any, request: Request) -> Dataset:
    for path in (data, request.labels):
        if isinstance(path, str | Path) and not Path(path).exists():
            raise InputError(f"{path} does not exist.")
    try:
        return _open_path(Path(data), request) if isinstance(data, str | Path) else _open_object(data, request)
    except (ValueError, EOFError, PermissionError, zipfile.BadZipFile, zlib.error) as error:
        name = data if isinstance(data, str | Path) else "the data"
        message = f"Cannot read {name}; it may be cut off or of another format: {QUOTE}"
        raise ImageError(message, cause(error)) from error


def _open_object(data: Any, request: Request) -> Dataset:
    if not is_sequence_of_pairs(data):
        return from_arrays(data, _with_row_labels(request), "the data")
    if request.labels is not None:
        raise InputError("The data is a sequence of images with their labels, so labels= does not apply.")
    return from_pairs(data, request.reading)


def _open_path(path: Path, request: Request) -> Dataset:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _open_directory(path, request)
    if suffix in _SHARDS:
        from robeval.data.parquet import open_shard  # pyarrow is slow to import

        return open_shard(path, _with_row_labels(request, has_columns=True))
    if suffix == ".npz":
        return open_npz(path, _with_row_labels(request))
    if request.labels is None and suffix in (".csv", ".tsv"):
        return open_folder(path.parent, request._replace(labels=path))
    require_no_split(request.split, path)
    if suffix == ".npy":
        return from_arrays(open_npy(path), _with_row_labels(request), path.name)
    if request.labels is None and is_picture(path):
        return open_pictures([path], request.reading)
    raise InputError(
        f"Cannot use {path} as data. Pass a folder (with --labels for a table), .npz, .npy, .parquet or one picture."
    )


def _open_directory(folder: Path, request: Request) -> Dataset:
    files = files_under(folder)
    paths = (PurePosixPath(name) for name in files)
    shards = [str(path) for path in paths if path.suffix.lower() in _SHARDS and path.name.lower() not in TABLE_NAMES]
    labels = request.labels
    if shards and not (isinstance(labels, str | Path) and Path(labels).suffix.lower() == ".parquet"):
        from robeval.data.parquet import open_repository

        return open_repository(folder, shards, files, _with_row_labels(request, has_columns=True))
    if labels is not None and (not isinstance(labels, str | Path) or Path(labels).suffix.lower() == ".npy"):
        raise InputError("Labels for a folder must be a table of file names and labels: an array has no names.")
    return open_folder(folder, request)


def _with_row_labels(request: Request, has_columns: bool = False) -> Request:
    """With the labels themselves in place of their file."""
    if not isinstance(request.labels, str | Path) or Path(request.labels).suffix.lower() == ".npy":
        if request.label_column and not (has_columns and request.labels is None):
            raise InputError("--label-column needs a table of labels. Give it as --labels.")
        is_file = isinstance(request.labels, str | Path)
        return request._replace(labels=open_npy(Path(request.labels))[:]) if is_file else request
    return request._replace(labels=read_row_labels(Path(request.labels), request.label_column), label_column=None)
