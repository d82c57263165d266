"""What an attacker may do: a small class for each kind of change. No other file branches on a kind's name."""

from robeval.spec.threats.kinds import L2, Linf, Norm, Pixels
from robeval.spec.threats.threat import KINDS, ROUNDING_SLACK, Threat

__all__ = ["KINDS", "L2", "ROUNDING_SLACK", "Linf", "Norm", "Pixels", "Threat"]
