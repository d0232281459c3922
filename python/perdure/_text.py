"""Values as text for a model or a person. Nothing is left out unless the text says so."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
from collections import UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView
from itertools import chain
from typing import Any

from ._answers import to_plain
from ._base.attachments import Attachment
from ._base.error_info import ErrorInfo
from ._base.errors import InvalidAnswer
from ._base.escaping import one_line, printable
from ._base.log import log_exception
from ._base.retrievals import Retrieval
from ._values.hints import is_model, is_named_tuple
from ._values.missing import is_missing
from ._values.records import model_fields, record_fields

#: The most characters that one frame, series, array or iterator is given.
MAX_CHARACTERS = 200_000

BINARY = (bytes, bytearray, memoryview)
_MAX_DEPTH = 50
_COLLECTIONS = (list, tuple, set, frozenset, deque, UserList, MappingView)


def as_text(value: Any) -> str:
    """Text stays as it is, a frame becomes a table, and anything else becomes JSON as far as it can."""
    if isinstance(value, str | Retrieval | Attachment):
        return printable(str(value))
    if is_tabular(value):
        return printable(_tabular_text(value))
    with contextlib.suppress(InvalidAnswer):
        return printable(json.dumps(to_plain(value, is_shown=True), ensure_ascii=False))
    plain = json_shaped(value, _parts_in_text, _single_in_text)
    return printable(plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def is_tabular(value: Any) -> bool:
    """Whether the value is a frame, series or array. Their own `str` would leave out rows."""
    if isinstance(value, type):
        return False
    if hasattr(type(value), "to_pylist") or hasattr(type(value), "iter_rows"):
        return hasattr(value, "__len__")
    can_list = any(hasattr(type(value), method) for method in ("tolist", "to_list", "itertuples"))
    return can_list and bool(getattr(value, "shape", ()))


def values_in(value: Any) -> Iterator[Any]:
    """Yields the value and everything in it, through containers and fields."""
    # Holding each value keeps Python from giving its id to another one.
    seen: dict[int, Any] = {}
    waiting = [value]
    while waiting:
        yield (value := waiting.pop())
        if id(value) not in seen and (parts := parts_of(value)) is not None:
            seen[id(value)] = value
            waiting.extend(parts.values() if isinstance(parts, Mapping) else parts)


def parts_of(value: Any) -> Any:
    """The fields by name, or the items, or None for a single value."""
    cls = type(value)
    if isinstance(value, Retrieval | Attachment):
        return None
    if is_model(cls):
        return model_fields(value)
    if is_named_tuple(cls):
        return dict(value._asdict())
    if dataclasses.is_dataclass(cls):
        # A field that is kept out of the repr may be a secret.
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls) if field.repr}
    if (fields := record_fields(value)) is not None:
        return fields
    return value if isinstance(value, (Mapping, *_COLLECTIONS)) else None


def json_shaped(
    value: Any, split: Callable[[Any], Any], convert: Callable[[Any], Any], enclosing: tuple[int, ...] = ()
) -> Any:
    """Lists and dicts in the value's shape. `split` is like `parts_of`, and `convert` gets each single value."""
    if (parts := split(value)) is None:
        return convert(value)
    if id(value) in enclosing or len(enclosing) > _MAX_DEPTH:
        return "(left out: it holds itself, or is nested too deeply)"
    enclosing = (*enclosing, id(value))
    if not isinstance(parts, Mapping):
        items = [json_shaped(item, split, convert, enclosing) for item in parts]
        return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
    pairs = [(_displayed(key), json_shaped(item, split, convert, enclosing)) for key, item in parts.items()]
    # Keys with the same text, such as 1 and "1", would merge in a dict, so those stay pairs.
    return dict(pairs) if len(dict(pairs)) == len(pairs) else pairs


def _parts_in_text(value: Any) -> Any:
    return None if is_tabular(value) or isinstance(value, Iterator) else parts_of(value)


def _single_in_text(value: Any) -> Any:
    """The value as JSON holds it, or else as text."""
    if is_tabular(value):
        return _tabular_text(value)
    if is_missing(value):
        return None
    if isinstance(value, Iterator):
        return _listed(_remaining(value), "the rest are left out")
    with contextlib.suppress(InvalidAnswer):
        if not isinstance(value, Retrieval):
            return to_plain(value)
    return _displayed(value)


def _remaining(iterator: Iterator[Any]) -> Iterator[str]:
    """Yields an iterator's items as text. An error does not fail the tool, which has had its effect.

    The iterator may be a cursor or a file that has been closed since the tool returned it.
    """
    try:
        yield from map(as_text, iterator)
    except Exception as error:
        log_exception(f"a {type(iterator).__name__} could not be read to its end", error)
        yield f"(the rest could not be read: {ErrorInfo.of(error)})"


def _displayed(value: Any) -> str:
    if is_missing(value):
        return "None"
    if type(value) is int:
        from decimal import Decimal

        return str(Decimal(value))  # `str` refuses an int of more than 4,300 digits.
    if isinstance(value, BINARY):
        return shortened(repr(bytes(value)), MAX_CHARACTERS)
    try:
        return str(value)
    except Exception as error:
        log_exception(f"a {type(value).__name__} cannot be shown as text", error)
        return f"<{type(value).__name__}>"


def cell_text(value: Any) -> str:
    if value is None or is_missing(value):
        return ""
    return as_text(value) if is_tabular(value) or parts_of(value) is not None else _displayed(value)


def _tabular_text(value: Any) -> str:
    if (table := table_of(value)) is not None:
        lines = (" | ".join(one_line(cell_text(cell)).replace("|", r"\|") for cell in row) + "\n" for row in table)
        text, count = _take(lines)
        if count is None:
            return text[:-1] + "\n(no rows)" * (len(value) == 0)
        return f"{text}(cut: only the first {max(count - 1, 0):,} of {len(value):,} rows are shown whole)"
    if hasattr(value, "to_pylist"):
        return _listed((_item(item.as_py()) for item in value), f"there are {len(value):,}")
    return _listed(_elements(value), f"the shape is {tuple(value.shape)}")


def table_of(value: Any) -> Iterable[Iterable[Any]] | None:
    """The headings and the rows of a frame, or of a series with its index. None for an array."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.Series):
        value = value.to_frame("value" if value.name is None else value.name)
    if pandas and isinstance(value, pandas.DataFrame):
        index = value.index
        is_row_number = index.names == [None] and index.equals(pandas.RangeIndex(len(index)))
        levels = [] if is_row_number else [index.get_level_values(level) for level in range(index.nlevels)]
        headings = [*("index" if level.name is None else level.name for level in levels), *value.columns]
        # Reading by row would add digits to a float32 and turn an int beside a float into a float, so go by column.
        columns = [column.array for column in (*levels, *(column for _, column in value.items()))]
        return chain([headings], zip(*columns, strict=True))
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame | polars.Series):
        frame = value.to_frame(value.name or "value") if isinstance(value, polars.Series) else value
        # polars formats these columns, since in Python a time would lose its nanoseconds and a float32 gain digits.
        times = polars.col(polars.Datetime("ns"), polars.Datetime("ns", "*"))
        exact = times.cast(str), polars.col(polars.Float32).fill_nan(None).cast(str)
        return chain([frame.columns], frame.head(MAX_CHARACTERS).with_columns(exact).iter_rows())
    if hasattr(value, "column_names"):
        return chain([value.column_names], ([cell.as_py() for cell in row] for row in zip(*value.columns, strict=True)))
    return None


def _item(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else cell_text(value) or _displayed(value)


def _elements(array: Any) -> Iterator[str]:
    """The values in order, with the brackets of the inner dimensions attached."""
    if numpy := sys.modules.get("numpy"):
        array = numpy.asarray(array) if isinstance(array, numpy.matrix) else array
    for row in array:
        if len(array.shape) == 1:
            # A tensor's items are tensors without a dimension.
            yield _item(row.item() if getattr(row, "shape", None) == () and hasattr(row, "detach") else row)
            continue
        inner = _elements(row)
        previous = "[" + next(inner, "")
        for element in inner:
            yield previous
            previous = element
        yield previous + "]"


def _listed(items: Iterable[str], remark: str) -> str:
    text, count = _take(f"{item}, " for item in items)
    return (
        f"[{text[:-2]}]" if count is None else f"[{text}…] (cut: only the first {count:,} values are shown; {remark})"
    )


def _take(pieces: Iterable[str]) -> tuple[str, int | None]:
    """The text up to the limit, and how many pieces it holds whole, or None if it holds them all."""
    taken: list[str] = []
    room = MAX_CHARACTERS
    for piece in pieces:
        if len(piece) > room:
            # A piece is shown in part only if leaving it out would waste more than half of the limit.
            return "".join(taken) + (f"{piece[:room]}…\n" if room > MAX_CHARACTERS // 2 else ""), len(taken)
        taken.append(piece)
        room -= len(piece)
    return "".join(taken), None
