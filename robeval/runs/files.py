"""How things lie on disk: written whole or not at all, and never pickled."""

import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robeval.spec.images import CHANNEL_COUNTS, from_levels, to_levels

PARTIAL = ".partial"
Table = dict[str, np.ndarray]  # columns of equal length
Shard = dict[str, Table]


def write_atomically(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    write_atomically(path, json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n", durable=True)


def write_shard(path: Path, shard: Shard) -> None:
    arrays: dict[str, Any] = {
        f"{name}.{column}": values for name, table in shard.items() for column, values in table.items()
    }
    np.savez(content := io.BytesIO(), **arrays)
    write_atomically(path, content.getvalue(), durable=True)


def read_shard(path: Path) -> Shard:
    shard: Shard = defaultdict(dict)
    with np.load(path, allow_pickle=False) as arrays:
        for key, values in arrays.items():
            name, _, column = key.partition(".")
            shard[name][column] = values
    return dict(shard)


def rows_of(table: Table, rows: np.ndarray) -> Table:
    return {column: values[rows] for column, values in table.items()}


def join_shards(shards: Iterable[Shard]) -> Shard:
    parts = defaultdict(list)
    for shard in shards:
        for name, table in shard.items():
            parts[name].append(table)
    return {
        name: {column: np.concatenate([table[column] for table in tables]) for column in tables[0]}
        for name, tables in parts.items()
    }


def write_image(root: Path, stem: str, pixels: np.ndarray, levels: int) -> str:
    """From CHW. At the data's depth where that loses nothing, else HWC float32. Returns the path from `root`."""
    image, content = pixels.transpose(1, 2, 0), io.BytesIO()
    stored = to_levels(image, levels)
    is_exact = np.array_equal(from_levels(stored, levels), image)
    # Pillow writes 16 bits only in grey.
    if is_exact and image.shape[2] in (CHANNEL_COUNTS if stored.dtype == np.uint8 else (1,)):
        name = f"{stem}.png"
        Image.fromarray(stored[..., 0] if image.shape[2] == 1 else stored).save(content, "png", compress_level=1)
    else:
        name = f"{stem}.npy"
        np.save(content, np.ascontiguousarray(stored if is_exact and levels > 255 else image))
    write_atomically(root / name, content.getvalue())
    return name


def read_image(path: Path, levels: int) -> np.ndarray:
    """HWC float32 in [0, 1]."""
    if path.suffix == ".npy":
        values = np.load(path, allow_pickle=False)
        return values if values.dtype == np.float32 else from_levels(values, levels)
    with Image.open(path) as picture:
        return np.atleast_3d(from_levels(np.asarray(picture), levels))
