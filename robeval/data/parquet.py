"""Parquet and Arrow files as Hugging Face's `datasets` writes them, alone or in a repository."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robeval.data.dataset import Dataset
from robeval.data.depth import Picture
from robeval.data.labels import as_labels
from robeval.data.layout import not_pictures
from robeval.data.pictures import decode
from robeval.data.request import Request
from robeval.data.splits import choose_split, require_no_split, split_kind
from robeval.data.spool import Spool
from robeval.spec.errors import InputError, some, suggest
from robeval.spec.recipes import Reading

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target")


class Blobs:
    encoded = True

    def __init__(self, paths: list[Path], column: str, reading: Reading) -> None:
        self.files, self.reading = paths, reading
        self.spool = Spool(_content(cell, path) for path in paths for cell in _cells(path, column))

    def content(self, row: int) -> bytes:
        return self.spool[row]

    def picture(self, row: int) -> Picture:
        return decode(self.content(row), f"in row {row}", self.reading)


def open_repository(folder: Path, shards: list[str], files: list[str], request: Request) -> Dataset:
    """Shards are named like data/test-00000-of-00002.parquet, or lie in folders like default/test/."""
    splits = defaultdict(list)
    for name in shards:
        path = PurePosixPath(name)
        words = [*path.stem.split("-"), *reversed(path.parts[:-1])]
        splits[next(filter(split_kind, words), words[0])].append(name)
    chosen = shards
    if request.split or any(map(split_kind, splits)):
        chosen = splits[choose_split(sorted(splits), request.split, request.training, folder)]
    elif len(splits) > 1 and all("-of-" in name for name in shards):
        raise InputError(f"{folder} has several splits: {some(sorted(splits))}. Choose with --split.")
    if len(parents := sorted({str(PurePosixPath(name).parent) for name in chosen})) > 1:
        raise InputError(f"{folder} holds several data sets: {some(parents)}. Give one of those folders as --data.")
    others = set(files).difference(shards)
    left_out = {"files of other splits": len(shards) - len(chosen), not_pictures(others): len(others)}
    return _open_shards([folder / name for name in chosen], folder, request, left_out)


def open_shard(path: Path, request: Request) -> Dataset:
    require_no_split(request.split, path)
    return _open_shards([path], path, request, {})


def _open_shards(paths: list[Path], where: Path, request: Request, left_out: dict[str, int]) -> Dataset:
    schema = _schema(paths[0])
    pictures = [field.name for field in schema if _holds_pictures(field.type)]
    if len(pictures) != 1:
        raise InputError(f"{where} needs exactly one column of images. Its columns: {some(schema.names)}.")
    column, labels = _label_column(schema, request, where), request.labels
    if labels is None and column:
        labels = [label for path in paths for label in _cells(path, column)]
        if labels and all(label == -1 for label in labels):
            raise InputError(
                f"Every label in {paths[0].name} is −1: its publisher withholds them. Choose a labelled split, such as "
                "--split validation."
            )
    source = Blobs(paths, pictures[0], request.reading)
    if not (count := len(source.spool)):
        raise InputError(f"There are no images in {paths[0]}.")
    if labels is not None and len(labels) != count:
        raise InputError(f"There are {count:,} images in {where}, but {len(labels):,} labels.")
    spelt = None if labels is None else as_labels(np.asarray(labels), where.name)
    return Dataset.of(source, range(count), spelt, _class_names(schema).get(column or ""), left_out)


def _label_column(schema: pa.Schema, request: Request, where: Path) -> str | None:
    by_name = {name.lower(): name for name in schema.names}
    if wanted := request.label_column:
        if wanted.lower() not in by_name:
            raise InputError(
                f"{where} has no column '{wanted}'.{suggest(wanted, schema.names)} It has: {some(schema.names)}."
            )
        return by_name[wanted.lower()]
    if usual := next((by_name[name] for name in _LABEL_COLUMNS if name in by_name), None):
        return usual
    if len(of_classes := list(_class_names(schema))) > 1 and request.labels is None:
        raise InputError(f"{where} has several columns of classes: {some(of_classes)}. Choose with --label-column.")
    return of_classes[0] if of_classes else None


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column that `datasets` has marked as holding classes."""
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {column: [*map(str, kind["names"])] for column, kind in features.items() if "names" in kind}
    return {}


def _schema(path: Path) -> pa.Schema:
    with path.open("rb") as file:
        if file.read(23) == b"version https://git-lfs":
            raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch the data with: git lfs pull")
    return pa.ipc.open_stream(path).schema if path.suffix.lower() == ".arrow" else pq.read_schema(path)


def _cells(path: Path, column: str) -> Iterator[Any]:
    if column not in _schema(path).names:
        raise InputError(f"{path} lacks the column '{column}' of the files before it.")
    if path.suffix.lower() == ".arrow":
        batches = pa.ipc.open_stream(path)
    else:
        batches = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False).iter_batches(64, columns=[column])
    return (cell for batch in batches for cell in batch.column(column).to_pylist())


def _content(cell: Any, path: Path) -> bytes:
    if not (content := cell["bytes"] if isinstance(cell, dict) else cell):
        raise InputError(f"A row of {path} holds no image bytes. Give the folder that has the pictures as --data.")
    return content


def _holds_pictures(kind: pa.DataType) -> bool:
    is_image_struct = pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    return is_image_struct or pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
