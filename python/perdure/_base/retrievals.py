"""What a query found."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from .escaping import one_line
from .later_fields import LATER_NOTE
from .public import public


@public
@dataclass(frozen=True)
class FailedQuery:
    """A query that a model wrote, and that did not work.

    Attributes:
        sql: The query, or an empty string if the model's reply held none.
        error: Why it did not work.
    """

    sql: str
    error: str


@public
class Row(tuple[Any, ...]):
    """A row's values, as a tuple that can also be read by column name. `dict(row)` makes a dict of it."""

    _columns: list[str]

    def keys(self) -> list[str]:
        """Returns the columns' names. A repeated name gets a number, as in `id` and `id_2`."""
        return _distinct(self._columns)

    def __getitem__(self, key: Any) -> Any:
        return dict(zip(self.keys(), self, strict=True))[key] if isinstance(key, str) else super().__getitem__(key)

    def __eq__(self, other: object) -> bool:
        return (
            dict(zip(self.keys(), self, strict=True)) == other if isinstance(other, Mapping) else super().__eq__(other)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


@public
@dataclass(frozen=True)
class Content:
    """One row of a `Retrieval`.

    Attributes:
        columns: The columns' names.
        values: The row's values, in the order of the columns.
    """

    columns: list[str]
    values: tuple[Any, ...]

    @property
    def row(self) -> Row:
        """The values, as a tuple that can also be read by column name."""
        row = Row(self.values)
        row._columns = self.columns
        return row

    @property
    def text(self) -> str:
        """The row on one line, as in `id: 1, name: Ada`."""
        return ", ".join(f"{name}: {_shown(value)}" for name, value in zip(self.columns, self.values, strict=True))

    def __str__(self) -> str:
        return self.text


@public
@dataclass(frozen=True, repr=False)
class Retrieval(Sequence[Content]):
    """The rows that a query found, as a sequence of `Content`. Its `str` is a table to put in a prompt.

    Attributes:
        sql: The query.
        columns: The columns' names.
        rows: The rows as tuples, in the query's order.
        truncated: Whether there were more rows than `max_rows` or `max_bytes` allow.
        failures: The queries that failed before this one.
        question: The question that the query answers, or None if the query was given. It has no part in `==`.
    """

    sql: str
    columns: list[str]
    rows: list[tuple[Any, ...]]
    truncated: bool = False
    failures: list[FailedQuery] = field(default_factory=list)
    question: str | None = field(default=None, compare=False, metadata=LATER_NOTE)

    @property
    def attempts(self) -> int:
        """The number of queries that were tried, including this one."""
        return len(self.failures) + 1

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Content: ...
    @overload
    def __getitem__(self, index: slice) -> list[Content]: ...
    def __getitem__(self, index: int | slice) -> Content | list[Content]:
        if isinstance(index, slice):
            return [Content(self.columns, row) for row in self.rows[index]]
        return Content(self.columns, self.rows[index])

    def _remark(self) -> str:
        if self.truncated:
            return f"truncated: only the first {len(self)} rows are shown, and there are more"
        return "" if self.rows else "no rows"

    def __str__(self) -> str:
        lines = [" | ".join(_shown(value).replace("|", r"\|") for value in row) for row in (self.columns, *self.rows)]
        return "\n".join([*lines, f"({remark})"] if (remark := self._remark()) else lines)

    def __repr__(self) -> str:
        return f"<Retrieval of {len(self)} rows{', truncated' * self.truncated}: {self.sql!r}>"

    def _repr_html_(self) -> str:
        from html import escape

        def row(tag: str, values: Iterable[Any]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(_shown(value))}</{tag}>" for value in values) + "</tr>"

        table = f"<thead>{row('th', self.columns)}</thead><tbody>{''.join(row('td', r) for r in self.rows)}</tbody>"
        return f"<pre>{escape(self.sql)}</pre><table>{table}</table><p>{self._remark()}</p>"

    def to_pandas(self) -> Any:
        """Returns the rows as a pandas DataFrame.

        If rows were left out, it gives a warning, and the frame's `attrs["truncated"]` is True.

        Raises:
            ImportError: pandas is not installed.
        """
        import pandas  # type: ignore[import-untyped, unused-ignore]

        if self.truncated:
            import warnings

            warnings.warn(f"this frame is {self._remark()}; raise max_rows or max_bytes", stacklevel=2)
        frame = pandas.DataFrame(self.rows, columns=self.columns)
        frame.attrs["truncated"] = self.truncated
        return frame


def _shown(value: Any) -> str:
    return "NULL" if value is None else f"0x{value.hex()}" if isinstance(value, bytes) else one_line(str(value))


def _distinct(names: list[str]) -> list[str]:
    seen: dict[str, None] = {}
    for name in names:
        seen[next(c for n in range(len(names) + 1) if (c := f"{name}_{n + 1}" if n else name) not in seen)] = None
    return list(seen)
