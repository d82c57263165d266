"""Chooses where a search reads a model's logits: as early as the rest of the model leaves the decision alone."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from robeval.models.scores import Decision
from robeval.models.tail.mixtures import even_mixtures, weighted_mixtures
from robeval.models.tail.readout import Readout, Tap
from robeval.models.tail.tail import Role, Tail
from robeval.models.tail.trials import Rows, made_up_logits, replayed, verified
from robeval.spec.images import stream


def readout_of_scores(name: str, decision: Decision) -> Readout:
    return Readout(taps=(Tap(name),), is_bounded=decision.output.is_bounded, offset=decision.log_odds)


def choose_readout(tail: Tail, decision: Decision) -> Readout | None:
    """None where the scores themselves serve best."""
    # Made-up values may overflow, or be such that an operator refuses them.
    with np.errstate(all="ignore"), suppress(Exception):
        for readout, rows in _candidates(tail):
            with suppress(Exception):
                if found := verified(readout, tail, decision, rows):
                    return found
    return None


def _candidates(tail: Tail) -> Iterator[tuple[Readout, Rows]]:
    """The best first, each with values to try it on."""
    flow, classes = tail.flow, int(tail.width(tail.output))
    widths = {classes} if classes > 2 else {1, 2}
    numbers = [name for name, values in tail.recorded.items() if values.dtype.kind in "fiu"]
    inner = [name for name in numbers if name != tail.output and tail.width(name) in widths]
    deciding = [name for name in inner if flow.depends_only_on(tail.output, [name]) and not _is_stepped(tail, name)]
    squashed = [name for name in deciding if flow.with_role(flow.leading_to(name), Role.SOFTMAX, Role.SIGMOID)]

    yield from (_direct(tail, name, is_bounded=False) for name in deciding if name not in squashed)
    with suppress(Exception):
        yield from weighted_mixtures(tail, widths)
    yield from (_direct(tail, name, is_bounded=tail.recorded[name].min() >= 0) for name in squashed)
    if _is_stepped(tail, tail.output):
        yield from even_mixtures(tail, widths)


def _direct(tail: Tail, name: str, is_bounded: bool) -> tuple[Readout, Rows]:
    values = made_up_logits(int(tail.width(name)))
    if is_bounded:
        values = np.exp(values) / (np.exp(values).sum(axis=1, keepdims=True) + (values.shape[1] == 1))
    elif tail.recorded[name].dtype == np.uint8:
        values += 128
    return Readout(taps=(Tap(name),), is_bounded=bool(is_bounded)), [values]


def _is_stepped(tail: Tail, name: str) -> bool:
    """Whether its largest value mostly stays where it is, or is no number, as the layers before it change a little."""
    layers = tuple(Tap(layer) for layer in tail.flow.leading_to(name) if tail.flow.is_layer(layer))
    if layers == (Tap(name),):
        return False
    random = stream("steps")
    values = [3 * random.standard_normal((8, int(tail.width(tap.name))), np.float32) for tap in layers]
    nudged = [part + 0.01 * random.standard_normal(part.shape, np.float32) for part in values]
    try:
        before, after = (replayed(tail, layers, rows, name).max(axis=1) for rows in (values, nudged))
    except Exception:
        return False
    return bool(np.mean((before == after) | ~np.isfinite(before)) >= 0.5)


def is_ranking(tail: Tail, has_companion: bool) -> bool:
    """Whether the output is the largest scores in order. A companion is another output that may say whose they are."""
    flow, scores = tail.flow, tail.recorded[tail.output].reshape(tail.batch, -1)
    sorts = [name for name in flow.with_role(tail.recorded, Role.SORT) if tail.width(name) == scores.shape[1]]
    is_from_sort = any(flow.depends_only_on(tail.output, [name]) for name in sorts)
    if scores.shape[1] == 1:  # a lone maximum may be a pooled score
        return is_from_sort and has_companion
    return is_from_sort or (has_companion and bool(flow.with_role(tail.recorded, Role.SORT, Role.RANK)))
