"""Runs and their histories as DataFrames."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any


def frame_of(items: Iterable[Any], names: list[str]) -> Any:
    """A row for each run or record, with these attributes and then its status, error and tokens."""
    import pandas  # type: ignore[import-untyped, unused-ignore]

    def row(item: Any) -> list[Any]:
        used = (item.usage.input_tokens, item.usage.output_tokens) if item.usage else (0, 0)
        return [*(getattr(item, name) for name in names), str(item.status), item.error and str(item.error), *used]

    columns = [*names, "status", "error", "input_tokens", "output_tokens"]
    frame = pandas.DataFrame(map(row, items), columns=columns, dtype=object)
    for column in columns:
        # A column with a lone surrogate or a huge integer fits no other dtype, and stays a column of objects.
        with contextlib.suppress(UnicodeEncodeError, OverflowError):
            frame[column] = frame[column].infer_objects()
    return frame
