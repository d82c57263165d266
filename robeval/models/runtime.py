"""What the classifier needs from a model file's own runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from robeval.models.inputs import Hints, InputForm
from robeval.spec.recipes import Recipe

if TYPE_CHECKING:
    import torch

Network = Callable[["torch.Tensor"], "torch.Tensor"]


class NoTwinError(Exception):
    """Why a model gives no gradients."""


class Runtime(ABC):
    """Takes the model's own input with a leading batch axis of any length, and gives scores as (N, outputs)."""

    name: str
    format: str
    sha256: str
    runs_on: str
    versions: dict[str, str]
    class_names: list[str] | None = None
    recipe: Recipe | None = None  # from the file's metadata
    bgr: bool = False  # likewise; a file may state it without the rest
    has_head: bool = False  # whether `quick` and the networks can give the logits beneath a softmax or sigmoid
    quick_is_batched: bool = False

    @property
    def is_quantised(self) -> bool:
        return False

    @abstractmethod
    def input_form(self, hints: Hints) -> InputForm:
        """Works out the input, and with it the scores and how to batch."""

    @abstractmethod
    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """From the unmodified file."""

    @abstractmethod
    def quick(self, inputs: np.ndarray, beneath: bool) -> np.ndarray:
        """The scores, or the logits beneath them, by the fastest way that is shown equal to the file."""

    @abstractmethod
    def networks(self, device: Any) -> Iterator[Network]:
        """Differentiable candidates for `quick(beneath=True)`, fastest first."""

    def exact(self, inputs: np.ndarray) -> np.ndarray:
        """`quick(beneath=True)` as the file defines it, even where this processor's kernels stray from that."""
        return self.quick(inputs, beneath=True)

    def confirm_quick(self, inputs: np.ndarray) -> None:  # noqa: B027
        """Gives up any shortcut that differs from the file on these inputs."""
