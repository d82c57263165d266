"""A list of images, with or without labels."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from robeval.data.pictures import as_pixels, fit
from robeval.data.sources import Decoded, Source
from robeval.spec.images import Shape, stream
from robeval.spec.text import encodable


@dataclass(frozen=True)
class Dataset:
    source: Source
    rows: np.ndarray
    ids: np.ndarray
    labels: np.ndarray | None = None  # as the data spells them
    class_names: list[str] | None = None  # what numeric labels stand for, where the data says
    decoded: Decoded = field(default_factory=Decoded)

    @classmethod
    def of(
        cls, source: Source, ids: Iterable[object], labels: np.ndarray | None = None, names: list[str] | None = None
    ) -> "Dataset":
        spelt = np.array([encodable(name) for name in ids])
        return cls(source, np.arange(len(spelt)), spelt, labels, names)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def class_count(self) -> int:
        """As far as the data shows."""
        return len(self.class_names or ([] if self.labels is None else np.unique(self.labels)))

    def take(self, indices: np.ndarray) -> "Dataset":
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, rows=self.rows[indices], ids=self.ids[indices], labels=labels)

    def sample(self, count: int, seed: int) -> np.ndarray:
        """Indices in a seeded order, every beginning of which keeps the class proportions.

        A class's share need not be a whole number of images, so each image has the same chance to be among the first.
        """
        random = stream(seed, "sample")
        groups = np.zeros(len(self), int) if self.labels is None else np.unique(self.labels, return_inverse=True)[1]
        sizes = np.bincount(groups)
        shuffled = np.lexsort((random.random(len(self)), groups))
        rank = np.empty(len(self))
        rank[shuffled] = np.arange(len(self)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return np.argsort((rank + random.random(len(self))) / sizes[groups], kind="stable")[:count]

    def pixels(self, indices: Iterable[int], shape: Shape, resize: str) -> np.ndarray:
        """NCHW float32 in [0, 1], at the model's size."""
        rows = self.rows[np.fromiter(indices, int)].tolist()
        batch = np.empty((len(rows), *shape), np.float32)
        if self.source.encoded:
            images = self.decoded.fitted(self.source, rows, shape, resize)
        else:
            images = (fit(self.source.image(row), shape, resize) for row in rows)
        for place, image in enumerate(images):
            batch[place] = as_pixels(image)
        return batch

    def native_shapes(self) -> list[Shape]:
        """The shapes met in a sample of the images."""
        shapes = (self.source.image(row).shape for row in self.rows[self.sample(12, 0)])
        return list(dict.fromkeys(Shape(channels, height, width) for height, width, channels in shapes))

    def sha256(self) -> str:
        digest = hashlib.sha256(repr(None if self.labels is None else self.labels.tolist()).encode())
        for row in self.rows:
            digest.update(self.source.content(row))
        return digest.hexdigest()
