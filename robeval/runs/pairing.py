"""Whether two runs answer the same question, so that their images can be paired."""

from typing import Any

from robeval.runs.record import Record
from robeval.spec.plan import Plan


def differing_flags(scope: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [f"--{key}" for key in scope | other if scope.get(key) != other.get(key)]


def differences(data: str, plan: Plan, record: Record) -> list[str]:
    """What keeps a run from being paired with one of this data and plan."""
    other = record.plan
    own, others = ({threat for _, threat in side.attacks} for side in (plan, other))
    same = {
        "data": data == record.data.sha256,
        "threats": own == others,
        "methods": own != others or set(plan.attacks) == set(other.attacks),
        "effort": plan.effort == other.effort,
        "target": plan.target == other.target,
        "pairs": not (plan.sweeps and other.sweeps) or (plan.sweeps, plan.seed) == (other.sweeps, other.seed),
    }
    return [name for name, equal in same.items() if not equal]
