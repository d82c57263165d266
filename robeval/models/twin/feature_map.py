"""The map of features partway through a network, on which far-apart pixels still have separate effects."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from robeval.models.twin.graph import Graph
from robeval.models.twin.networks import GraphNetwork
from robeval.models.twin.twin import Twin
from robeval.spec.images import Shape

# On ResNet-18, features 8 pixels apart rank pixels best: earlier ones say too little, and later ones mix them.
_MOST_STRIDE = 8


class Layout(NamedTuple):
    height: int
    width: int
    has_channels_first: bool

    def as_places(self, features: Tensor) -> Tensor:
        """(images, places, channels)."""
        return (features.movedim(1, -1) if self.has_channels_first else features).flatten(1, 2)


class FeatureMap:
    def __init__(self, twin: Twin, network: GraphNetwork, name: str, layout: Layout) -> None:
        self.twin, self.network, self.layout = twin, network, layout
        self._early, self._whole = network.graph.giving([name]), network.graph.giving([*network.graph.outputs, name])

    def features(self, pixels: Tensor) -> Tensor:
        """Without running the layers that follow."""
        with torch.no_grad():
            return self.layout.as_places(self._early({self.network.input_name: self.twin.inputs(pixels)})[0])

    def logits_and_features(self, pixels: Tensor) -> list[Tensor]:
        return self.network.read(self._whole, self.twin.inputs(pixels))


def feature_map_of(twin: Twin, pixels: Tensor) -> FeatureMap | None:
    """The deepest that is fine enough. A transformer has none, since attention mixes all of its places."""
    if not isinstance(network := twin.network, GraphNetwork):
        return None
    graph, found = network.graph, None
    if any(step.operator in ("Attention", "Softmax") for step in graph.steps[: len(graph.steps) // 2]):
        return None
    for name, features in _bottlenecks(graph, {network.input_name: twin.inputs(pixels[:1])}):
        if layout := _layout(features, twin.classifier.shape):
            found = name, layout
    return FeatureMap(twin, network, *found) if found else None


def _bottlenecks(graph: Graph, feeds: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """The tensors of the first half through which the whole image passes. A ReLU overwrites the one before it."""
    values = graph.constants | {name: value.detach().requires_grad_() for name, value in feeds.items()}
    for done, step in enumerate(graph.steps[: len(graph.steps) // 2], 1):
        with torch.enable_grad():
            step.run(values)
        needed = {*graph.outputs, *(name for later in graph.steps[done:] for name in later.inputs)}
        carriers = [name for name in needed & values.keys() if values[name].requires_grad]
        if carriers == step.outputs[:1] and graph.steps[done].operator != "Relu":
            yield carriers[0], values[carriers[0]]


def _layout(features: Tensor, image: Shape) -> Layout | None:
    if features.ndim != 4:
        return None
    for layout in (
        Layout(features.shape[2], features.shape[3], True),
        Layout(features.shape[1], features.shape[2], False),
    ):
        stride = round(image.height / layout.height)
        if 2 <= stride <= _MOST_STRIDE and stride == round(image.width / layout.width):
            return layout
    return None
