"""pytz's zones, which pandas 2 puts on its timestamps."""

from __future__ import annotations

from typing import Any

import pytz  # type: ignore[import-untyped, unused-ignore]

from . import Kind


def _flatten_named(zone: Any) -> list[Any]:
    # A zone has one instance for each offset that it has ever had.
    return [zone.zone, *((zone._utcoffset, zone._dst, zone._tzname) if hasattr(zone, "_tzinfos") else ())]


def _restore_named(data: list[Any]) -> Any:
    name, *offset = data
    zone: Any = pytz.timezone(name)
    return zone._tzinfos[tuple(offset)] if offset else zone


KINDS = [
    Kind("pytz.zone", (type(pytz.utc),), _flatten_named, _restore_named),
    Kind("pytz.offset", (type(pytz.FixedOffset(1)),), lambda zone: zone._minutes, pytz.FixedOffset),
]
