"""Label tables: which column names the images, and which holds their labels."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from robeval.data.splits import split_kind
from robeval.data.text_tables import DELIMITERS, Row, cell_at, key_of, rows_of, text_of
from robeval.spec.classes import whole_number
from robeval.spec.errors import QUOTE, ImageError, InputError, some

_LABEL_HEADERS = ("label", "labels", "class", "classname", "target", "category", "diagnosis", "y", "classid", "labelid")
_LABEL_WORD = re.compile(r"(?<![a-z])(labels?|class)(?![a-z])", re.IGNORECASE)
_SPLIT_HEADERS = ("split", "set", "subset", "partition", "dataset")
_FILE_NAME = re.compile(r"\.(png|jpe?g|bmp|tiff?|webp|dcm)$", re.IGNORECASE)
_IMAGE_HEADER = re.compile("^$|^id$|image|img|file|name|path", re.IGNORECASE)
_ORNAMENT = re.compile(r"\W*|[(\[].*[)\]]")  # a rule, or a unit such as (mm)
_ROWS_SEARCHED = 200  # for the header and the column of images


class Entry(NamedTuple):
    line: int
    image: str
    label: str
    split: str  # empty unless the table has a column of splits


def read_label_table(
    path: Path, names_image: Callable[[str], bool], label_column: str | None
) -> tuple[list[Entry], list[str] | None]:
    """Its rows, and its classes if it has a column for each. The image column is the one that names the most images."""
    text = text_of(path)
    readings = [rows_of(text, delimiter) for delimiter in DELIMITERS + " "]
    # The folder may hold only pictures from far down a data set's whole table.
    for searched in (_ROWS_SEARCHED, None):
        found = [_image_column(rows[:searched], names_image) for rows in readings]
        (hits, image_column), rows = max(zip(found, readings, strict=True), key=lambda reading: reading[0][0])
        if hits:
            break
    else:
        raise InputError(f"{path} names none of the images. It needs a column of file names and a column of labels.")

    rows = [(line, cells) for line, cells in rows if names_image(cell_at(cells, image_column)) or _has_words(cells)]
    start = _first_entry(rows, image_column, names_image)
    header = rows[start - 1][1] if start else []
    body = [(line, cells) for line, cells in rows[start:] if cells != header]
    for line, cells in body:
        if header and any(cells[len(header) :]):
            raise InputError(f"{path}, line {line} has more cells than the header. Quote labels that hold a separator.")
    splits = _split_column(header, body)
    labels, classes = _labels(header, body, {image_column, splits}, label_column, path)
    entries = [
        Entry(line, cell_at(cells, image_column), label, "" if splits is None else cell_at(cells, splits).lower())
        for (line, cells), label in zip(body, labels, strict=True)
    ]
    return entries, classes


def read_row_labels(path: Path, label_column: str | None) -> list[str]:
    """Labels for the rows of an array, in the table's order: one a line, or a table's label column."""
    text, names = text_of(path), [key_of(label_column)] if label_column else _LABEL_HEADERS
    for rows in (rows_of(text, delimiter) for delimiter in DELIMITERS):
        for place, (_, header) in enumerate(rows[:20]):
            if any(key_of(cell) in names for cell in header):
                body = _in_order(header, rows[place + 1 :], path)
                return _labels(header, body, set(), label_column, path)[0]
    for rows in (rows_of(text, delimiter) for delimiter in DELIMITERS):
        if len(rows) > 1 and len(header := rows[0][1]) > 1 and (label_column or _flag_columns(header, rows[1:])[1:]):
            return _labels(header, _in_order(header, rows[1:], path), set(), label_column, path)[0]
    if label_column:
        raise InputError(f"{path} has no column '{label_column}'.")
    return [line.strip() for line in text.splitlines() if line.strip()]


def _in_order(header: list[str], body: list[Row], path: Path) -> list[Row]:
    """A column `row` gives the order. An `id` is only a name, unless it could be the row's number."""
    for column, key in enumerate(map(key_of, header)):
        numbers = [whole_number(cell_at(cells, column)) for _, cells in body]
        if key not in ("row", "id", "index") or None in numbers:
            continue
        by_number = dict(zip(numbers, body, strict=True))
        for counting in (range(len(body)), range(1, len(body) + 1)):
            if set(numbers) == set(counting) and numbers != list(counting):
                if key != "row":
                    raise InputError(
                        f"{path}: its column '{header[column]}' numbers the rows in another order than they stand in. "
                        "If it gives each label's place in the array, head it 'row'; if not, rename or remove it."
                    )
                return [by_number[number] for number in counting]
    return body


def _image_column(rows: list[Row], names_image: Callable[[str], bool]) -> tuple[int, int]:
    """How many different images the best column names, and that column."""
    full = [cells for _, cells in rows if sum(map(bool, cells)) > 1]
    columns: dict[int, set[str]] = {}
    for cells in full:
        for column, cell in enumerate(cells):
            columns.setdefault(column, set()).add(cell)
    # A full file name outranks a bare number, which a row index could match too.
    hits = [sum(2 if "." in cell else 1 for cell in column if names_image(cell)) for column in columns.values()]
    return (max(hits), hits.index(max(hits))) if hits else (0, 0)


def _has_words(cells: list[str]) -> bool:
    return not all(map(_ORNAMENT.fullmatch, cells))


def _first_entry(rows: list[Row], column: int, names_image: Callable[[str], bool]) -> int:
    """The header is the last row above the images. Rows of absent ones are told from it by their name or values."""
    start = next(place for place, (_, cells) in enumerate(rows) if names_image(cell_at(cells, column)))
    has_digits = bool(re.search(r"\d", cell_at(rows[start][1], column)))
    below = rows[start : start + _ROWS_SEARCHED]
    values = {(place, cell) for _, cells in below for place, cell in enumerate(cells)}

    def is_entry(cells: list[str]) -> bool:
        name = cell_at(cells, column)
        if _FILE_NAME.search(name) or (has_digits and re.search(r"\d", name) and " " not in name):
            return True
        others = [(place, cell) for place, cell in enumerate(cells) if place != column]
        has_like_values = all((place, cell) in values or _flag(cell) is not None for place, cell in others)
        return has_like_values and not _IMAGE_HEADER.search(name)

    while start and len(rows[start - 1][1]) > 1 and is_entry(rows[start - 1][1]):
        start -= 1
    return start


def _split_column(header: list[str], body: list[Row]) -> int | None:
    named = (column for column, cell in enumerate(header) if key_of(cell) in _SPLIT_HEADERS)
    return next((column for column in named if any(split_kind(cell_at(cells, column)) for _, cells in body)), None)


def _labels(
    header: list[str], body: list[Row], taken: set[int | None], wanted: str | None, path: Path
) -> tuple[list[str], list[str] | None]:
    """With the classes, if they are the headers of a one-hot table."""
    used = sorted({column for _, cells in body for column, cell in enumerate(cells) if cell} - taken)
    column = _label_column(header, used, taken, wanted, path)
    if column is not None:
        return [cell_at(cells, column) for _, cells in body], None
    if len(flags := [column for column in _flag_columns(header, body) if column in used]) < 2:
        raise ImageError(
            f"{path}: cannot tell which column holds the labels. Name it with --label-column. Its columns: {QUOTE}.",
            some(header, 20) or "it has no header, so give a number, counting from 1",
        )
    labels = []
    for line, cells in body:
        if len(hot := [header[column] for column in flags if _flag(cells[column])]) != 1:
            raise InputError(
                f"{path} has {len(flags)} columns of 0 and 1, but is not one-hot: line {line} has {len(hot)} ones. "
                "robeval takes one label an image. Name a single column with --label-column."
            )
        labels += hot
    return labels, [header[column] for column in flags]


def _label_column(
    header: list[str], used: list[int], taken: set[int | None], wanted: str | None, path: Path
) -> int | None:
    titles = {column: title for column, title in enumerate(header) if column not in taken}
    if wanted and not header and (number := whole_number(wanted)) and number - 1 in used:
        return number - 1
    if wanted:
        exact = [column for column, title in titles.items() if title == wanted]
        if len(named := exact or [column for column, title in titles.items() if key_of(title) == key_of(wanted)]) != 1:
            raise ImageError(
                f"{path} has no single column '{wanted}' of labels. Its columns: {QUOTE}.", some(header, 20)
            )
        return named[0]
    # A header such as Spacing[x,y] falls apart at its comma, and a y beside an x is a coordinate.
    has_x = any(re.search(r"(?<![a-z])x$", title.lower()) for title in titles.values())
    usual = (
        [c for c, title in titles.items() if key_of(title) == name]
        for name in _LABEL_HEADERS
        if name != "y" or not has_x
    )
    worded = [column for column, title in titles.items() if _LABEL_WORD.search(title)]
    return next((columns[0] for columns in (*usual, worded, used) if len(columns) == 1), None)


def _flag_columns(header: list[str], body: list[Row]) -> list[int]:
    titled = (column for column, title in enumerate(header) if title)
    return [column for column in titled if all(_flag(cell_at(cells, column)) is not None for _, cells in body)]


def _flag(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return {"false": False, "true": True}.get(cell.lower())
