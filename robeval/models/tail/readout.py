"""From tensors inside a model to the logits that a search works on; for NumPy and torch alike."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robeval.models.scores import as_logits

MASKED = -1e9  # the logit of a class that the model rules out; −∞ would turn margins into NaN
_SOFT_GAP = 3  # between a member's top two logits; at most this, a softmax still has a gradient worth following


class Tap(NamedTuple):
    name: str
    stacked: int = 1  # how many copies of the batch lie along its first axis, as in test-time augmentation

    def rows(self, values: Any, count: int) -> Any:
        """One for each of `count` images."""
        return values.reshape(self.stacked, count, -1).swapaxes(0, 1).reshape(count, -1)

    def tensor(self, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return rows.reshape(len(rows), self.stacked, -1).swapaxes(0, 1).reshape(shape)


@dataclass(frozen=True, kw_only=True)
class Readout:
    """One tensor holds the logits, or the probabilities."""

    taps: tuple[Tap, ...]
    is_bounded: bool = False
    offset: float = 0  # with two classes, how far the second logit must lead for the model to say so
    is_exact: bool = True  # or the model may decide otherwise, as where its scores round to a tie

    @property
    def names(self) -> list[str]:
        return [tap.name for tap in self.taps]

    def logits(self, tensors: list[Any], count: int, library: Any) -> Any:
        """(count, classes), with the decision boundary where the two largest are equal."""
        floats = [values.astype(np.float32, copy=False) if library is np else values.float() for values in tensors]
        return self.of_rows([tap.rows(values, count) for tap, values in zip(self.taps, floats, strict=True)], library)

    def of_rows(self, rows: list[Any], library: Any) -> Any:
        logits = self._combined(rows, library).clip(MASKED)
        return library.concatenate([logits[:, :1] + self.offset, logits[:, 1:]], 1) if self.offset else logits

    def _combined(self, rows: list[Any], library: Any) -> Any:
        return as_logits(rows[0], self.is_bounded, library)


@dataclass(frozen=True, kw_only=True)
class Overflow(Readout):
    """One more class, which wins where the largest logit passes a ceiling. The other rivals are left out."""

    ceiling: float

    def _combined(self, rows: list[Any], library: Any) -> Any:
        logits = super()._combined(rows, library)
        top = library.amax(logits, 1)[:, None]
        return library.concatenate([library.where(logits == top, logits, MASKED), 2 * top - self.ceiling], 1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Mixture(Readout):
    """Each score is a weighted sum of the members' probabilities. In logarithms, none of them rounds to 0."""

    sizes: tuple[int, ...]  # for each tap, the logits of one member; a sigmoid has 1
    terms: np.ndarray  # (classes, terms): places among all the members' probabilities
    log_weights: np.ndarray

    def _combined(self, rows: list[Any], library: Any) -> Any:
        members = [member_logits(row, size, library) for row, size in zip(rows, self.sizes, strict=True)]
        logits = self._mixed(members, library)
        if library is np or not logits.requires_grad:
            return logits
        # While confident members disagree, the scores stand still. The same mixture, less sure, still points the way.
        gaps = [-member.detach().topk(2).values.diff().flatten(1) for member in members]
        temperature = (library.concatenate(gaps, 1).amax(1) / _SOFT_GAP).clip(1)[:, None, None]
        soft = self._mixed([member / temperature for member in members], library)
        return logits + (soft - soft.detach())

    def _mixed(self, members: list[Any], library: Any) -> Any:
        logs = [(member - _log_sum_exp(member, library)[..., None]).reshape(len(member), -1) for member in members]
        joined = library.concatenate(logs, 1)
        terms, log_weights = (library.asarray(table, device=joined.device) for table in (self.terms, self.log_weights))
        return _log_sum_exp(joined[:, terms] + log_weights, library)


def member_logits(rows: Any, size: int, library: Any) -> Any:
    """(images, members, classes). A sigmoid is a softmax of 0 and its logit."""
    members = rows.clip(MASKED).reshape(len(rows), -1, size)
    return library.concatenate([library.zeros_like(members), members], 2) if size == 1 else members


def _log_sum_exp(values: Any, library: Any) -> Any:
    top = library.amax(values, -1)
    return top + library.log(library.exp(values - top[..., None]).sum(-1))
