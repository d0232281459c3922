"""The defaults of a type's fields, for a form to show."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any

from .._base.errors import InvalidAnswer
from .._values.hints import class_of, is_named_tuple, unwrap
from .plain import to_plain

# Any other factory may have an effect, or give another value each time.
_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple, str)


def field_defaults(answer_type: Any) -> dict[str, Any]:
    """The defaults of a dataclass, a named tuple or a pydantic model, as JSON-shaped data."""
    cls: Any = class_of(unwrap(answer_type))
    if cls is None:
        return {}
    if is_named_tuple(cls):
        return plain_defaults(cls._field_defaults)
    if dataclasses.is_dataclass(cls):
        return plain_defaults({field.name: field for field in dataclasses.fields(cls) if field.init})
    return plain_defaults({info.alias or name: info for name, info in getattr(cls, "model_fields", {}).items()})


def plain_defaults(defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Each default is a value, or a field of dataclasses or pydantic. One that JSON cannot hold is left out."""
    found = {}
    for name, default in defaults.items():
        while hasattr(default, "default_factory") and hasattr(default, "default"):
            default = default.default_factory() if default.default_factory in _EMPTY_FACTORIES else default.default
        # The markers for a missing default are among the values that JSON cannot hold.
        with contextlib.suppress(InvalidAnswer):
            found[name] = to_plain(default)
    return found
