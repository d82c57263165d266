"""What the user says about the data, beside where it is."""

from typing import Any, NamedTuple

from robeval.spec.recipes import Reading


class Request(NamedTuple):
    labels: Any = None  # a path, or an array
    split: str | None = None
    training: bool = False  # whether the split should be the training one
    label_column: str | None = None
    skip_missing: bool = False
    reading: Reading = Reading()
