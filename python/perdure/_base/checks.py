"""Checks and conversions of the arguments that many calls share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sized
from datetime import datetime, timedelta, timezone
from typing import Any, TypeAlias

from .errors import InvalidArgument

Duration: TypeAlias = float | timedelta
Names: TypeAlias = str | Iterable[str] | None

_LONGEST_SECONDS = 100 * 365 * 86400


def millis(what: str, duration: Duration, *, positive: bool = False) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
    if not is_number or not 0 <= seconds <= _LONGEST_SECONDS or (positive and seconds == 0):
        lowest = "more than 0" if positive else "from 0"
        raise InvalidArgument(f"{what} must be seconds or a timedelta, {lowest} up to 100 years, not {duration!r}")
    return math.ceil(seconds * 1000)


def optional_millis(what: str, duration: Duration | None) -> int | None:
    return None if duration is None else millis(what, duration)


def moment(millis: int) -> datetime:
    return datetime.fromtimestamp(0, timezone.utc) + timedelta(milliseconds=millis)


def epoch_millis(what: str, time: object) -> int:
    """The inverse of `moment`. It rounds up, so that nothing happens before its time."""
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidArgument(
            f"{what} must be a datetime with a time zone, such as datetime.now(timezone.utc), not {time!r:.100}"
        )
    return -((moment(0) - time) // timedelta(milliseconds=1))


def count(what: str, value: int, lowest: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not lowest <= value < 2**31:
        raise InvalidArgument(f"{what} must be a whole number from {lowest} to 2**31 - 1, not {value!r}")
    return value


def flag(what: str, value: Any) -> bool:
    """Refuses an id, a list or a function. It would count as True, but the caller means something narrower."""
    is_word = isinstance(value, str) and value.lower() in ("1", "true", "yes", "on")
    if callable(value) or (isinstance(value, Sized) and len(value) and not is_word):
        raise InvalidArgument(f"{what} must be True or False, not {value!r:.80}")
    return bool(value)


def text(what: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise InvalidArgument(f"{what} must be a non-empty str, not {value!r}")
    try:
        return value.encode().decode()  # A str subclass, such as an enum member, becomes its text.
    except UnicodeEncodeError:
        raise InvalidArgument(f"{what} must be valid Unicode, without lone surrogates, not {value!r}") from None


def optional_text(what: str, value: Any) -> str | None:
    return None if value is None else text(what, value)


def texts(what: str, values: Names) -> list[str]:
    """Turns one name, several names or None into a list."""
    several = (
        [] if values is None else values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
    return [text(what, value) for value in several]


def one_of(what: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise InvalidArgument(f"{what} must be {' or '.join(map(repr, choices))}, not {value!r}")
    return value


def labels(given: Mapping[str, str] | None) -> list[tuple[str, str]]:
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"labels must be a dict of strings, not {given!r}")
    return [(text("a label's name", name), text(f"the label {name!r}", value)) for name, value in (given or {}).items()]
