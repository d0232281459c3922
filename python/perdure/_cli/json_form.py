"""Any stored value as strict JSON. The form is for reading, and does not keep types."""

from __future__ import annotations

import base64
import dataclasses
import enum
import json
import math
from collections import deque
from collections.abc import Callable, Mapping
from datetime import date, time
from functools import partial
from typing import Any

from .._base.attachments import Attachment
from .._base.error_info import ErrorInfo
from .._base.escaping import printable
from .._runs.views.attachments import described
from .._values import Opaque
from .._values.hints import is_model, is_named_tuple
from .._values.records import model_fields, record_fields

# Python can be set to refuse integers of more than 640 digits.
_LONGEST_INT_BITS = 2000


def json_form(value: Any, *, for_terminal: bool = False) -> Any:
    """With `for_terminal`, an attachment is only described, and its content is left out."""
    form = _terminal_form if for_terminal else json_form
    if isinstance(value, enum.Enum):
        return form(value.value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, int):
        return value if value.bit_length() <= _LONGEST_INT_BITS else hex(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, Attachment):
        if for_terminal:
            return described(value)
        return form({"name": value.name, "media_type": value.media_type, "size": len(value.data)} | _simpler(value))
    if (fields := record_fields(value)) is not None:
        return _entries(fields, form)
    if isinstance(value, Mapping):
        return _entries(value, form)
    if is_named_tuple(type(value)):
        return _entries(value._asdict(), form)
    if isinstance(value, list | tuple | deque):
        return [form(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(form, value), key=repr)
    return form(readable(partial(_simpler, value)))


_terminal_form = partial(json_form, for_terminal=True)


def readable(read: Callable[[], Any]) -> Any:
    """Reads one value. If it cannot be decoded here, say without pandas, the rest of its run is still shown."""
    try:
        return read()
    except Exception as error:
        return f"<unreadable: {ErrorInfo.of(error)}>"


def _entries(mapping: Mapping[Any, Any], form: Callable[[Any], Any]) -> Any:
    pairs = []
    for key in mapping:
        pairs.append([form(key), form(readable(partial(mapping.__getitem__, key)))])
    named = {key if isinstance(key, str) else json.dumps(key): value for key, value in pairs}
    # Keys with the same text, such as 1 and "1", would merge in a dict, so those stay pairs.
    return named if len(named) == len(pairs) else pairs


def _simpler(value: Any) -> Any:
    cls = type(value)
    if isinstance(value, Opaque):
        return value.data
    if isinstance(value, date | time):
        return value.isoformat()
    if dataclasses.is_dataclass(cls):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
    if is_model(cls):
        return model_fields(value)
    library = cls.__module__.partition(".")[0]
    if library == "pandas" and hasattr(value, "columns"):
        return value.to_dict("split")
    if library == "polars" and hasattr(value, "columns"):
        return {"columns": value.columns, "data": value.rows()}
    if library in ("numpy", "pandas", "polars") and (
        listed := getattr(value, "to_list", getattr(value, "tolist", None))
    ):
        # A long double's `tolist` returns another long double, which would recurse for ever.
        return str(value) if type(simpler := listed()) is cls else simpler
    return str(value)
