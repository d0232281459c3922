"""dateutil's time zones, and the relative dates in their rules. Each has the same offsets on every machine."""

from __future__ import annotations

import functools
import importlib
import io
import os
import re
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from dateutil import relativedelta, rrule, tz  # type: ignore[import-untyped, unused-ignore]

from ..limits import Refusal
from . import Kind

# A zone's key must match this, so that it cannot lead out of the folder of zones as a path could.
_KEY = re.compile(r"[\w+-]+(/[\w+-]+)*")
# dateutil 3 warns when this module is imported.
_BUNDLE = "dateutil.zoneinfo"


def _with_attributes(cls: Any, attributes: dict[str, Any]) -> Any:
    instance = cls.__new__(cls)
    vars(instance).update(attributes)
    return instance


def _by_attributes(cls: type) -> Kind:
    restore = functools.partial(_with_attributes, cls)
    return Kind(f"dateutil.{cls.__name__}", (cls,), lambda value: dict(vars(value)), restore)


def _find(key: str, bundled: bool = False) -> Any:
    if not _KEY.fullmatch(key):
        return None
    zone = importlib.import_module(_BUNDLE).get_zonefile_instance().get(key) if bundled else tz.gettz(key)
    return zone if isinstance(zone, tz.tzfile) else None


def _flatten_file(zone: Any) -> dict[str, Any]:
    """Stores a zone by its key if that finds it again, and otherwise by its file's contents."""
    name = str(zone._filename)
    if hasattr(zone, "_stored_file"):
        return {"name": name, "file": zone._stored_file}
    # The local zone's file is usually a link into the folder of zones.
    for path in (name, os.path.realpath(name)):
        key = getattr(zone, "key", None) or path.rpartition("/zoneinfo/")[2]
        if type(found := _find(key)) is type(zone) and found == zone:
            return {"key": key}
    if os.path.isfile(name) and _restore_file(data := {"name": name, "file": Path(name).read_bytes()}) == zone:
        return data
    if _BUNDLE in sys.modules and _find(name, bundled=True) == zone:
        return {"key": name, "bundled": True}
    raise Refusal("it is a time zone that has neither a key nor a file. Use tz.gettz(name).")


def _restore_file(data: dict[str, Any]) -> Any:
    if "file" in data:
        zone = tz.tzfile(io.BytesIO(data["file"]), data["name"])
        zone._stored_file = data["file"]  # This machine may not have the file when the zone is stored again.
    elif (zone := _find(**data)) is None:
        raise LookupError(f"this machine does not know the time zone {data['key']!r}")
    return zone


@functools.lru_cache(maxsize=8)
def _local_rules(setting: str | None, names: tuple[str, ...]) -> Any:
    """Returns the local zone in a form that any machine can read, if there is one. The arguments key the cache."""
    rules = tz.gettz()
    if type(rules) is tz.tzstr:
        rules = tz.tzstr(rules._s, posix_offset=True)
    if rules is None or type(rules) is tz.tzlocal:
        return None
    days = [datetime(time.gmtime().tm_year, 1, 1, 12) + timedelta(days=day) for day in range(366)]
    local = tz.tzlocal()
    return rules if all(rules.utcoffset(day) == local.utcoffset(day) for day in days) else None


def _flatten_local(zone: Any) -> dict[str, Any]:
    # With daylight saving, `tzlocal` asks the machine for its rules, and the reader may be in another zone.
    if not zone._hasdst:
        return {"fixed": dict(vars(zone))}
    rules = _local_rules(os.environ.get("TZ"), time.tzname)
    if rules is None or zone != tz.tzlocal():
        raise Refusal("it is a tzlocal whose rules cannot be found. Convert it with astimezone(ZoneInfo(name)).")
    return {"rules": rules}


def _restore_local(data: dict[str, Any]) -> Any:
    if "fixed" in data:
        return _with_attributes(tz.tzlocal, data["fixed"])
    if not isinstance(rules := data["rules"], tz.tzfile | tz.tzstr):
        raise LookupError("this machine does not know the time zone in which it was stored")
    return tz.tzlocal() if rules == _local_rules(os.environ.get("TZ"), time.tzname) else rules


def _flatten_calendar_zone(zone: Any) -> list[Any]:
    def flatten(part: Any) -> dict[str, Any]:
        offsets = [int(offset.total_seconds()) for offset in (part.tzoffsetfrom, part.tzoffsetto)]
        onsets = part.rrule
        return {
            "period": [*offsets, part.isdst, part.tzname],
            "rules": [list(map(str, rules)) for rules in (onsets._rrule, onsets._exrule)],
            "dates": [sorted(onsets._rdate), sorted(onsets._exdate)],
        }

    return [zone._tzid, list(map(flatten, zone._comps))]


def _restore_calendar_zone(data: list[Any]) -> Any:
    def restore(part: dict[str, Any]) -> Any:
        onsets = rrule.rruleset(cache=True)
        onsets._rrule, onsets._exrule = ([rrule.rrulestr(rule) for rule in rules] for rules in part["rules"])
        onsets._rdate, onsets._exdate = part["dates"]
        return tz.tz._tzicalvtzcomp(*part["period"], onsets)

    return tz.tz._tzicalvtz(data[0], list(map(restore, data[1])))


KINDS = [
    Kind("dateutil.tzutc", (tz.tzutc,), lambda zone: None, lambda _: tz.tzutc()),
    Kind(
        "dateutil.tzoffset",
        (tz.tzoffset,),
        lambda zone: [zone.tzname(None), zone.utcoffset(None)],
        lambda data: tz.tzoffset(*data),
    ),
    Kind("dateutil.tzfile", (tz.tzfile,), _flatten_file, _restore_file),
    Kind("dateutil.tzlocal", (tz.tzlocal,), _flatten_local, _restore_local),
    Kind("dateutil.tzical", (tz.tz._tzicalvtz,), _flatten_calendar_zone, _restore_calendar_zone),
    *map(_by_attributes, (tz.tzrange, tz.tzstr, relativedelta.relativedelta)),
    Kind(
        "dateutil.weekday",
        (relativedelta.weekday,),
        lambda day: [day.weekday, day.n],
        lambda data: relativedelta.weekday(*data),
    ),
]
