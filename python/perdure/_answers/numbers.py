"""Reads a number with the separators of any country."""

from __future__ import annotations

import re

_SEPARATORS = [(group, point) for point in ".," for group in ",. '" if group != point]
_VARIANTS = str.maketrans("\u2212\u2019\u00a0\u2009\u202f", "-'   ")


def number_readings(text: str) -> list[str]:
    """The numbers that the text may mean, in plain digits. `1,50` has one reading, and `1,200` has two."""
    text = text.translate(_VARIANTS).strip()
    readings = []
    for group, point in _SEPARATORS:
        mark = re.escape(group)
        # The last form is India's, as in 1,20,000.
        whole = rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+|[1-9][0-9]?(?:{mark}[0-9]{{2}})+{mark}[0-9]{{3}}"
        found = re.fullmatch(rf"([+-]?) ?({whole})(?:{re.escape(point)}([0-9]+))?", text)
        if found and (found[2] or found[3]):
            digits = found[2].replace(group, "").lstrip("0") or "0"
            readings.append(found[1].strip("+") + digits + (f".{found[3]}" if found[3] else ""))
    return sorted(set(readings), key=lambda reading: "." in reading)


def unmistakable(reading: str) -> str:
    """Writes a reading so that it has no other: 1.200 as 1.2, and 1.234 as 1.2340."""
    if len(number_readings(reading)) == 1:
        return reading
    return reading.rstrip("0").rstrip(".") if reading.endswith("0") else reading + "0"
