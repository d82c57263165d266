"""A trust check: a reason to doubt a result."""

from typing import NamedTuple


class Check(NamedTuple):
    name: str
    cause: str
    remedy: str
    severity: str = "warning"

    @property
    def is_serious(self) -> bool:
        return self.severity == "serious"


def status_given(checks: list[Check]) -> str:
    return "untrustworthy" if any(check.is_serious for check in checks) else "complete"
