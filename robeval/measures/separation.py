"""How well features keep the classes apart."""

import torch
from torch import Tensor


def conformity(features: Tensor, labels: Tensor, centroids: Tensor, apart: Tensor) -> Tensor:
    """For each row, 2‖f − w_c‖₁ / mean over j ≠ c of (‖f − w_j‖₁ + ‖w_c − w_j‖₁): from 0 to 2, lower is better.

    Ding, Arabian and Möller 2023, equation 1. `apart` is what `distances_to_others` gives for each row's class.
    """
    to_centroids = torch.cdist(features, centroids, p=1)
    own = to_centroids.gather(1, labels[:, None])[:, 0]
    others = (to_centroids.sum(1) - own + apart) / (len(centroids) - 1)
    return 2 * own / others.clamp(min=1e-30)


def distances_to_others(classes: Tensor, centroids: Tensor) -> Tensor:
    """For each of `classes`, the sum of its centroid's distances to all the others."""
    present, places = classes.unique(return_inverse=True)
    return torch.cdist(centroids[present], centroids, p=1).sum(1)[places]


def class_sums(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    return features.new_zeros(classes, features.shape[1]).index_add_(0, labels, features)


def principal_axes(sample: Tensor) -> Tensor:
    """(features, 2), by way of the sample's Gram matrix, which stays small however wide the layer."""
    centred = sample - sample.mean(0)
    return torch.nn.functional.normalize(
        centred.T @ torch.linalg.eigh(centred @ centred.T).eigenvectors[:, [-1, -2]], dim=0
    )


def closest_classes(centroids: Tensor, spreads: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Pairs of classes, and the distance between their centroids as a multiple of their mean spread."""
    pairs = torch.triu_indices(len(centroids), len(centroids), 1)
    separation = torch.pdist(centroids, p=1) / spreads[pairs].mean(0).clamp(min=1e-12)
    closest = separation.topk(min(count, len(separation)), largest=False)
    return pairs[:, closest.indices], closest.values
