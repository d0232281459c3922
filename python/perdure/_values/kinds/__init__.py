"""The types that Perdure stores without being told how. Each family is imported when it is first needed."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple


class Kind(NamedTuple):
    """How the exact `classes` become a payload of simpler values, and come back. `name` is part of the format."""

    name: str
    classes: tuple[type, ...]
    flatten: Callable[[Any], Any]
    restore: Callable[[Any], Any]


# This maps a library's name to the module here that covers it. A stored value can cause no other import.
_FAMILIES = {
    "dateutil": "dateutil_zones",
    "numpy": "numpy_arrays",
    "pandas": "pandas_frames",
    "polars": "polars_frames",
    "pyarrow": "arrow_arrays",
    "pydantic": "pydantic_scalars",
    "pydantic_core": "pydantic_scalars",
    "pytz": "pytz_zones",
    "sqlalchemy": "sqlalchemy_rows",
    "sqlite3": "sqlite_rows",
}


@functools.cache
def _family(module: str) -> tuple[dict[str, Kind], dict[type, Kind]]:
    kinds = importlib.import_module(f"{__name__}.{module}").KINDS
    return {kind.name: kind for kind in kinds}, {cls: kind for kind in kinds for cls in kind.classes}


def _family_of(dotted_name: str) -> tuple[dict[str, Kind], dict[type, Kind]]:
    return _family(_FAMILIES.get(dotted_name.partition(".")[0], "standard"))


def kind_for(cls: type) -> Kind | None:
    if issubclass(cls, BaseException):
        return kind_named("error")
    if cls.__module__ == "pytz.tzfile":
        return kind_named("pytz.zone")  # pytz makes a class for each zone.
    if (cls.__module__, cls.__name__) == ("dateutil.zoneinfo", "tzfile"):
        return kind_named("dateutil.tzfile")  # dateutil 2 has this subclass for the zones that it bundles.
    return _family_of(cls.__module__)[1].get(cls)


def kind_named(name: str) -> Kind | None:
    """Returns the kind with this stored name, if any. It raises `ImportError` if its library is not installed."""
    return _family_of(name)[0].get(name)
