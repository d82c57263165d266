"""Tests a readout, by running the model's own tail on made-up logits. No operator has to be understood for that."""

from dataclasses import replace

import numpy as np

from robeval.models.scores import UNDECIDED, Decision
from robeval.models.tail.readout import Readout, Tap
from robeval.models.tail.tail import Tail
from robeval.spec.images import stream

Rows = list[np.ndarray]  # for each tap, (trials, values)

_SPREADS = np.repeat([0.01, 0.1, 1, 4, 16], 12)[:, None]  # of each trial's logits: from all but tied, to far apart
_ROUNDING = 1e-5  # relative; scores that differ by less are tied
_BISECTED_PAIRS, _BISECTIONS = 4, 26


def replayed(tail: Tail, taps: tuple[Tap, ...], rows: Rows, wanted: str) -> np.ndarray:
    """(trials, values) of the `wanted` tensor."""
    count, results = len(rows[0]), []
    for start in range(0, count, tail.batch):
        batch = np.arange(start, start + tail.batch) % count
        given = {
            tap.name: tap.tensor(values[batch], tail.recorded[tap.name].shape)
            for tap, values in zip(taps, rows, strict=True)
        }
        results.append(tail.replay(given, wanted).reshape(tail.batch, -1))
    return np.concatenate(results)[:count].astype(np.float32)


def made_up_logits(width: int, key: object = "") -> np.ndarray:
    """The largest of each row is positive, as a trained model's is. A lone logit takes either sign."""
    random = stream("logits", key)
    noise = _SPREADS * random.standard_normal((len(_SPREADS), width))
    if width == 1:
        return noise
    return noise - noise.max(axis=1, keepdims=True) + 2 ** random.uniform(-1, 4.5, _SPREADS.shape)


def verified(readout: Readout, tail: Tail, decision: Decision, rows: Rows) -> Readout | None:
    """The readout, with its offset, if the model decides as it does on these values of its taps."""
    rows = _representable(tail, readout, rows)
    scores = replayed(tail, readout.taps, rows, tail.output)
    decisions = decision.of(scores)
    if scores.shape[1] <= 2 and (offset := _offset(readout, tail, decision, rows, decisions)) is not None:
        readout = replace(readout, offset=offset)
    elif decision.threshold is not None or scores.shape[1] == 1:
        return None

    logits = readout.of_rows(rows, np)
    agrees = logits.argmax(axis=1) == decisions
    # A tail that rounds or saturates makes ties, and one that overflows decides nothing. Neither reorders the classes.
    is_excused = decisions == UNDECIDED
    if scores.shape[1] > 1 and decision.threshold is None:
        ordered = np.take_along_axis(scores, logits.argsort(axis=1), axis=1)
        rises = _at_least(ordered[:, 1:], ordered[:, :-1]).all(axis=1)
        # One class that is set back shows only among the losers.
        if not readout.offset and not (rises | is_excused)[_SPREADS[:, 0] == _SPREADS.min()].all():
            return None
        is_excused |= _at_least(ordered[:, -1], scores.max(axis=1))
    if not (agrees | is_excused).all() or len(set(decisions[agrees])) < 2:
        return None
    return replace(readout, is_exact=readout.is_exact and bool(agrees.all()))


def _at_least(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first >= second) | np.isclose(first, second, _ROUNDING, 0)


def _representable(tail: Tail, readout: Readout, rows: Rows) -> Rows:
    return [tail.representable(name, part).astype(np.float32) for name, part in zip(readout.names, rows, strict=True)]


def _offset(readout: Readout, tail: Tail, decision: Decision, rows: Rows, decisions: np.ndarray) -> float | None:
    """The lead of the second logit at which a two-class model changes its answer, if that is always the same."""
    sides = [np.flatnonzero(decisions == side) for side in (0, 1)]
    if not all(map(len, sides)):
        return None
    spaced = [side[np.linspace(0, len(side) - 1, _BISECTED_PAIRS).astype(int)] for side in sides]
    below, above = ([values[side] for values in rows] for side in spaced)
    for _ in range(_BISECTIONS):
        middle = _representable(tail, readout, [(low + high) / 2 for low, high in zip(below, above, strict=True)])
        is_above = decision.of(replayed(tail, readout.taps, middle, tail.output)) == 1
        for low, mid, high in zip(below, middle, above, strict=True):
            low[~is_above], high[is_above] = mid[~is_above], mid[is_above]
    leads_below, leads_above = (np.diff(readout.of_rows(side, np)) for side in (below, above))
    if not leads_below.max() < leads_above.min() + 5e-3:  # float16 scores blur the boundary by about this much
        return None
    return round(float(leads_below.max() + leads_above.min()) / 2, 5)
