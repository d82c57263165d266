"""Label tables and class lists, as people type them and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from robeval.spec.classes import names_from_document, whole_number
from robeval.spec.errors import QUOTE, ImageError, InputError, some

_LABEL_HEADERS = ("label", "labels", "class", "classname", "target", "category", "diagnosis", "y", "classid", "labelid")
_CLASS_HEADERS = {"class", "classes", "classname", "classnames", "name", "names", "label", "labels"}
_DELIMITERS = ",;\t|"

Row = tuple[int, list[str]]  # a line number and its cells


def read_label_table(path: Path, names_image: Callable[[str], bool]) -> list[tuple[int, str, str]]:
    """(line, image, label) for each row. The image column is the one that names the most images."""
    text = _text(path)
    readings = [_rows(text, delimiter) for delimiter in _DELIMITERS + " "]
    found = [_image_column(rows, names_image) for rows in readings]
    (hits, image_column), rows = max(zip(found, readings, strict=True), key=lambda reading: reading[0][0])
    if not hits:
        raise InputError(f"{path} names none of the images. It needs a column of file names and a column of labels.")

    def image_of(cells: list[str]) -> str:
        return _cell(cells, image_column)

    # The header is the last row above the images, unless that row names a missing file.
    start = next(place for place, (_, cells) in enumerate(rows) if names_image(image_of(cells)))
    while start and re.search(r"\.(png|jpe?g|bmp|tiff?|webp)$", image_of(rows[start - 1][1]), re.IGNORECASE):
        start -= 1
    header = rows[start - 1][1] if start else []
    body = [(line, cells) for line, cells in rows[start:] if cells != header]
    label_column = _label_column(header, body, image_column, path)
    for line, cells in body:
        if not _cell(cells, label_column):
            raise ImageError(f"{path}, line {line}: '{QUOTE}' has no label.", image_of(cells) or some(cells))
        if header and any(cells[len(header) :]):
            raise InputError(f"{path}, line {line} has more cells than the header. Quote labels that hold a separator.")
    return [(line, image_of(cells), cells[label_column]) for line, cells in body]


def read_row_labels(path: Path) -> list[str]:
    """Labels for the rows of an array: one a line, or a table's label column, ordered by any `id` column."""
    text = _text(path)
    for delimiter in _DELIMITERS:
        rows = [cells for _, cells in _rows(text, delimiter)]
        for place, cells in enumerate(rows[:20]):
            keys = [_key(cell) for cell in cells]
            if name := next((name for name in _LABEL_HEADERS if name in keys), None):
                body = rows[place + 1 :]
                for column in (column for column, key in enumerate(keys) if key in ("id", "index", "row")):
                    if all(_cell(row, column).isdecimal() for row in body):
                        body = [row for _, row in sorted((int(row[column]), row) for row in body)]
                return [_cell(row, keys.index(name)) for row in body]
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_class_names(classes: Any, count: int) -> list[str]:
    """From a list, a comma list, or a file: one name a line, a table of index and name, or JSON."""
    if isinstance(classes, Path) or (isinstance(classes, str) and "," not in classes):
        names = _class_file(Path(classes), count)
    else:
        names = [str(name).strip() for name in (classes.split(",") if isinstance(classes, str) else classes)]
    if len(names) != count or not all(names):
        given = sum(map(bool, names))
        raise ImageError(f"--classes gives {given} names ({QUOTE}), but the model has {count} classes.", some(names))
    return names


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    return [(line, cells) for line, cells in rows if any(cells)]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _key(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _image_column(rows: list[Row], names_image: Callable[[str], bool]) -> tuple[int, int]:
    """How many different images the best column names in the first rows, and that column."""
    top = [cells for _, cells in rows[:200] if sum(map(bool, cells)) > 1]
    columns = [{_cell(cells, column) for cells in top} for column in range(max(map(len, top), default=0))]
    # A full file name outranks a bare number, which a row index could match too.
    hits = [sum(2 if "." in cell else 1 for cell in column if names_image(cell)) for column in columns]
    return (max(hits), hits.index(max(hits))) if hits else (0, 0)


def _label_column(header: list[str], body: list[Row], image_column: int, path: Path) -> int:
    used = {column for _, cells in body for column, cell in enumerate(cells) if cell} - {image_column}
    for name in _LABEL_HEADERS:
        if len(named := [column for column in used if _key(_cell(header, column)) == name]) == 1:
            return named[0]
    if len(used) != 1:
        raise InputError(f"{path}: cannot tell which column holds the labels. Head exactly one column 'label'.")
    return used.pop()


def _class_file(path: Path, count: int) -> list[str]:
    text = _text(path)
    if path.suffix.lower() == ".json":
        try:
            return names_from_document(json.loads(text))
        except (ValueError, TypeError, AttributeError):
            raise InputError(f"{path} is not a JSON list of class names, or a map between index and name.") from None
    for delimiter in _DELIMITERS + ": ":
        rows = [[cell for cell in cells if cell] for _, cells in _rows(text, delimiter)]
        if len(rows) == 1 and len(rows[0]) == count:
            return rows[0]
        if len(rows) > count and len(rows[-count - 1]) > 2 and delimiter in _DELIMITERS:
            rows = _index_and_name(rows[-count - 1], _rows(text, delimiter)[-count:], path) or rows
        if names := _indexed_names(rows[-count:], count, delimiter):
            return names
    lines = [line.strip().strip(_DELIMITERS).strip('"') for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ")]
    headers = [place for place, line in enumerate(lines[:-count]) if _key(line) in _CLASS_HEADERS]
    return lines[headers[-1] + 1 :] if headers else lines


def _index_and_name(header: list[str], body: list[Row], path: Path) -> list[list[str]] | None:
    """Those two columns of a wider table."""
    numeric = [place for place in range(len(header)) if all(whole_number(_cell(c, place)) is not None for _, c in body)]
    named = [place for place, cell in enumerate(header) if _key(cell) in _CLASS_HEADERS and place not in numeric]
    if numeric and len(named) != 1:
        raise InputError(f"{path}: cannot tell which column holds the class names. Head exactly one column 'name'.")
    return [[cells[numeric[0]], _cell(cells, named[0])] for _, cells in body] if numeric else None


def _indexed_names(rows: list[list[str]], count: int, delimiter: str) -> list[str] | None:
    """Rows of an index and a name, in either order, counting from 0 or 1."""
    for column in (0, -1):
        by_index = {whole_number(c[column]): delimiter.join(c[:-1] if column else c[1:]) for c in rows if len(c) > 1}
        for indices in (range(count), range(1, count + 1)):
            if set(by_index) == set(indices):
                return [by_index[index] for index in indices]
    return None
