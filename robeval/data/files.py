"""Image files: class folders, a flat folder with or without a label table, or single pictures."""

from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from robeval.data.dataset import Dataset
from robeval.data.depth import Picture
from robeval.data.labels import as_labels
from robeval.data.layout import files_under, kinds_of, masks_among, not_pictures, split_folders
from robeval.data.listing import Listing, listed_pictures
from robeval.data.pictures import SUFFIXES, decode, is_picture
from robeval.data.request import Request
from robeval.data.sources import Checksums
from robeval.data.splits import choose_split, require_no_split, split_kind, split_qualifiers
from robeval.spec.errors import QUOTE, ImageError, InputError, some
from robeval.spec.recipes import Reading

TABLE_NAMES = (
    "labels.csv", "labels.tsv", "metadata.csv", "metadata.tsv", "metadata.jsonl", "metadata.parquet", "_classes.csv",
)  # fmt: skip
_UNREADABLE_PICTURES = {".heic", ".heif", ".nii", ".svg", ".exr", ".dng", ".cr2", ".nef"}


@dataclass
class Files:
    folder: Path
    names: list[str]
    reading: Reading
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

    def picture(self, row: int) -> Picture:
        return decode(self.content(row), self.names[row], self.reading)


def open_pictures(paths: list[Path], reading: Reading) -> Dataset:
    return Dataset.of(Files(Path(), [str(path) for path in paths], reading), [path.name for path in paths])


def open_folder(folder: Path, request: Request) -> Dataset:
    files = files_under(folder)
    found = _pictures_among(files, folder)
    masks = masks_among(found)
    pictures = [name for name in found if name not in masks]

    splits = split_folders(pictures, bool(request.split))
    chosen = choose_split(list(splits), request.split, request.training, folder) if splits else None
    prefix = splits[chosen] if chosen else ""
    names = [name for name in pictures if name.startswith(prefix)]
    left_out = {
        "masks": len(masks),
        f"pictures outside the {chosen} split": len(pictures) - len(names),
    }

    table = _table_of(folder, files, prefix) if request.labels is None else Path(request.labels)
    if table:
        listing = listed_pictures(table, pictures, names, folder, request, chosen)
    else:
        listing = _by_folder(names, prefix, folder, request)
    others = [name for name in set(files).difference(found) if not (table and (folder / name).samefile(table))]
    left_out[not_pictures(others)] = len(others)

    ids = [name.removeprefix(prefix) for name in listing.pictures]
    labels = None if listing.labels is None else as_labels(np.array(listing.labels), str(table or folder))
    source = Files(folder / prefix, ids, request.reading)
    return Dataset.of(source, ids, labels, listing.classes, left_out | listing.left_out)


def _pictures_among(files: list[str], folder: Path) -> list[str]:
    for name in files:
        if (suffix := PurePosixPath(name.removesuffix(".gz")).suffix.lower()) in _UNREADABLE_PICTURES:
            raise ImageError(f"Cannot read the image {QUOTE}: convert {suffix} files to PNG first.", name)
    if not (pictures := [name for name in files if is_picture(folder / name)]):
        others = f" It has {len(files):,} other files ({kinds_of(files)}); unpack any archives." if files else ""
        raise InputError(f"There are no images in {folder}.{others} robeval reads {some(sorted(SUFFIXES), 20)} files.")
    return pictures


def _table_of(folder: Path, files: list[str], prefix: str) -> Path | None:
    """The one nearest to the pictures, of those with a usual name."""
    by_name = {name.lower(): name for name in files}
    folders = (PurePosixPath(prefix.lower()), *PurePosixPath(prefix.lower()).parents)
    names = ((parent / name).as_posix() for parent in folders for name in TABLE_NAMES)
    return next((folder / by_name[name] for name in names if name in by_name), None)


def _by_folder(names: list[str], prefix: str, folder: Path, request: Request) -> Listing:
    if not prefix:
        require_no_split(request.split, folder)
    if request.label_column:
        raise InputError(f"--label-column needs a table, and {folder} has none of a usual name. Give it as --labels.")
    inside = [name.removeprefix(prefix) for name in names]
    inner = {name.split("/")[1] for name in inside if name.count("/") > 1}
    if len({split_kind(name) for name in inner if not split_qualifiers(name)} - {None}) > 1:
        raise InputError(
            f"The folders in {folder} each have splits. Give one as --data, or list the images in --labels."
        )
    loose = [name for name in inside if "/" not in name]
    if loose and len(loose) < len(names):
        raise ImageError(f"{folder} has class folders, but these images are in none of them: {QUOTE}.", some(loose))
    return Listing(names, None if loose else [name.partition("/")[0] for name in inside])
