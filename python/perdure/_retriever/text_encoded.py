"""Parses the values that a database sends as text. A value that Python's type cannot hold stays text."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID

_TIME = re.compile(r"(\d+):(\d\d):(\d\d)(?:\.(\d{1,6}))?(?:([+-])(\d\d)(?::(\d\d))?(?::(\d\d))?)?")
# An interval's years and months are converted to days as psycopg converts them.
_DAYS = {"year": 365, "mon": 30, "day": 1}


def _time_parts(text: str) -> tuple[int, int, int, int, timezone | None]:
    if not (match := _TIME.fullmatch(text)):
        raise ValueError(text)
    hours, minutes, seconds, fraction, sign, *offset = match.groups("")
    shift = sum(int(part or 0) * size for part, size in zip(offset, (3600, 60, 1), strict=True))
    zone = timezone(timedelta(seconds=-shift if sign == "-" else shift)) if sign else None
    return int(hours), int(minutes), int(seconds), int(fraction.ljust(6, "0")), zone


def _datetime(text: str) -> datetime:
    day, _, clock = text.partition(" ")
    return datetime.combine(date.fromisoformat(day), time(*_time_parts(clock)))


def _interval(text: str) -> timedelta:
    """Parses PostgreSQL's `1 year -2 days +03:04:05`, and MySQL's `-838:59:59`."""
    words = text.split()
    total = timedelta(
        sum(int(count) * _DAYS[unit.rstrip("s")] for count, unit in zip(words[::2], words[1::2], strict=False))
    )
    if len(words) % 2:
        hours, minutes, seconds, microseconds, _ = _time_parts(words[-1].lstrip("+-"))
        clock = timedelta(hours=hours, minutes=minutes, seconds=seconds, microseconds=microseconds)
        total += -clock if words[-1].startswith("-") else clock
    return total


_READERS: dict[str, Callable[[str], Any]] = {
    "decimal": Decimal,
    "date": date.fromisoformat,
    "time": lambda text: time(*_time_parts(text)),
    "datetime": _datetime,
    "interval": _interval,
    "uuid": UUID,
    "json": json.loads,
}


def read(kind: str, text: str) -> Any:
    try:
        return _READERS[kind](text)
    except (ValueError, KeyError, ArithmeticError, RecursionError):
        return text
