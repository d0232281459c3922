"""polars' frames and series, in Arrow's streaming format."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import polars as pl

from ..limits import Refusal, check_size
from . import Kind
from .digest import columns_digest


def _flatten_frame(frame: pl.DataFrame) -> list[bytes]:
    for name, dtype in frame.schema.items():
        if dtype == pl.Object:
            raise Refusal(f"its column {name!r} holds Python objects. Cast or drop it, or store it as a list.")
    check_size(frame.estimated_size())
    sink = io.BytesIO()
    frame.rechunk().write_ipc_stream(sink)
    data = [columns_digest(_contents(frame)), sink.getvalue()]
    restored = _restore_frame(data)
    if restored.schema != frame.schema or restored.shape != frame.shape:
        raise Refusal(f"its schema {frame.schema} would not come back from Arrow. Cast its columns to other types.")
    return data


def _contents(frame: pl.DataFrame) -> Iterator[Any]:
    for column in frame.iter_columns():
        # Times are read as integers, which keeps their nanoseconds.
        yield [
            column.name,
            str(column.dtype),
            (column.to_physical() if column.dtype.is_temporal() else column).to_list(),
        ]


def _restore_frame(data: list[bytes]) -> pl.DataFrame:
    return pl.read_ipc_stream(io.BytesIO(data[1]))


KINDS = [
    Kind("polars.DataFrame", (pl.DataFrame,), _flatten_frame, _restore_frame),
    Kind(
        "polars.Series",
        (pl.Series,),
        lambda series: _flatten_frame(series.to_frame()),
        lambda data: _restore_frame(data).to_series(),
    ),
]
