"""Image files: class folders, a flat folder with or without a label table, or single pictures."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from robeval.data.dataset import Dataset
from robeval.data.labels import as_labels
from robeval.data.pictures import SUFFIXES, decode
from robeval.data.sources import Checksums
from robeval.data.splits import SPLIT_NAMES, choose_split, require_no_split
from robeval.data.tables import read_label_table
from robeval.spec.errors import QUOTE, ImageError, InputError, some

_TABLE_NAMES = {f"{stem}.{suffix}" for stem in ("labels", "metadata") for suffix in ("csv", "tsv")}
_UNREADABLE_PICTURES = {".dcm", ".dicom", ".heic", ".heif", ".nii", ".svg", ".exr", ".dng", ".cr2", ".nef"}


@dataclass
class Files:
    folder: Path
    names: list[str]
    encoded: bool = True
    checksums: Checksums = field(default_factory=Checksums)

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self.names]

    def content(self, row: int) -> bytes:
        try:
            return self.checksums.checked(row, (self.folder / self.names[row]).read_bytes())
        except OSError as error:
            raise ImageError(f"Cannot read the image {QUOTE}: {error.strerror}.", self.names[row]) from None

    def image(self, row: int) -> np.ndarray:
        return decode(self.content(row), self.names[row])


def open_pictures(paths: list[Path]) -> Dataset:
    return Dataset.of(Files(Path(), [str(path) for path in paths]), [path.name for path in paths])


def open_folder(folder: Path, table: Path | None, split: str | None, training: bool) -> Dataset:
    subfolders = [child.name for child in folder.iterdir() if child.is_dir() and not _is_clutter(child)]
    if splits := [name for name in subfolders if name.lower() in SPLIT_NAMES]:
        if table is None or split:
            folder = folder / choose_split(splits, split, training, folder)
    else:
        require_no_split(split, folder)

    names = _picture_names(folder)
    if not names:
        raise InputError(f"There are no images in {folder}. robeval reads {some(sorted(SUFFIXES), 20)} files.")
    table = table or next((path for path in sorted(folder.iterdir()) if path.name.lower() in _TABLE_NAMES), None)
    labels = _labels_from_table(names, table, folder) if table else _labels_from_folders(names, folder)
    return Dataset.of(Files(folder, names), names, labels)


def _is_clutter(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__MACOSX", "robeval-runs") or (path / "run.json").exists()


def _picture_names(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise ImageError(f"Cannot read the folder {QUOTE}: {error.strerror}.", error.filename)

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        loops = {name for name in folders if here.resolve().is_relative_to((here / name).resolve())}
        folders[:] = [name for name in folders if name not in loops and not _is_clutter(here / name)]
        inside = here.relative_to(folder)
        for file in (inside / name for name in files if not name.startswith(".")):
            if file.suffix.lower() in _UNREADABLE_PICTURES:
                raise ImageError(f"Cannot read the image {QUOTE}: convert {file.suffix} files to PNG first.", file)
            if file.suffix.lower() in SUFFIXES:
                names.append(file.as_posix())
    return sorted(names)


def _labels_from_folders(names: list[str], folder: Path) -> np.ndarray | None:
    loose = [name for name in names if "/" not in name]
    if len(loose) == len(names):
        return None
    if loose:
        raise ImageError(f"{folder} has class folders, but these images are in none of them: {QUOTE}.", some(loose))
    return as_labels(np.array([name.partition("/")[0] for name in names]), str(folder))


def _labels_from_table(names: list[str], table: Path, folder: Path) -> np.ndarray:
    index = _NameIndex(names)
    labels: dict[str, str] = {}
    for line, written, label in read_label_table(table, lambda cell: bool(index.find(cell))):
        matches = index.find(written)
        if not matches:
            raise ImageError(f"{table}, line {line}: the image '{QUOTE}' is not in {folder}.", written)
        if len(matches) > 1:
            raise ImageError(
                f"{table}, line {line}: the image '{QUOTE}' could be any of {QUOTE}.", written, some(matches)
            )
        if labels.setdefault(matches[0], label) != label:
            raise ImageError(f"{table}, line {line}: '{QUOTE}' has two labels; robeval takes one an image.", written)
    if unlisted := [name for name in names if name not in labels]:
        raise ImageError(
            f"{table} has no label for {len(unlisted)} of the images in {folder}: {QUOTE}.", some(unlisted)
        )
    return as_labels(np.array([labels[name] for name in names]), str(table))


class _NameIndex:
    """Finds a file as a table may spell it: with more or fewer folders, backslashes, another case, no extension."""

    def __init__(self, names: list[str]) -> None:
        self.by_name: dict[str, list[str]] = defaultdict(list)
        for name in names:
            path = PurePosixPath(name.casefold())
            for key in {path.name, path.stem}:
                self.by_name[key].append(name)
        self.exact = set(names)

    def find(self, written: str) -> list[str]:
        written = written.replace("\\", "/")
        if written in self.exact:
            return [written]
        *folders, name = written.casefold().split("/")
        shared = Counter[str]()
        for candidate in self.by_name.get(name, []):
            pairs = list(zip(reversed(folders), reversed(candidate.casefold().split("/")[:-1]), strict=False))
            if all(mine in (theirs, ".") for mine, theirs in pairs):
                shared[candidate] = len(pairs)
        return [candidate for candidate, count in shared.items() if count == max(shared.values())]
