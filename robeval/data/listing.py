"""The pictures that a label table lists."""

from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from robeval.data.request import Request
from robeval.data.splits import choose_split, require_no_split, split_kind
from robeval.data.tables import Entry, read_label_table
from robeval.spec.errors import QUOTE, ImageError, InputError, some
from robeval.spec.text import caseless


class Listing(NamedTuple):
    pictures: list[str]
    labels: list[str] | None
    classes: list[str] | None = None  # in order, where the table has a column for each
    left_out: dict[str, int] = {}  # noqa: RUF012 (it is never changed)


def listed_pictures(
    table: Path, pictures: list[str], wanted: list[str], folder: Path, request: Request, split: str | None
) -> Listing:
    """Of the `wanted` pictures: those of the `split` folder, if there is one. The table may list the others too."""
    every = _NameIndex(pictures)
    entries, classes = read_label_table(table, lambda cell: bool(every.find(cell)), request.label_column)
    has_splits = any(entry.split for entry in entries)
    if not split:
        entries = _of_split(entries, table, request)
    elif has_splits:
        entries = [entry for entry in entries if split_kind(entry.split) == split_kind(split)]
    # A bare name may stand in several splits. It means the measured one only if the table is known to be of that.
    is_own = split and (has_splits or split_kind(split) in map(split_kind, (table.stem, table.parent.name)))
    index = _NameIndex(wanted) if is_own else every
    measured = set(wanted)

    labels: dict[str, str] = {}
    absent = []
    for line, written, label, _ in entries:
        if len(found := index.find(written)) > 1:
            message = (
                f"{table}, line {line}: the image '{QUOTE}' could be any of {QUOTE}. Give its folder too, or --split."
            )
            raise ImageError(message, written, some(found))
        matches = [name for name in found if name in measured]
        if matches and not label:
            raise ImageError(f"{table}, line {line}: '{QUOTE}' has no label.", written)
        if matches and labels.setdefault(matches[0], label) != label:
            raise ImageError(f"{table}, line {line}: '{QUOTE}' has two labels; robeval takes one an image.", written)
        if not matches and not every.find(written):
            absent.append((line, written))
    if absent and not request.skip_missing:
        raise ImageError(
            f"{table} lists {len(absent):,} pictures that are not in {folder}, the first on line {absent[0][0]}: "
            f"'{QUOTE}'. To measure the {len(labels):,} that are there, pass --skip-missing.",
            absent[0][1],
        )
    if not labels:
        raise InputError(f"{table} lists no picture of the split that is to be measured. Choose another with --split.")
    listed = [name for name in wanted if name in labels]
    scope = " for this split" if has_splits else ""
    left_out = {
        f"pictures that {table.name} does not list{scope}": len(wanted) - len(listed),
        f"rows of {table.name} whose pictures are absent": len(absent),
    }
    return Listing(listed, [labels[name] for name in listed], classes, left_out)


def _of_split(entries: list[Entry], table: Path, request: Request) -> list[Entry]:
    """Where the table has a column of splits."""
    if not (splits := sorted({entry.split for entry in entries} - {""})):
        require_no_split(request.split, table)
        return entries
    chosen = choose_split(splits, request.split, request.training, table)
    return [entry for entry in entries if entry.split == chosen]


class _NameIndex:
    """Finds a file as a table may spell it: with more or fewer folders, backslashes, another case, no extension."""

    def __init__(self, names: list[str]) -> None:
        self.by_name: dict[str, list[str]] = defaultdict(list)
        for name in names:
            path = PurePosixPath(caseless(name))
            for key in {path.name, path.stem}:
                self.by_name[key].append(name)
        self.exact = set(names)

    def find(self, written: str) -> list[str]:
        written = written.replace("\\", "/")
        if written in self.exact:
            return [written]
        *folders, name = caseless(written).split("/")
        shared = Counter[str]()
        for candidate in self.by_name.get(name, []):
            pairs = list(zip(reversed(folders), reversed(caseless(candidate).split("/")[:-1]), strict=False))
            if all(mine in (theirs, ".") for mine, theirs in pairs):
                shared[candidate] = len(pairs)
        return [candidate for candidate, count in shared.items() if count == max(shared.values())]
