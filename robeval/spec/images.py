"""What all layers agree on about images: their shape, their identity and their random streams."""

import hashlib
from typing import NamedTuple

import numpy as np

CHANNEL_COUNTS = (1, 3, 4)  # grey, colour, and colour with alpha


class Shape(NamedTuple):
    channels: int
    height: int
    width: int

    @property
    def values(self) -> int:
        return self.channels * self.height * self.width

    @property
    def is_large(self) -> bool:
        """From about 128 px in colour."""
        return self.values >= 50_000

    def __str__(self) -> str:
        colour = {1: "grey", 3: "colour"}.get(self.channels, f"{self.channels}-channel")
        return f"{self.height}x{self.width} {colour}"


def images_at_once(values_per_image: int) -> int:
    """How many to make at a time, where all of them together would not stay in the cache."""
    return max(4, 2_000_000 // values_per_image)


def to_levels(pixels: np.ndarray, levels: int) -> np.ndarray:
    """As a file of this depth stores them: 255 levels are 8 bits."""
    return np.rint(pixels * levels).astype(np.uint8 if levels <= 255 else np.uint16)


def from_levels(stored: np.ndarray, levels: int) -> np.ndarray:
    return stored.astype(np.float32) / levels


def pixel_hash(pixels: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:16]


def stream(*keys: object) -> np.random.Generator:
    """A random stream that depends on its keys alone, never on a place in a batch."""
    digest = hashlib.sha256(repr([str(key) for key in keys]).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))
