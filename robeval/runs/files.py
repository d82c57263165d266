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

from robeval.spec.images import CHANNEL_COUNTS, from_bytes, to_bytes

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


def join_shards(shards: Iterable[Shard]) -> Shard:
    parts = defaultdict(list)
    for shard in shards:
        for name, table in shard.items():
            parts[name].append(table)
    return {
        name: {column: np.concatenate([table[column] for table in tables]) for column in tables[0]}
        for name, tables in parts.items()
    }


def write_image(root: Path, stem: str, pixels: np.ndarray) -> str:
    """From CHW. A PNG where that loses nothing, else HWC float32. Returns the path from `root`."""
    image, content = pixels.transpose(1, 2, 0), io.BytesIO()
    levels = to_bytes(image)
    if image.shape[2] in CHANNEL_COUNTS and np.array_equal(from_bytes(levels), image):
        name = f"{stem}.png"
        Image.fromarray(levels[..., 0] if image.shape[2] == 1 else levels).save(content, "png", compress_level=1)
    else:
        name = f"{stem}.npy"
        np.save(content, np.ascontiguousarray(image))
    write_atomically(root / name, content.getvalue())
    return name


def read_image(path: Path) -> np.ndarray:
    """HWC float32 in [0, 1]."""
    if path.suffix == ".npy":
        return np.load(path, allow_pickle=False)
    with Image.open(path) as picture:
        return np.atleast_3d(from_bytes(np.asarray(picture)))
