"""Measures the separation of classes in a model's layers, in two passes over the images."""

import numpy as np
import torch

from robeval.engine.subject import Subject
from robeval.measures import separation
from robeval.models.conversion import as_onnx
from robeval.runs.files import Shard, join_shards
from robeval.spec import limits
from robeval.spec.errors import InputError
from robeval.spec.progress import Progress

_CLOSEST = 20
_AXES_SAMPLE = 400


def layers_to_measure(subject: Subject, wanted: tuple[str, ...]) -> tuple[str, ...]:
    if subject.labels is not None and np.sum(np.bincount(subject.labels) > 1) < 2:
        raise InputError("Feature separation needs at least two classes with two images each.")
    return as_onnx(subject.classifier)[1].feature_layers(wanted)


def measure_features(subject: Subject, layers: tuple[str, ...], labels: np.ndarray, progress: Progress) -> Shard:
    return join_shards(_measure_layer(subject, layer, labels, progress) for layer in layers)


def _measure_layer(subject: Subject, layer: str, labels: np.ndarray, progress: Progress) -> Shard:
    classifier, runtime = as_onnx(subject.classifier)
    tap = runtime.tap(layer)

    def features(pixels: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(tap(classifier.inputs(pixels)))

    present, places, sizes = (torch.from_numpy(a) for a in np.unique(labels, return_inverse=True, return_counts=True))
    if len(present) < 2:
        raise InputError("Feature separation needs at least two classes, and the model puts these images in one.")
    width = features(subject.pixels([0])).shape[1]
    limits.require_within(width * max(len(present), 100), limits.FEATURE_VALUES, f"Classes × features of {layer}")
    sampled = subject.dataset.sample(_AXES_SAMPLE, 0)
    centroids, sample = torch.zeros(len(present), width), []
    for indices, pixels in subject.batches(f"Features of {layer}", progress):
        values = features(pixels)
        centroids += separation.class_sums(values, places[indices], len(present)) / sizes[:, None]
        sample.append(values[torch.from_numpy(np.isin(indices, sampled))])
    axes = separation.principal_axes(torch.cat(sample))

    parts = []
    for indices, pixels in subject.batches(f"Separation of {layer}", progress):
        values, own = features(pixels), places[indices]
        spread = (values - centroids[own]).abs().sum(1)
        parts.append(torch.column_stack([separation.conformity(values, own, centroids), spread, values @ axes]))
    scores, spreads, x, y = torch.cat(parts).T
    scores[sizes[places] == 1] = torch.nan  # a class of one image is its own centroid
    spreads = separation.class_sums(spreads[:, None], places, len(present))[:, 0] / sizes
    pairs, distances = separation.closest_classes(centroids, spreads, _CLOSEST)
    tables = {
        "features": {"image": torch.arange(len(labels)), "conformity": scores, "x": x, "y": y},
        "closest": {"first_class": present[pairs[0]], "second_class": present[pairs[1]], "separation": distances},
    }
    return {
        name: {"layer": np.full(len(next(iter(table.values()))), layer), **{key: v.numpy() for key, v in table.items()}}
        for name, table in tables.items()
    }
