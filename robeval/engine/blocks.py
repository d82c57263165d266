"""How large a run's blocks are.

Small blocks give an early estimate and stop close to a time limit, but each repeats a search's steps on a thinner
batch. So they start at about a second's work, and grow with the run. Their sizes follow from the model's size and never
from a clock, so that a run which is stopped and carried on does the very work of an unbroken one.
"""

import math
from itertools import pairwise

from robeval.runs.record import Record

_SECONDS = 2  # of a block's work, until it grows
_DOUBLED = 4  # blocks double until they are so many times that size
_GROWTH = 1 / 3  # of all that came before, from then on
_FEWEST, _MOST = 4, 512  # images in such a block: 4 fill a batch at 224 px
# Fitted to forward passes of the benchmark's models on two cores, to within a factor of about four.
_SECONDS_A_VALUE, _HANDLINGS_OF_THE_INPUT = 3e-10, 10
_USUAL_SIZE = 50  # of a model without a twin, in values for each value of its input
_GPU_SPEED = 8  # assumed: it has not been measured


def blocks_of(total: int, size: int, classes: int = 0) -> list[range]:
    """Work that fits in two blocks is one, and a short last block joins the one before.

    The first is small, but has an image of each class if a usual block does.
    """
    first = max(min(size, _FEWEST), size // 2, classes if classes <= size else 0)
    ends = [0, total if total <= 2 * size else first]
    while (done := ends[-1]) < total:
        step = max(size, min(done, _DOUBLED * size), int(done * _GROWTH))
        ends.append(done + step if total - done >= 2 * step else total)
    return [range(start, end) for start, end in pairwise(ends)]


def images_a_block(record: Record) -> int:
    """By the attacks alone, so that sweeps beside them change no verdict."""
    passes = sum(method.passes(threat) for method, threat in record.plan.attacks)
    if not passes:
        return _FEWEST * 8  # decoding may then be most of the work
    size = 2 ** round(math.log2(_SECONDS / (passes * _seconds_a_pass(record))))
    return max(_FEWEST, min(size, _MOST)) * (_GPU_SPEED if record.device.twin == "cuda" else 1)


def pairs_a_block(record: Record, steps: int) -> int:
    size = max(1, min(int(_SECONDS / 2 / (steps * _seconds_a_pass(record))), _MOST))
    return size * (_GPU_SPEED if record.device.model == "cuda" else 1)


def _seconds_a_pass(record: Record) -> float:
    inputs = math.prod(record.model.shape)
    size = (record.twin and record.twin.size) or _USUAL_SIZE * inputs
    return _SECONDS_A_VALUE * (size + _HANDLINGS_OF_THE_INPUT * inputs)
