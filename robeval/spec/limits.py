"""Stated limits, set above what users really bring. Input past them is refused before any work."""

from robeval.spec.errors import InputError

MODEL_BYTES = 2 * 10**9  # protobuf's own ceiling
MODEL_SIDE = 2048
PHOTO_PIXELS = 150_000_000
CLASSES = 50_000
ARRAY_BYTES = 32 * 10**9
TABLE_BYTES = 500_000_000
METADATA_BYTES = 20_000_000  # of a list of classes, or a file that describes a model
BUDGETS_PER_KIND = 32
PIXEL_BUDGET = 1000
PAIRS = 1_000_000
STEPS = 10_000
FEATURE_VALUES = 500_000_000


def require_within(value: int, limit: int, what: str) -> None:
    if value > limit:
        raise InputError(f"{what} is {value:,}, past robeval's limit of {limit:,}.")
