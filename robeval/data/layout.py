"""What lies in a folder: pictures, their masks, splits, litter and other files."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from robeval.data.splits import split_kind, split_qualifiers
from robeval.spec.errors import QUOTE, ImageError, some

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "dicomdir", "robeval-runs", "robeval.toml", "__pycache__"}
_MASK = r"(masks?|seg(mentation)?s?|gt|ground[ _-]?truths?|annotations?)"
_MASK_FOLDER = re.compile(rf"(.*[ _-])?{_MASK}|labels", re.IGNORECASE)
_MASK_STEM = re.compile(rf"(.+?)[ _.-]{_MASK}([ _-]\d+)?", re.IGNORECASE)
_IMAGE_FOLDER = re.compile(r"(.*?)(images?|imgs?)")
_WRAPPERS = ("images", "imgs", "data")


def files_under(folder: Path) -> list[str]:
    """Relative and sorted, without hidden files, the litter of operating systems, or robeval's own."""

    def refuse(error: OSError) -> None:
        raise ImageError(f"Cannot read the folder {QUOTE}: {error.strerror}.", error.filename)

    names = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        loops = {name for name in folders if here.resolve().is_relative_to((here / name).resolve())}
        runs = {name for name in folders if (here / name / "run.json").exists()}
        folders[:] = [name for name in folders if name not in loops | runs and not _is_litter(name)]
        inside = here.relative_to(folder)
        names += [(inside / name).as_posix() for name in files if not _is_litter(name)]
    return sorted(names)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def masks_among(pictures: list[str]) -> set[str]:
    """Those that are named as the mask of another picture, or that lie in a folder of masks and match one."""
    if not re.search(f"{_MASK}|labels", "\n".join(pictures), re.IGNORECASE):  # parsing every path is slow
        return set()
    paths = {name: PurePosixPath(name.casefold()) for name in pictures}
    # A folder named `with_mask` among others is a class. Masks lie beside their pictures, or beside a folder of them.
    folders = {folder for path in paths.values() for folder in path.parents}
    with_pictures = {path.parent for path in paths.values()}
    of_images = {(folder.parent, named[1]) for folder in folders if (named := _IMAGE_FOLDER.fullmatch(folder.name))}

    def holds_masks(folder: PurePosixPath) -> bool:
        if not (named := _MASK_FOLDER.fullmatch(folder.name)):
            return False
        has_images_beside = any((folder.parent, prefix) in of_images for prefix in ("", named[1]))
        return folder.parent in with_pictures or has_images_beside or "truth" in folder.name

    of_masks = set(filter(holds_masks, folders))
    plain = {path.with_suffix("") for path in paths.values() if of_masks.isdisjoint(path.parents)}
    stems = {path.name for path in plain}

    def is_mask(path: PurePosixPath) -> bool:
        marked = _MASK_STEM.fullmatch(path.stem)
        if of_masks.isdisjoint(path.parents):
            return bool(marked and path.parent / marked[1] in plain)
        return path.stem in stems or bool(marked and marked[1] in stems)

    return {name for name, path in paths.items() if is_mask(path)}


def split_folders(pictures: list[str], is_asked_for: bool) -> dict[str, str]:
    """Each split's name, and the path that its pictures begin with. A class may be named like a split."""
    prefix = ""
    while len(tops := _tops(pictures, prefix)) == 1 and "" not in tops and not split_kind(*tops):
        prefix += f"{tops.pop()}/"

    def has_folders(top: str) -> bool:
        return bool(_tops(pictures, f"{prefix}{top}/") - {""})

    # seg_test goes with seg_train, but a test tube does not go with a bullet train.
    named = {top: split_qualifiers(top) for top in tops if split_kind(top)}
    shared = Counter(named.values())
    splits = {top for top, words in named.items() if not words or shared[words] > 1 or has_folders(top)}
    others = tops - splits - {""}
    is_nested_alone = any(map(has_folders, splits)) and not all(map(has_folders, others))
    if others and not (is_asked_for or is_nested_alone or len({split_kind(top) for top in splits}) > 1):
        return {}
    return {top: _unwrapped(pictures, f"{prefix}{top}/") for top in sorted(splits)}


def _tops(pictures: list[str], prefix: str) -> set[str]:
    """The folders directly under the prefix, and "" if pictures lie there too."""
    rests = (name.removeprefix(prefix).partition("/") for name in pictures if name.startswith(prefix))
    return {top if slash else "" for top, slash, _ in rests}


def _unwrapped(pictures: list[str], prefix: str) -> str:
    """An archive is often unpacked into a folder of its own name."""
    while len(tops := _tops(pictures, prefix)) == 1 and (top := tops.pop()) in (PurePosixPath(prefix).name, *_WRAPPERS):
        prefix += f"{top}/"
    return prefix


def not_pictures(files: Iterable[str]) -> str:
    return f"other files than pictures, such as {kinds}" if (kinds := kinds_of(files)) else "other files than pictures"


def kinds_of(files: Iterable[str]) -> str:
    """Their commonest suffixes. Anything else in a name may identify a patient."""
    suffixes = Counter(PurePosixPath(name).suffix.lower() for name in files)
    return some((suffix for suffix, _ in suffixes.most_common() if re.fullmatch(r"\.[a-z][a-z\d]{0,6}", suffix)), 4)
