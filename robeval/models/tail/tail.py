"""The steps between a model's last layers and its scores, which can be run again on other values."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np


class Role(Enum):
    LAYER = auto()  # a convolution or a matrix product; the image counts as one too
    SHAPE = auto()  # reads the shape of its input, and not the values
    SOFTMAX = auto()
    SIGMOID = auto()
    SORT = auto()  # gives the largest values, without saying whose they are
    RANK = auto()  # says whose they are
    TEST = auto()  # a comparison
    OTHER = auto()


class Step(NamedTuple):
    role: Role
    inputs: tuple[str, ...] = ()


class Dataflow:
    """Which tensor comes from which. `steps` names each by its result, and lists it after its inputs."""

    def __init__(self, steps: dict[str, Step], image: str) -> None:
        self.steps, self.varying = steps, {image}
        self._decided: set[str] = set()  # what comes from the image only through probabilities or ranks
        for name, step in steps.items():
            if step.role is not Role.SHAPE and (sources := self.sources(name)):
                self.varying.add(name)
                if step.role in (Role.SOFTMAX, Role.RANK) or self._decided.issuperset(sources):
                    self._decided.add(name)

    def sources(self, name: str) -> list[str]:
        """Its inputs that depend on the image."""
        return [source for source in self.steps[name].inputs if source in self.varying]

    def is_layer(self, name: str) -> bool:
        """A product that reads nothing but probabilities only regroups them."""
        return self.steps[name].role is Role.LAYER and name not in self._decided

    def leading_to(self, output: str, stops: Collection[str] = ()) -> list[str]:
        """The tensors from the last layers, or from `stops`, to `output`. They are in order, with both ends."""
        reached = {output}
        for name in reversed(self.steps):
            if name in reached and name not in stops and not self.is_layer(name):
                reached.update(self.sources(name))
        return [name for name in self.steps if name in reached]

    def ancestors(self, outputs: Iterable[str]) -> list[str]:
        """All that depend on the image and lead to these, in order."""
        reached = set(outputs)
        for name in reversed(self.steps):
            if name in reached:
                reached.update(self.sources(name))
        return [name for name in self.steps if name in reached]

    def depends_only_on(self, output: str, names: Collection[str]) -> bool:
        return all(name in names for name in self.leading_to(output, names) if self.is_layer(name))

    def with_role(self, names: Iterable[str], *roles: Role) -> list[str]:
        return [name for name in names if self.steps[name].role in roles]


class Tail(ABC):
    flow: Dataflow
    output: str
    batch: int
    recorded: dict[str, np.ndarray]  # each tensor of the tail, in order, from one run on `batch` trial images

    @abstractmethod
    def replay(self, given: dict[str, np.ndarray], wanted: str) -> np.ndarray:
        """What the model itself would make of these tensors, which have their recorded shapes."""

    def representable(self, name: str, values: np.ndarray) -> np.ndarray:
        """The nearest values that the tensor can hold."""
        dtype = self.recorded[name].dtype
        if dtype.kind in "iu":
            values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return values.astype(dtype)

    def width(self, name: str) -> float:
        """Its values for each image."""
        return self.recorded[name].size / self.batch
