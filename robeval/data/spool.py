"""Images that cannot be read again by row where they are, kept in a nameless temporary file."""

import mmap
import tempfile
from collections.abc import Iterable

from robeval.spec import limits


class Spool:
    def __init__(self, contents: Iterable[bytes]) -> None:
        self._ends = [0]
        with tempfile.TemporaryFile() as file:
            for content in contents:
                self._ends.append(self._ends[-1] + file.write(content))
                limits.require_within(self._ends[-1], limits.ARRAY_BYTES, "The size in bytes of the images")
            file.write(b"\0")  # an empty file cannot be mapped
            file.flush()
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, row: int) -> bytes:
        return self._map[self._ends[row] : self._ends[row + 1]]
