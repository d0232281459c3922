"""The first rows and columns of a frame, for the views that have little room."""

from __future__ import annotations

from itertools import islice
from typing import Any, NamedTuple

from ..._base.escaping import one_line
from ..._base.plurals import counted
from ..._text import cell_text, is_tabular, table_of

_ROWS, _COLUMNS = 5, 12


class Preview(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    #: The frame's size, and how much of it is shown.
    caption: str


def short_cell(value: Any, most: int) -> str:
    text = cell_text(value)
    return one_line(text if len(text) <= most else f"{text[:most]}…")


def preview_of(value: Any, longest_cell: int) -> Preview | None:
    """Returns None unless the value is a frame or a series."""
    if not is_tabular(value) or (table := table_of(value)) is None:
        return None
    lines = [list(line) for line in islice(table, _ROWS + 1)]
    headings, *rows = ([short_cell(cell, longest_cell) for cell in line[:_COLUMNS]] for line in lines)
    caption = counted(len(value), "row")
    caption += f"; the first {len(rows)} are shown" * (len(value) > len(rows))
    caption += f"; only the first {_COLUMNS} of {len(lines[0]):,} columns are shown" * (len(lines[0]) > _COLUMNS)
    return Preview(headings, rows, caption)
