"""Lengths of time, as people type and read them."""

import re
from datetime import timedelta
from typing import Any

_UNITS = {"h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1}
_DURATION = re.compile("".join(rf"(?:(\d+\.?\d*|\.\d+)\s*(?:{names})\s*)?" for names in _UNITS))


def in_seconds(value: Any) -> float:
    """From 90s, 10m or 1h30m. A bare number is seconds."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    text = str(value).strip().lower()
    found = _DURATION.fullmatch(text) or _DURATION.fullmatch(f"{text}s")
    has_bare_part = found and found.string != text and any(found.groups()[:-1])  # 1h30 may mean minutes
    if not found or not text or has_bare_part:
        raise ValueError("write it like 90s, 10m or 1h30m")
    return sum(float(number or 0) * seconds for number, seconds in zip(found.groups(), _UNITS.values(), strict=True))


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
