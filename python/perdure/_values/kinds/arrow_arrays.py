"""Arrow's arrays, which back some of pandas' columns."""

from __future__ import annotations

from typing import Any

import pyarrow as pa  # type: ignore[import-untyped, unused-ignore]

from ..limits import Refusal, check_size
from . import Kind
from .digest import columns_digest


def _flatten(array: Any) -> list[bytes]:
    check_size(array.nbytes)
    table = pa.table([array.combine_chunks()], names=["items"])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    data = [columns_digest([str(array.type), array.to_pylist()]), sink.getvalue().to_pybytes()]
    if _restore(data).type != array.type:
        raise Refusal(f"its type {array.type} would not come back from Arrow. Cast it to a standard type.")
    return data


def _restore(data: list[bytes]) -> Any:
    table = pa.ipc.open_stream(data[1]).read_all()
    table.validate(full=True)
    return table.column(0)


KINDS = [Kind("pyarrow.ChunkedArray", (pa.ChunkedArray,), _flatten, _restore)]
