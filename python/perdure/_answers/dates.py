"""Reads dates and times as people write them. Each function returns the text's possible readings, in ISO 8601."""

from __future__ import annotations

import contextlib
import re
from datetime import date, time

_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_TIME = re.compile(
    r"(?P<hour>[0-9]{1,2})(?:[:.h](?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2})(?P<fraction>\.[0-9]+)?)?)?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
    # A minus directly after a time more often begins the end of a range.
    r" ?(?:(?P<utc>z|utc|gmt)|(?:utc|gmt)?(?P<sign>\+|(?<![0-9m.])-)(?P<hours>[0-9]{1,2})(?::?(?P<minutes>[0-9]{2}))?)?"
)


def date_readings(text: str) -> list[str]:
    """The year needs its four digits. `01/02/2030` has two readings, and `31/01/2030` has one."""
    text = re.sub(r"(?<=[0-9])(st|nd|rd|th)\b|\bof\b", "", text.strip().lower())
    compact = re.fullmatch(r"([0-9]{4})([0-9]{2})([0-9]{2})", text)
    parts = list(compact.groups()) if compact else re.split(r"[\s,./-]+", text.strip("."))
    if len(parts) != 3:
        return []
    is_year_first = len(parts[0]) == 4 and parts[0].isdecimal()
    year, one, other = parts if is_year_first else (parts[2], *parts[:2])
    readings = set()
    for month, day in [(one, other)] if is_year_first else [(one, other), (other, one)]:
        named = [number for number, name in enumerate(_MONTHS, 1) if len(month) >= 3 and name.startswith(month)]
        with contextlib.suppress(ValueError, OverflowError):
            if len(year) == 4:
                readings.add(date(int(year), named[0] if named else int(month), int(day)).isoformat())
    return sorted(readings)


def time_readings(text: str) -> list[str]:
    found = _TIME.fullmatch(" ".join(text.lower().split()))
    if not found or not (found["minute"] or found["half"]):
        return []
    hour = int(found["hour"])
    if found["half"]:
        if not 1 <= hour <= 12:
            return []
        hour = hour % 12 + 12 * (found["half"] == "p")
    offset = f"{found['sign']}{found['hours']:0>2}:{found['minutes'] or '00'}" if found["sign"] else ""
    try:
        clock = time(hour, int(found["minute"] or 0), int(found["second"] or 0)).isoformat()
    except ValueError:
        return []
    return [clock + (found["fraction"] or "") + ("+00:00" if found["utc"] else offset)]


def datetime_readings(text: str) -> list[str]:
    text = " ".join(text.lower().split())
    # No date with a time is longer, and each gap in the text is tried.
    gaps = re.finditer(r",? (?:at )?|(?<=[0-9])t(?=[0-9])", text) if len(text) < 100 else ()
    halves = [(text[: gap.start()], text[gap.end() :]) for gap in gaps]
    return sorted({f"{day}T{at}" for one, other in halves for day in date_readings(one) for at in time_readings(other)})


def with_month_name(reading: str) -> str:
    """Writes a reading's date with the name of its month."""
    day = date.fromisoformat(reading[:10])
    return f"{day.day} {_MONTHS[day.month - 1].title()} {day.year} {reading[11:]}".strip()
