"""Where images lie, and the decoding of those that are picture files."""

import os
import zlib
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np

from robeval.data.depth import Picture
from robeval.spec.errors import ChangedError

_BYTES_KEPT = 128_000_000
_LARGE_FILE = 10_000  # bytes; on smaller pictures, threads only queue for the GIL


class Source(Protocol):
    """Where the images lie."""

    encoded: bool  # whether reading one means decoding a file

    @property
    def files(self) -> list[Path]:
        """Those that hold the images."""

    def picture(self, row: int) -> Picture: ...

    def content(self, row: int) -> bytes:
        """The bytes that identify the image."""


class Checksums(dict[int, int]):
    """Every stage reads its images again, and must get what the run's hash of the data was taken from."""

    def checked(self, row: int, content: bytes) -> bytes:
        if self.setdefault(row, checksum := zlib.crc32(content)) != checksum:
            raise ChangedError("An image")
        return content


class Decoded:
    """Every stage reads its images again, and decoding a photo can cost many times what a small model does.

    So the first pictures are kept at the model's size, up to a fixed amount of memory.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[int, Hashable], np.ndarray] = {}
        self._room = _BYTES_KEPT

    def fitted(
        self, source: Source, rows: list[int], form: Hashable, fit: Callable[[int], np.ndarray]
    ) -> Iterator[np.ndarray]:
        """`fit` gives a row's picture in this form."""
        missing = [row for row in dict.fromkeys(rows) if (row, form) not in self._kept]
        is_large = len(missing) > 1 and len(source.content(missing[0])) > _LARGE_FILE
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            fresh = dict(zip(missing, (pool.map if is_large else map)(fit, missing), strict=True))
        for row, image in fresh.items():
            if image.nbytes <= self._room:
                self._kept[row, form] = image
                self._room -= image.nbytes
        return (fresh[row] if row in fresh else self._kept[row, form] for row in rows)
