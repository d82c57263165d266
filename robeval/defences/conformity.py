"""The conformity loss (Ding, Arabian and Möller 2023)."""

import torch
from torch import Tensor, nn

from robeval.measures.separation import class_sums, conformity, distances_to_others


class ConformityLoss(nn.Module):
    """Draws a layer's features towards their class's centroid, and away from the others. Use one for each layer.

    The paper gives no rule for the centroids and sums over the batch. Ours are running means, updated by every call
    in training mode, and the loss is the batch's mean. Classes that have not been seen yet are left out.
    """

    centroids: Tensor
    seen: Tensor

    def __init__(self, classes: int, features: int, momentum: float = 0.1) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("centroids", torch.zeros(classes, features))
        self.register_buffer("seen", torch.zeros(classes, dtype=torch.bool))

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        features = features.flatten(1)
        if self.training:
            self.update(features, labels)
        known = self.seen[labels]
        if self.seen.sum() < 2 or not known.any():
            return 0 * features.sum()
        places, centroids = (self.seen.cumsum(0) - 1)[labels[known]], self.centroids[self.seen]
        return conformity(features[known], places, centroids, distances_to_others(places, centroids)).mean()

    @torch.no_grad()
    def update(self, features: Tensor, labels: Tensor) -> None:
        sizes = labels.bincount(minlength=len(self.seen))
        means = class_sums(features.flatten(1), labels, len(sizes)) / sizes.clamp(min=1)[:, None]
        self.centroids.lerp_(means, (torch.where(self.seen, self.momentum, 1) * (sizes > 0))[:, None])
        self.seen |= sizes > 0
