"""Where images lie, and the decoding of those that are picture files."""

import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import numpy as np

from robeval.data.pictures import fit
from robeval.spec.errors import ChangedError
from robeval.spec.images import Shape

_BYTES_KEPT = 128_000_000
_LARGE_FILE = 10_000  # bytes; on smaller pictures, threads only queue for the GIL


class Source(Protocol):
    """Where the images lie."""

    encoded: bool  # whether reading one means decoding a file

    @property
    def files(self) -> list[Path]:
        """Those that hold the images."""

    def image(self, row: int) -> np.ndarray:
        """HWC: uint8, or float32 in [0, 1] where 8 bits would lose detail."""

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
        self._kept: dict[tuple[int, Shape, str], np.ndarray] = {}
        self._room = _BYTES_KEPT

    def fitted(self, source: Source, rows: list[int], shape: Shape, resize: str) -> Iterator[np.ndarray]:
        missing = [row for row in dict.fromkeys(rows) if (row, shape, resize) not in self._kept]
        is_large = len(missing) > 1 and len(source.content(missing[0])) > _LARGE_FILE
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            decoded = (pool.map if is_large else map)(lambda row: fit(source.image(row), shape, resize), missing)
            fresh = dict(zip(missing, decoded, strict=True))
        for row, image in fresh.items():
            if image.nbytes <= self._room:
                self._kept[row, shape, resize] = image
                self._room -= image.nbytes
        return (fresh[row] if row in fresh else self._kept[row, shape, resize] for row in rows)
