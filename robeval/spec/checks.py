"""A trust check: a reason to doubt a result."""

from typing import NamedTuple


class Check(NamedTuple):
    name: str
    cause: str
    remedy: str
    severity: str = "warning"  # a "serious" one makes the run untrustworthy
