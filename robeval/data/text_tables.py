"""Rows and cells of text tables, as people type them and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path

from robeval.spec import limits
from robeval.spec.errors import InputError

DELIMITERS = ",;\t|"

Row = tuple[int, list[str]]  # a line number and its cells


def text_of(path: Path, most_bytes: int = limits.TABLE_BYTES) -> str:
    """A table in JSON Lines or Parquet, as Hugging Face has them beside pictures, comes as CSV."""
    try:
        limits.require_within(path.stat().st_size, most_bytes, f"The size in bytes of {path}")
        if (suffix := path.suffix.lower()) not in (".jsonl", ".parquet"):
            return path.read_text(encoding="utf-8-sig")
        import pandas as pd  # slow to import

        table = (
            pd.read_parquet(path)
            if suffix == ".parquet"
            else pd.read_json(path, lines=True, dtype=False, convert_dates=False)
        )
        return table.to_csv(index=False)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: CSV UTF-8).") from None
    except (ValueError, TypeError, AttributeError):
        raise InputError(f"{path} is not a table of that format, or it is cut off.") from None


def rows_of(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    return [(line, cells) for line, cells in rows if any(cells)]


def cell_at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def key_of(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())
