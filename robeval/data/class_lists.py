"""Lists of class names, as people type them and frameworks save them."""

import json
from pathlib import Path
from typing import Any

from robeval.data.text_tables import DELIMITERS, Row, cell_at, key_of, rows_of, text_of
from robeval.spec import limits
from robeval.spec.classes import names_from_document, whole_number
from robeval.spec.errors import QUOTE, ImageError, InputError, some

_CLASS_HEADERS = {"class", "classes", "classname", "classnames", "name", "names", "label", "labels"}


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


def _class_file(path: Path, count: int) -> list[str]:
    text = text_of(path, limits.METADATA_BYTES)
    if path.suffix.lower() == ".json":
        try:
            return names_from_document(json.loads(text))
        except (ValueError, TypeError, AttributeError, IndexError, RecursionError):
            raise InputError(f"{path} is not a JSON list of class names, or a map between index and name.") from None
    for delimiter in DELIMITERS + ": ":
        table = rows_of(text, delimiter)
        rows = [[cell for cell in cells if cell] for _, cells in table]
        if len(rows) == 1 and len(rows[0]) == count:
            return rows[0]
        if len(rows) > count and len(rows[-count - 1]) > 2 and delimiter in DELIMITERS:
            rows = _index_and_name(rows[-count - 1], table[-count:], path) or rows
        if names := _indexed_names(rows[-count:], count, delimiter):
            return names
    lines = [line.strip().strip(DELIMITERS).strip('"') for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith("# ")]
    headers = [place for place, line in enumerate(lines[:-count]) if key_of(line) in _CLASS_HEADERS]
    return lines[headers[-1] + 1 :] if headers else lines


def _index_and_name(header: list[str], body: list[Row], path: Path) -> list[list[str]] | None:
    """Those two columns of a wider table."""
    numeric = [
        place for place in range(len(header)) if all(whole_number(cell_at(c, place)) is not None for _, c in body)
    ]
    named = [place for place, cell in enumerate(header) if key_of(cell) in _CLASS_HEADERS and place not in numeric]
    if numeric and len(named) != 1:
        raise InputError(f"{path}: cannot tell which column holds the class names. Head exactly one column 'name'.")
    return [[cells[numeric[0]], cell_at(cells, named[0])] for _, cells in body] if numeric else None


def _indexed_names(rows: list[list[str]], count: int, delimiter: str) -> list[str] | None:
    """Rows of an index and a name, in either order, counting from 0 or 1."""
    for column in (0, -1):
        by_index = {whole_number(c[column]): delimiter.join(c[:-1] if column else c[1:]) for c in rows if len(c) > 1}
        for indices in (range(count), range(1, count + 1)):
            if set(by_index) == set(indices):
                return [by_index[index] for index in indices]
    return None
