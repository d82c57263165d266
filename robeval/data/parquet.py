"""Parquet files as Hugging Face's `datasets` writes them."""

import json
import mmap
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robeval.data.dataset import Dataset
from robeval.data.labels import as_labels
from robeval.data.pictures import decode
from robeval.data.splits import SPLIT_NAMES, choose_split, require_no_split
from robeval.spec.errors import InputError, some

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")


class Blobs:
    """Encoded pictures, copied to a nameless temporary file because Parquet cannot be read by row."""

    encoded = True

    def __init__(self, paths: list[Path], column: str) -> None:
        self.ends, self.files = [0], paths
        with tempfile.TemporaryFile() as spool:
            for path in paths:
                file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
                for batch in file.iter_batches(64, columns=[column]):
                    for cell in batch.column(0).to_pylist():
                        content = cell["bytes"] if isinstance(cell, dict) else cell
                        if not content:
                            raise InputError(f"Row {len(self.ends) - 1} of {path} holds no image bytes.")
                        self.ends.append(self.ends[-1] + spool.write(content))
            if len(self.ends) == 1:
                raise InputError(f"There are no images in {paths[0]}.")
            spool.flush()
            self.spool = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)

    def content(self, row: int) -> bytes:
        return self.spool[self.ends[row] : self.ends[row + 1]]

    def image(self, row: int) -> np.ndarray:
        return decode(self.content(row), f"in row {row}")


def open_parquet(path: Path, labels: Any, split: str | None, training: bool) -> Dataset:
    if path.is_file():
        require_no_split(split, path)
    paths = _files_of_split(path, split, training) if path.is_dir() else [path]
    schema = pq.read_schema(paths[0])
    pictures = [field.name for field in schema if _holds_pictures(field.type)]
    if len(pictures) != 1:
        raise InputError(f"{path} needs exactly one column of images. Its columns: {some(schema.names)}.")
    source = Blobs(paths, pictures[0])
    by_name = {name.lower(): name for name in schema.names}
    column = next((by_name[name] for name in _LABEL_COLUMNS if name in by_name), None)
    if labels is None and column:
        labels = [label for file in paths for label in pq.read_table(file, columns=[column]).column(0).to_pylist()]
    count = len(source.ends) - 1
    if labels is not None and len(labels) != count:
        raise InputError(f"There are {count:,} images in {path}, but {len(labels):,} labels.")
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    spelt = None if labels is None else as_labels(np.asarray(labels), path.name)
    return Dataset.of(source, range(count), spelt, features.get(column, {}).get("names"))


def _holds_pictures(kind: pa.DataType) -> bool:
    is_image_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_image_struct or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _files_of_split(folder: Path, split: str | None, training: bool) -> list[Path]:
    """The files are named like test-00000-of-00002.parquet."""
    files = {path: path.stem.partition("-")[0].lower() for path in sorted(folder.glob("*.parquet"))}
    if not split and not set(files.values()) & set(SPLIT_NAMES):
        return list(files)
    chosen = choose_split(sorted(set(files.values())), split, training, folder)
    return [path for path, name in files.items() if name == chosen]
