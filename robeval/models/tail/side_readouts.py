"""Further readouts to search on, for ways to fool a model that its main logits give no sign of."""

from contextlib import suppress

import numpy as np

from robeval.models.scores import UNDECIDED, Decision
from robeval.models.tail.readout import Overflow, Readout, Tap
from robeval.models.tail.tail import Tail
from robeval.models.tail.trials import replayed
from robeval.spec.images import stream

_TRIALS, _SPREAD, _NUDGE = 32, 3, 0.01  # a member's made-up logits are about as far apart as a trained model's
_LEVELS = np.geomspace(1, 300, 600, dtype=np.float32)  # of the largest logit; exp overflows from 11 in float16


def side_readouts(tail: Tail, main: Readout | None, decision: Decision) -> list[Readout]:
    found: list[Readout] = []
    with np.errstate(all="ignore"):
        with suppress(Exception):  # an operator may refuse made-up values
            found += _abrupt_members(tail, decision)
        with suppress(Exception):
            found += _overflow(tail, main, decision)
    return found


def _abrupt_members(tail: Tail, decision: Decision) -> list[Readout]:
    """A member behind a one-hot or a sharp softmax can decide, while all of the gradient comes from the others."""
    classes = tail.width(tail.output)
    layers = tuple(Tap(name) for name in tail.recorded if tail.flow.is_layer(name))
    if len(layers) < 2:
        return []
    random = stream("members")
    rows = [_SPREAD * random.standard_normal((_TRIALS, int(tail.width(tap.name))), np.float32) for tap in layers]
    scores, members = replayed(tail, layers, rows, tail.output), []
    for place, tap in enumerate(layers):
        if max(tail.width(tap.name), 2) != max(classes, 2):
            continue
        change = random.standard_normal(rows[place].shape, np.float32)
        nudged, moved = (
            replayed(tail, layers, [*rows[:place], rows[place] + size * change, *rows[place + 1 :]], tail.output)
            for size in (_NUDGE, _SPREAD)
        )
        local_slope = np.median(np.abs(nudged - scores).max(axis=1)) / _NUDGE
        wide_slope = np.abs(moved - scores).max(axis=1).mean() / _SPREAD
        if local_slope < wide_slope / 20 and (decision.of(moved) != decision.of(scores)).any():
            members.append(Readout(taps=(tap,), is_exact=False))
    return members


def _overflow(tail: Tail, main: Readout | None, decision: Decision) -> list[Readout]:
    """A softmax that is written out gives NaN once a logit is large, so being too sure is a way to fail."""
    if type(main) is not Readout or main.is_bounded:
        return []
    width = int(tail.width(main.names[0]))

    def fails(levels: np.ndarray) -> np.ndarray:
        rows = levels[:, None] * np.eye(1, width, dtype=np.float32)
        return decision.of(replayed(tail, main.taps, [rows], tail.output)) == UNDECIDED

    if not fails(_LEVELS[-1:]).all():
        return []
    ceiling = _LEVELS[~fails(_LEVELS)].max()
    return [Overflow(taps=main.taps, ceiling=float(ceiling), is_exact=False)]
