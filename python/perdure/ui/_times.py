"""Moments and durations in words."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone

_UNITS = ("day", 86400), ("hour", 3600), ("minute", 60)


def _span(seconds: float) -> str | None:
    for unit, size in _UNITS:
        if seconds >= size:
            count = round(seconds / size)
            return f"{count} {unit}{'s' * (count > 1)}"
    return None


def relative(moment: datetime) -> str:
    seconds = (moment - datetime.now(timezone.utc)).total_seconds()
    if span := _span(abs(seconds)):
        return f"in {span}" if seconds > 0 else f"{span} ago"
    return "in under a minute" if seconds > 1 else "just now"


def clock(moment: datetime) -> str:
    return f"{moment.day} {moment:%b %Y, %H:%M} UTC"


def duration(length: timedelta) -> str:
    seconds = length.total_seconds()
    if seconds < 1:
        return f"{round(seconds * 1000)} ms"
    return f"{seconds:.1f} s" if seconds < 120 else str(_span(seconds))
