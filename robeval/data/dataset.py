"""A list of images, with or without labels."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from robeval.data.depth import DEEPEST, Picture, common_levels, require_contrast, uses_little_of_range
from robeval.data.resizing import as_pixels, fit
from robeval.data.sources import Decoded, Source
from robeval.spec import deadline
from robeval.spec.errors import InputError
from robeval.spec.images import Shape, stream
from robeval.spec.recipes import Resizing
from robeval.spec.text import encodable

_SURVEYED, _SURVEYED_IF_DOUBTFUL = 12, 100  # images
_GREY_TINT = 3 / 255  # the most that JPEG or a video codec leaves between the channels of a grey image


@dataclass(frozen=True)
class Dataset:
    source: Source
    rows: np.ndarray
    ids: np.ndarray
    labels: np.ndarray | None = None  # as the data spells them
    class_names: list[str] | None = None  # what numeric labels stand for, where the data says
    left_out: dict[str, int] = field(default_factory=dict)  # how many of what, among the files that were given
    levels: int = 255  # the steps from black to white
    is_grey: bool = False  # as the user states
    decoded: Decoded = field(default_factory=Decoded)

    @classmethod
    def of(
        cls,
        source: Source,
        ids: Iterable[object],
        labels: np.ndarray | None = None,
        names: list[str] | None = None,
        left_out: dict[str, int] | None = None,
    ) -> "Dataset":
        spelt = np.array([encodable(name) for name in ids])
        counted = {what: count for what, count in (left_out or {}).items() if count}
        return cls(source, np.arange(len(spelt)), spelt, labels, names, counted)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def class_count(self) -> int:
        """As far as the data shows."""
        return len(self.class_names or ([] if self.labels is None else np.unique(self.labels)))

    def take(self, indices: np.ndarray) -> "Dataset":
        labels = None if self.labels is None else self.labels[indices]
        return replace(self, rows=self.rows[indices], ids=self.ids[indices], labels=labels)

    def sample(self, count: int, seed: int, *, evenly: bool = False) -> np.ndarray:
        """Indices in a seeded order, every beginning of which keeps the class proportions.

        A class's share need not be a whole number of images, so each image has the same chance to be among the first.
        `evenly` takes from each class in turn instead.
        """
        random = stream(seed, "sample")
        groups = np.zeros(len(self), int) if self.labels is None else np.unique(self.labels, return_inverse=True)[1]
        sizes = np.bincount(groups)
        shuffled = np.lexsort((random.random(len(self)), groups))
        rank = np.empty(len(self))
        rank[shuffled] = np.arange(len(self)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return np.argsort((rank + random.random(len(self))) / (1 if evenly else sizes[groups]), kind="stable")[:count]

    def pixels(self, indices: Iterable[int], shape: Shape, resizing: Resizing) -> np.ndarray:
        """NCHW float32 in [0, 1], at the model's size."""

        def fitted(row: int) -> np.ndarray:
            return fit(self._checked(self.source.picture(row)), shape, resizing)

        rows = self.rows[np.fromiter(indices, int)].tolist()
        batch = np.empty((len(rows), *shape), np.float32)
        images = (
            self.decoded.fitted(self.source, rows, (shape, resizing), fitted)
            if self.source.encoded
            else map(fitted, rows)
        )
        for place, image in enumerate(images):
            deadline.check()
            batch[place] = as_pixels(image, self.levels)
        return batch

    def _checked(self, picture: Picture) -> np.ndarray:
        """Against what was assumed from a sample, or stated."""
        if self.levels != DEEPEST:
            require_contrast([picture])
        if self.is_grey and np.ptp(as_pixels(picture.pixels[::4, ::4, :3], 255), axis=0).mean() > _GREY_TINT:
            raise InputError("--grey is for grey images, and these have colour, which the model would no longer see.")
        return picture.pixels

    def surveyed(self, is_grey: bool) -> tuple["Dataset", tuple[Shape, ...]]:
        """With the depth that a sample of the images has, and that sample's shapes."""
        shapes, depths = list[Shape](), list[Picture]()
        for place, row in enumerate(self.rows[self.sample(_SURVEYED_IF_DOUBTFUL, 0)]):
            if place >= _SURVEYED and not uses_little_of_range(depths):
                break
            picture = self.source.picture(row)
            height, width, channels = picture.pixels.shape
            shapes.append(Shape(channels, height, width))
            depths.append(picture._replace(pixels=np.empty(0)))
        require_contrast(depths)
        return replace(self, levels=common_levels(depths), is_grey=is_grey), tuple(dict.fromkeys(shapes))

    def sha256(self) -> str:
        digest = hashlib.sha256(repr(None if self.labels is None else self.labels.tolist()).encode())
        for row in self.rows:
            deadline.check()
            digest.update(self.source.content(row))
        return digest.hexdigest()
