"""What a query found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from .escaping import one_line
from .public import public


@dataclass(frozen=True)
class FailedQuery:
    # Stored values name their class, and this name is the one that lasts.
    __module__ = "perdure"

    #: Empty if the reply held none.
    sql: str
    error: str


@public
class Row(tuple[Any, ...]):
    """A tuple that can also be read by column name, and made a dict."""

    _columns: list[str]

    def keys(self) -> list[str]:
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


@dataclass(frozen=True)
class Content:
    """One row."""

    __module__ = "perdure"

    columns: list[str]
    values: tuple[Any, ...]

    @property
    def row(self) -> Row:
        row = Row(self.values)
        row._columns = self.columns
        return row

    @property
    def text(self) -> str:
        return ", ".join(f"{name}: {_shown(value)}" for name, value in zip(self.columns, self.values, strict=True))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, repr=False)
class Retrieval(Sequence[Content]):
    """A query's rows, in its order. Its `str` is fit for a prompt."""

    __module__ = "perdure"

    sql: str
    columns: list[str]
    rows: list[tuple[Any, ...]]
    #: There were more rows than `max_rows` or `max_bytes` allow.
    truncated: bool = False
    #: The queries that failed before this one.
    failures: list[FailedQuery] = field(default_factory=list)

    @property
    def attempts(self) -> int:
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
        """Warns if rows are missing, and says so in the frame's `attrs["truncated"]`."""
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
