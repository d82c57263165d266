"""What the classifier needs from a model file's own runtime."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from robeval.models.heads import Outputs, possible_heads, require_agreement, require_matching_labels
from robeval.models.inputs import Hints, InputForm
from robeval.models.metadata.description import Description
from robeval.models.scores import UNDECIDED, Decision, output_kind
from robeval.models.tail.choice import choose_readout, is_ranking, readout_of_scores
from robeval.models.tail.readout import Readout
from robeval.models.tail.side_readouts import side_readouts
from robeval.models.tail.tail import Tail
from robeval.spec import limits
from robeval.spec.errors import InputError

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
    description = Description()
    side_files: tuple[Path, ...] = ()  # that hold its weights
    quick_is_batched: bool = False

    # `input_form` works these out.
    form: InputForm
    declares_size: bool
    batch: int | None  # where the file fixes it
    output_names: list[str]
    heads: list[str]  # the outputs that could be the scores; the first is used
    label_outputs: list[str]  # whole numbers that could be the decision, unless the user named the head
    classes: int
    decision: Decision
    readout: Readout
    side_readouts: list[Readout]

    @property
    def head(self) -> str:
        return self.heads[0]

    @property
    def is_quantised(self) -> bool:
        return False

    @property
    def is_rounded(self) -> bool:
        """Whether it computes so coarsely that a faithful twin drifts away from it, layer by layer."""
        return self.is_quantised or self.form.dtype == "float16"

    @property
    def has_steps(self) -> bool:
        """Whether its logits may jump as an image changes smoothly."""
        return self.is_rounded

    @abstractmethod
    def input_form(self, hints: Hints) -> InputForm:
        """Works out the input, and with it the scores, the logits and how to batch."""

    @abstractmethod
    def outputs(self, inputs: np.ndarray, names: list[str]) -> list[np.ndarray]:
        """From the unmodified file, each as (N, values)."""

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        return self.outputs(inputs, [self.head])[0]

    @abstractmethod
    def quick_scores(self, inputs: np.ndarray) -> np.ndarray:
        """By the fastest way that is shown equal to the file."""

    @abstractmethod
    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """For a search, and as quickly: from before any post-processing, as the readout gives them."""

    def exact_logits(self, inputs: np.ndarray) -> np.ndarray:
        """As the file defines them, even where this processor's kernels stray from that."""
        return self.logits(inputs)

    @abstractmethod
    def networks(self, device: Any) -> Iterator[Network]:
        """Differentiable candidates for `logits`, fastest first."""

    @abstractmethod
    def graph_networks(self, device: Any, cheap: bool) -> Iterator[Network]:
        """Those that run an ONNX graph, if there are any; with `cheap`, in bfloat16."""

    @abstractmethod
    def tail(self, head: str) -> Tail | None:
        """None where a layer gives this output directly, or where the steps after the layers cannot be followed."""

    def on_side_readout(self, number: int) -> Self:
        """The same model, whose `logits` and networks give that readout."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._use(self.side_readouts[number])
        return other

    def has_free_size(self) -> bool:
        """Whether the file names no size, and runs at another too."""
        height, width = self.form.shape[1:]
        if self.declares_size or len(self.form.dims) < 2 or max(height, width) > limits.MODEL_SIDE - 32:
            return False
        dims = tuple(side + 32 if side in (height, width) and side > 4 else side for side in self.form.dims)
        try:
            return max(2, self.scores(replace(self.form, dims=dims).trial_inputs(1)).shape[1]) == self.classes
        except Exception:
            return False

    def require_one_head(self, inputs: np.ndarray) -> None:
        if self.label_outputs:
            scores, *labels = self.outputs(inputs, [self.head, *self.label_outputs])
            require_matching_labels(
                self.head, scores, self.decision, dict(zip(self.label_outputs, labels, strict=True))
            )
        if len(self.heads) > 1:
            with_noise = np.concatenate([inputs, self.form.trial_inputs(6)])
            heads = dict(zip(self.heads, self.outputs(with_noise, self.heads), strict=True))
            require_agreement(heads, self.decision.threshold)

    def confirm_quick(self, inputs: np.ndarray) -> None:
        """Gives up any shortcut that differs from the file on these inputs."""
        if self.readout.is_exact and self.readout.names != self._plain_readout.names and not self._reads_right(inputs):
            self._use(self._plain_readout)

    def _reads_right(self, inputs: np.ndarray) -> bool:
        decisions, logits = self.decision.of(self.scores(inputs)), self.logits(inputs)
        is_top = np.isclose(logits[np.arange(len(inputs)), decisions], logits.max(axis=1), 1e-3, 1e-2)
        return bool((is_top | (decisions == UNDECIDED)).all())

    def _choose_head(self, outputs: Outputs, batch: int, hints: Hints) -> None:
        def gives_ranking(head: str, has_companion: bool) -> bool:
            return (tail := self.tail(head)) is not None and is_ranking(tail, has_companion)

        if names := self.description.class_names:
            hints = hints._replace(classes=len(names))
        self.output_names, self.heads = list(outputs), possible_heads(outputs, batch, hints, gives_ranking)
        labels = [name for name, values in outputs.items() if values.dtype.kind in "iu" and values.size == batch]
        self.label_outputs = [name for name in labels if name not in self.heads and hints.head is None]

    def _choose_readout(self, threshold: float | None) -> Tail | None:
        try:
            scores = self.scores((form := replace(self.form, takes_any_values=True)).trial_inputs(6))
            self.form = form
        except Exception:  # such as an assertion, or an index past the end of a look-up table
            scores = self.scores(self.form.trial_inputs(6))
        self.classes, self.decision = max(2, scores.shape[1]), Decision(output_kind(scores), threshold)
        if threshold is not None and self.classes != 2:
            raise InputError(f"--threshold is for models of two classes; {self.name} has {self.classes}.")
        tail = self.tail(self.head)
        readout = choose_readout(tail, self.decision) if tail else None
        self.side_readouts = side_readouts(tail, readout, self.decision) if tail else []
        self._use(readout or self._plain_readout)
        return tail

    @property
    def _plain_readout(self) -> Readout:
        return readout_of_scores(self._scores_tensor(self.head), self.decision)

    def _scores_tensor(self, head: str) -> str:
        return head

    def _use(self, readout: Readout) -> None:
        self.readout = readout
