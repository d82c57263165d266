"""Measures the separation of classes in a model's layers, in two passes over the images."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robeval.engine.shards import Shards
from robeval.engine.workload import Tell, Workload
from robeval.measures import separation
from robeval.models.conversion import as_onnx
from robeval.runs.files import Shard, Table, join_shards
from robeval.runs.record import Coverage
from robeval.setup.subject import Subject
from robeval.spec import deadline, limits
from robeval.spec.errors import InputError

_CLOSEST = 20
_FEWEST = 32  # images in the first block
_AXES_SAMPLE = 400


def layers_to_measure(subject: Subject, wanted: tuple[str, ...]) -> tuple[str, ...]:
    if subject.labels is not None and np.sum(np.bincount(subject.labels) > 1) < 2:
        raise InputError("Feature separation needs at least two classes with two images each.")
    return as_onnx(subject.classifier)[1].feature_layers(wanted)


class Features(Workload):
    """Centroids depend on all the images, so each block is a longer beginning of the same order, measured anew."""

    name = "features"

    def __init__(self, subject: Subject, shards: Shards) -> None:
        total = len(subject.dataset)
        ends = [total]
        while ends[0] >= 2 * max(_FEWEST, 2 * subject.dataset.class_count):
            ends.insert(0, ends[0] // 2)
        # Without a limit, a first block serves only the estimate.
        if math.isinf(deadline.seconds_left()):
            ends = [ends[0], total] if len(ends) > 3 else [total]
        super().__init__(subject, shards, [*map(range, ends)])

    def restore(self, earlier: Coverage, tell: Tell) -> None:
        if earlier.done:
            self.blocks = [range(earlier.done), *(block for block in self.blocks if block.stop > earlier.done)]
        super().restore(earlier, tell)

    def _run(self, block: range, tell: Tell) -> None:
        numbers = np.sort(self.subject.dataset.sample(block.stop, self.plan.seed))
        sample, is_whole = self.subject.take(numbers), block.stop == self.total

        def measured() -> Shard:
            tell("measuring features")
            labels = sample.labels
            if labels is None:
                labels = np.concatenate([sample.classifier.predict(pixels).clip(0) for _, pixels in sample.batches()])
            if np.ptp(labels):
                return _separation(sample, self.plan.layers or (), numbers, labels)
            if is_whole:
                raise InputError(
                    "Feature separation needs at least two classes, and the model puts these images in one."
                )
            return {}

        self.shard_names = [self.shards.summary("features", block.stop, measured)]


def _separation(subject: Subject, layers: tuple[str, ...], numbers: np.ndarray, labels: np.ndarray) -> Shard:
    classifier, runtime = as_onnx(subject.classifier)
    tap = runtime.tap(layers)

    def features(pixels: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(values) for values in tap(classifier.inputs(pixels))]

    widths = [values.shape[1] for values in features(subject.pixels([0]))]
    measures = [_Layer(name, width, labels) for name, width in zip(layers, widths, strict=True)]
    sampled = subject.dataset.sample(_AXES_SAMPLE, 0)
    for indices, pixels in subject.batches():
        for layer, values in zip(measures, features(pixels), strict=True):
            layer.gather(indices, values, np.isin(indices, sampled))
    for indices, pixels in subject.batches():
        for layer, values in zip(measures, features(pixels), strict=True):
            layer.score(indices, values)
    return join_shards(layer.tables(numbers) for layer in measures)


class _Layer:
    """Every image is gathered first, and then scored."""

    def __init__(self, name: str, width: int, labels: np.ndarray) -> None:
        unique = np.unique(labels, return_inverse=True, return_counts=True)
        self.name, (self.classes, self.places, self.sizes) = name, map(torch.from_numpy, unique)
        values = width * max(len(self.classes), 100)
        limits.require_within(values, limits.FEATURE_VALUES, f"Classes × features of {name}")
        self.centroids = torch.zeros(len(self.classes), width)
        self.sample: list[Tensor] = []
        self.scores: list[Tensor] = []

    def gather(self, indices: np.ndarray, values: Tensor, sampled: np.ndarray) -> None:
        own = self.places[indices]
        self.centroids.index_add_(0, own, values / self.sizes[own, None])
        self.sample.append(values[torch.from_numpy(sampled)])

    @cached_property
    def axes(self) -> Tensor:
        return separation.principal_axes(torch.cat(self.sample))

    @cached_property
    def apart(self) -> Tensor:
        return separation.distances_to_others(torch.arange(len(self.classes)), self.centroids)

    def score(self, indices: np.ndarray, values: Tensor) -> None:
        own = self.places[indices]
        conformity = separation.conformity(values, own, self.centroids, self.apart[own])
        spread = (values - self.centroids[own]).abs().sum(1)
        self.scores.append(torch.column_stack([conformity, spread, values @ self.axes]))

    def tables(self, numbers: np.ndarray) -> Shard:
        conformity, spreads, x, y = torch.cat(self.scores).T
        conformity[self.sizes[self.places] == 1] = torch.nan  # a class of one image is its own centroid
        spreads = separation.class_sums(spreads[:, None], self.places, len(self.classes))[:, 0] / self.sizes
        (first, second), distances = separation.closest_classes(self.centroids, spreads, _CLOSEST)
        return {
            "features": self._table(
                image=torch.from_numpy(numbers), label=self.classes[self.places], conformity=conformity, x=x, y=y
            ),
            "closest": self._table(
                first_class=self.classes[first], second_class=self.classes[second], separation=distances
            ),
        }

    def _table(self, **columns: Tensor) -> Table:
        rows = len(next(iter(columns.values())))
        return {"layer": np.full(rows, self.name), **{name: values.numpy() for name, values in columns.items()}}
