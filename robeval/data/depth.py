"""From the values that a file stores to pixels in [0, 1]: which value is black, and which white."""

from typing import NamedTuple

import numpy as np

from robeval.spec.errors import InputError
from robeval.spec.recipes import Reading

DEEPEST = 65535
_SMALL_PART = 0.25  # of 16 bits: all that 14 bits can fill


class Stored(NamedTuple):
    values: np.ndarray  # HWC
    black: float
    white: float
    step: float = 1  # between two values that the file can hold; 0 for floats
    is_window: bool = False  # whether values may lie beyond black and white
    is_inverted: bool = False
    zero: float = 0  # what a stored 0 has become


class Picture(NamedTuple):
    pixels: np.ndarray  # HWC: uint8, or float32 in [0, 1] where 8 bits would lose detail
    levels: int = 255  # the steps from black to white; 0 for floats
    guessed_range: tuple[float, float] | None = None  # of its stored values, if white is only assumed


def picture_of(stored: Stored, reading: Reading) -> Picture:
    values, black, white, step, is_window, is_inverted, _ = stored
    is_deep = values.dtype != np.uint8
    if reading.window:
        (black, white), is_window = reading.window, True
    elif reading.bits and (is_deep or reading.bits < 8):
        black, white, step, is_window = 0, 2**reading.bits - 1, step or 1, False
    if not is_deep and (black, white) == (0, 255):
        return Picture(255 - values if is_inverted else values)

    low, high = float(values.min()), float(values.max())
    if not is_window and not black - 1e-4 <= low <= high <= white + 1e-4:
        expected = f"the {reading.bits} bits of --bits" if reading.bits else f"{black:g} to {white:g}"
        raise InputError(
            f"its values run from {low:g} to {high:g}, beyond {expected}. Give --bits or --window LOW,HIGH."
        )
    pixels = ((values.astype(np.float32) - np.float32(black)) / np.float32(white - black)).clip(0, 1)
    pixels = 1 - pixels if is_inverted else pixels
    levels = int(np.clip(round((white - black) / step), 1, DEEPEST)) if step else 0
    if levels == 255:
        return Picture(np.rint(pixels * 255).astype(np.uint8))
    is_guess = levels == DEEPEST and not (is_window or reading.bits)
    return Picture(pixels, levels, _usual_range(stored) if is_guess else None)


def _usual_range(stored: Stored) -> tuple[float, float]:
    """Before any rescale, and without hot pixels or burnt-in marks."""
    some = stored.values.ravel()[:: 1 + stored.values.size // 10_000]
    low, high = (np.quantile(some, [0.01, 0.99], method="nearest") - stored.zero) / stored.step
    return float(low), float(high)


def common_levels(sample: list[Picture]) -> int:
    """The depth of a data set. Floats count as 8 bits, as they would be saved."""
    levels = {picture.levels or 255 for picture in sample}
    return levels.pop() if len(levels) == 1 else DEEPEST


def require_contrast(sample: list[Picture]) -> None:
    if uses_little_of_range(sample):
        raise _depth_question(*_guessed_range(sample))


def uses_little_of_range(sample: list[Picture]) -> bool:
    low, high = _guessed_range(sample)
    return low <= high and max(high, 0) - min(low, 0) < _SMALL_PART * DEEPEST


def _guessed_range(sample: list[Picture]) -> tuple[float, float]:
    ranges = [picture.guessed_range for picture in sample if picture.guessed_range] or [(0, -1)]
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _depth_question(low: float, high: float) -> InputError:
    bits = max(8, (int(high).bit_length() + 1) // 2 * 2)
    flag = f"--bits {bits}, or --window LOW,HIGH" if low >= 0 else "--window LOW,HIGH"
    return InputError(
        f"Images have 16 bits, but nearly all their values run from {low:g} to {high:g}, so they would be read "
        f"with almost no contrast. Say which values are black and white: {flag}. If the model really sees them so, "
        "pass --bits 16."
    )
