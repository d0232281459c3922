"""pandas and polars frames, copied into a private SQLite database."""

from __future__ import annotations

import contextlib
import os
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from .._base.checks import text
from .._base.errors import InvalidArgument
from .._base.escaping import printable
from .._values.records import is_a
from .frame_columns import stored_column

# A column without values is declared by its dtype, for which one of these values stands.
_TIME = datetime(2000, 1, 1, 12)
_BY_PANDAS_KIND = {"b": True, "i": 0, "u": 0, "f": 0.0, "M": _TIME, "m": timedelta()}
_BY_POLARS_TYPE = {"Boolean": True, "Date": date.min, "Datetime": _TIME, "Duration": timedelta(), "Binary": b""}


class _Column(NamedTuple):
    name: str
    values: list[Any]
    example: Any


class FrameDatabase:
    """A SQLite file with a table for each frame. It is removed when this object is collected, or at exit."""

    def __init__(self, frames: Mapping[str, Any]) -> None:
        _check_frames(frames)
        folder = tempfile.mkdtemp(prefix="perdure-frames-")
        remove = weakref.finalize(self, _remove, folder, os.getpid())
        self.path = os.path.join(folder, "frames.sqlite")
        try:
            # The connection is closed before Rust's copy of SQLite opens the file.
            with contextlib.closing(sqlite3.connect(self.path)) as connection:
                connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                for name, frame in frames.items():
                    _write(connection, name, frame)
                connection.commit()
        except BaseException:
            remove()
            raise


def _remove(folder: str, owner: int) -> None:
    # A forked child inherits the finalizer, while its parent still uses the file.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _check_frames(frames: Any) -> None:
    if not isinstance(frames, Mapping) or not frames:
        raise InvalidArgument('give each frame a table name in a dict, as in SqlRetriever({"reviews": frame}, model)')
    for name, frame in frames.items():
        if text("a frame's table name", name).startswith("perdure_"):
            raise InvalidArgument(f"a retriever never shows a table whose name begins with perdure_; rename {name!r}")
        if is_a(frame, "polars", "LazyFrame"):
            raise InvalidArgument(f"the table {name!r} is a LazyFrame, which has no rows yet; give frame.collect()")
        if is_a(frame, "pandas", "Series") or is_a(frame, "polars", "Series"):
            raise InvalidArgument(f"the table {name!r} is a Series; give series.to_frame()")
        if not (is_a(frame, "pandas", "DataFrame") or is_a(frame, "polars", "DataFrame")):
            raise InvalidArgument(
                f"the table {name!r} must be a pandas or polars DataFrame, not {type(frame).__name__}; "
                "make one with pandas.DataFrame(rows) or pandas.read_csv(path)"
            )
    _check_distinct("the tables", frames)


def _check_distinct(what: str, names: Iterable[str]) -> None:
    seen: dict[bytes, str] = {}
    for name in names:
        if (folded := _folded(name)) in seen:
            raise InvalidArgument(f"{what} {seen[folded]!r} and {name!r} have the same name in SQL; rename one of them")
        seen[folded] = name


def _folded(name: str) -> bytes:
    """SQLite ignores the case of ASCII letters only."""
    return printable(name).encode().lower()


def _quoted(name: str) -> str:
    return '"' + printable(name).replace('"', '""') + '"'


def _write(connection: sqlite3.Connection, table: str, frame: Any) -> None:
    columns = _pandas_columns(frame) if is_a(frame, "pandas", "DataFrame") else list(map(_polars_column, frame))
    if not columns:
        raise InvalidArgument(f"the frame {table!r} has no columns; give it some, or leave it out")
    names = [column.name or f"column_{number}" for number, column in enumerate(columns, 1)]
    _check_distinct(f"in the frame {table!r}, the columns or index levels", names)
    types, values = zip(
        *(stored_column(f"{table}.{name}", it.values, it.example) for name, it in zip(names, columns, strict=True)),
        strict=True,
    )
    declared = ", ".join(f"{_quoted(name)} {type}" for name, type in zip(names, types, strict=True))
    try:
        connection.execute(f"CREATE TABLE {_quoted(table)} ({declared})")
    except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
        raise InvalidArgument(f"the frame {table!r} cannot be a table: {error}; change its name or columns") from None
    places = ", ".join("?" * len(names))
    connection.executemany(f"INSERT INTO {_quoted(table)} VALUES ({places})", zip(*values, strict=True))


def _pandas_columns(frame: Any) -> list[_Column]:
    """The index comes first, unless it has no name and only counts the rows from 0."""
    columns = [_pandas_column(_label(label), series) for label, series in frame.items()]
    index, levels = frame.index, []
    counts_rows = not len(index) or (index.dtype.kind in "iu" and index.tolist() == list(range(len(index))))
    if index.names == [None] and counts_rows:
        return columns
    taken = {_folded(column.name) for column in columns}
    for number, label in enumerate(index.names):
        name = _label(label)
        if label is None:
            name = "index" if index.nlevels == 1 else f"level_{number}"
            while _folded(name) in taken:
                name += "_"
        level = _pandas_column(name, index.get_level_values(number).to_series())
        # `set_index(drop=False)` leaves the same values in a column.
        if not any(column[:2] == level[:2] for column in columns):
            levels.append(level)
    return [*levels, *columns]


def _label(label: Any) -> str:
    """The levels of a MultiIndex are joined, as in `price_mean`."""
    parts = label if isinstance(label, tuple) else [label]
    return "_".join(filter(None, (str(part).removesuffix(" 00:00:00") for part in parts)))


def _pandas_column(name: str, series: Any) -> _Column:
    dtype = getattr(series.dtype, "categories", series).dtype
    values = [None if is_missing else it for it, is_missing in zip(series.tolist(), series.isna(), strict=True)]
    if dtype.kind == "f" and getattr(dtype, "itemsize", 8) < 8:
        # A float32 of 0.1 would widen to 0.10000000149, which no query's 0.1 equals.
        narrow = getattr(dtype, "numpy_dtype", dtype).type
        values = [None if value is None else narrow(value) for value in values]
    return _Column(name, values, _BY_PANDAS_KIND.get(dtype.kind, ""))


def _polars_column(series: Any) -> _Column:
    dtype = series.dtype
    if str(dtype) in ("Float16", "Float32"):
        series = series.cast(str).cast(float)
    number = 0 if dtype.is_integer() else 0.0 if dtype.is_numeric() else ""
    return _Column(series.name, series.to_list(), _BY_POLARS_TYPE.get(type(dtype).__name__, number))
