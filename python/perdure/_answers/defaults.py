"""The defaults of a type's fields, for a form to show."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from .._base.errors import InvalidAnswer
from .plain import to_plain
from .shape import Schema

# Any other factory may have an effect, or give another value each time.
EMPTY_FACTORIES = (list, dict, set, frozenset, tuple, str)


def with_defaults(properties: Mapping[str, Schema], defaults: Mapping[str, Any]) -> dict[str, Schema]:
    """Each default is a value, or a field of dataclasses or pydantic. One that JSON cannot hold is left out."""
    result = dict(properties)
    for name in properties.keys() & defaults:
        default = defaults[name]
        while hasattr(default, "default_factory") and hasattr(default, "default"):
            default = default.default_factory() if default.default_factory in EMPTY_FACTORIES else default.default
        # The markers for a missing default are among the values that JSON cannot hold.
        with contextlib.suppress(InvalidAnswer):
            result[name] = result[name] | {"default": to_plain(default)}
    return result
