"""Writes a run folder, and takes it up again after an interruption."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from filelock import FileLock, Timeout

from robeval.runs.files import PARTIAL, Shard, read_shard, write_atomically, write_image, write_json, write_shard
from robeval.runs.record import RECORD, Record, Stored, file_name, read_record
from robeval.spec.errors import InputError

DEFAULT_PARENT = Path("robeval-runs")
_HOUSEKEEPING = {".lock", ".gitignore", ".DS_Store"}


def earlier_record(folder: Path | None, kind: type[Stored]) -> Stored | None:
    """What `--out` already holds. Anything but a run or an empty folder is refused."""
    if folder is None or not folder.exists():
        return None
    if not folder.is_dir():
        raise InputError(f"--out {folder} is a file. Give a new or an empty folder.")
    if all(entry.name in _HOUSEKEEPING or entry.suffix == PARTIAL for entry in folder.iterdir()):
        return None
    if not (folder / (name := file_name(kind))).exists():
        raise InputError(f"--out {folder} holds other files and no {name}. Give a new or an empty folder.")
    return read_record(folder, kind)


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", text).strip("._")[:60]


@contextmanager
def claimed(folder: Path | None, label: str) -> Iterator[Path]:
    """Creates the folder, a new one under `robeval-runs/` by default, and keeps other processes out of it."""
    try:
        folder = folder or _new_folder(label)
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another robeval process is writing to {folder}. Wait for it, or give another --out."
        ) from None
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write to {error.filename}: {error.strerror}. Give another --out.") from None
    with lock:
        if not (folder / ".gitignore").exists():
            write_atomically(folder / ".gitignore", "*\n")
        yield folder


def _new_folder(label: str) -> Path:
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{slug(label)}"
    DEFAULT_PARENT.mkdir(exist_ok=True)
    for attempt in count(1):
        folder = DEFAULT_PARENT / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):  # jobs that start in the same second each get their own
            folder.mkdir()
            break
    return folder


class Store:
    def __init__(self, folder: Path, record: Record, pictures: Path | None) -> None:
        """Pictures go under `pictures`: the run folder, a place that outlives no command, or nowhere."""
        self.folder, self.record, self.pictures = folder, record, pictures

    def update(self, **changes: Any) -> None:
        self.record = self.record.changed(**changes)
        write_json(self.folder / RECORD, self.record.to_json())

    def load(self, name: str) -> Shard | None:
        path = self.folder / "shards" / f"{name}.npz"
        try:
            return read_shard(path)
        except (FileNotFoundError, ValueError, EOFError, BadZipFile):
            return None  # it is worked out again

    def save(self, name: str, shard: Shard) -> Shard:
        """The examples that were found, and their originals, go to files of their own. Gives the shard as stored."""
        if found := shard.get("found"):
            stems: dict[str, Any] = {
                "original": [f"originals/{image}" for image in found["image"]],
                "example": found["stem"],
            }
            paths = {column: np.array([*map(self.save_picture, stems[column], found[column])]) for column in stems}
            shard = shard | {"found": {column: values for column, values in found.items() if column != "stem"} | paths}
        write_shard(self.folder / "shards" / f"{name}.npz", shard)
        return shard

    def save_picture(self, stem: str, pixels: np.ndarray) -> str:
        if not self.pictures:
            return ""
        return write_image(self.pictures, stem, pixels, self.record.preprocessing.recipe.levels)
