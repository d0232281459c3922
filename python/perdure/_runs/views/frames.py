"""Runs, their histories and questions as DataFrames."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any


def frame_of(items: Iterable[Any], names: list[str]) -> Any:
    """A row for each run or record, with these attributes and then its status, error and tokens."""

    def row(item: Any) -> list[Any]:
        used = (item.usage.input_tokens, item.usage.output_tokens) if item.usage else (0, 0)
        return [*(getattr(item, name) for name in names), str(item.status), item.error and str(item.error), *used]

    return _frame(map(row, items), [*names, "status", "error", "input_tokens", "output_tokens"])


def frame_of_questions(questions: Sequence[Any]) -> Any:
    names = ["run_id", "id", "workflow", "prompt", "asked_at", "deadline", "rejected", "quorum", "votes", "initial"]
    keys = list(dict.fromkeys(key for question in questions for key in question.data))
    columns = [*names, "data"]
    for key in keys:
        column = key
        while column in columns:
            column = f"data.{column}"
        columns.append(column)

    def row(question: Any) -> list[Any]:
        data = dict(question.data)
        return [*(getattr(question, name) for name in names), data, *map(data.get, keys)]

    return _frame(map(row, questions), columns)


def _frame(rows: Iterable[list[Any]], columns: list[str]) -> Any:
    import pandas  # type: ignore[import-untyped, unused-ignore]

    frame = pandas.DataFrame(rows, columns=columns, dtype=object)
    for column in columns:
        # A column with a lone surrogate or a huge integer fits no other dtype, and stays a column of objects.
        with contextlib.suppress(UnicodeEncodeError, OverflowError):
            frame[column] = frame[column].infer_objects()
    return frame
