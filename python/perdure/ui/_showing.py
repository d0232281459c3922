"""Stored values as plain text, tables and links, of a bounded size."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from .._base.attachments import COMMON_IMAGES, IMAGE_SIGNATURES, Attachment, digest_of
from .._base.errors import PerdureError
from .._base.log import log_exception
from .._base.plurals import counted
from .._base.retrievals import Retrieval
from .._runs.views.attachments import described, display_name, type_and_size
from .._text import as_text, cell_text, is_tabular, shortened, table_of
from .._values.traversal import attachments_in, fields_or_self

#: These overrides can make "0001" appear as "1000".
DIRECTION_MARKS = re.compile("[\u202a-\u202e\u2066-\u2069]")
_ATTACHMENTS, _LARGEST_PREVIEW = 20, 10 * 2**20


@dataclass(frozen=True)
class DisplayLimits:
    """How much of a value is shown. `items` bounds each collection, and `cell` the characters of a table's cell."""

    characters: int
    items: int
    depth: int
    rows: int
    columns: int
    cell: int


BRIEF = DisplayLimits(10_000, 50, 6, 10, 20, 200)
IN_QUESTION = DisplayLimits(100_000, 1_000, 20, 200, 50, 2_000)
WHOLE = DisplayLimits(10_000_000, 100_000, 100, 20_000, 1_000, 1_000_000)


@dataclass
class AttachmentLink:
    """What a page says of an attachment. The content is fetched by its own request."""

    name: str
    details: str
    digest: str
    has_preview: bool


@dataclass
class AttachmentLinks:
    """Some of a value's attachments. `remaining` more follow them, from the index `end`."""

    links: list[AttachmentLink] = field(default_factory=list)
    end: int = 0
    remaining: int = 0


@dataclass
class Shown:
    name: str
    text: str = ""
    #: A frame or a query's result is a table. The latter also has its SQL, and the queries that failed before it.
    columns: list[str] | None = None
    rows: list[list[str]] = field(default_factory=list)
    sql: str | None = None
    failures: list[tuple[str, str]] = field(default_factory=list)
    attachments: AttachmentLinks = field(default_factory=AttachmentLinks)
    is_cut: bool = False

    @property
    def is_long(self) -> bool:
        return len(self.text) > 1000 or self.text.count("\n") > 15


def cut(text: str, most: int = BRIEF.characters) -> str:
    return shortened(text, most)


def escaped_marks(text: str) -> str:
    return DIRECTION_MARKS.sub(lambda mark: f"\\u{ord(mark[0]):04x}", text)


def entries(values: Mapping[str, Any], limits: DisplayLimits = BRIEF) -> list[Shown]:
    """Prepares each value for display. One that cannot be read does not hide the others."""
    found = []
    for name in islice(values, limits.items):
        try:
            found.append(shown(name, values[name], limits))
        except PerdureError as error:
            found.append(Shown(name, f"Cannot be read: {error}"))
    if len(values) > limits.items:
        found.append(Shown("…", f"{len(values) - limits.items:,} more keys"))
    return found


def shown(name: str, value: Any, limits: DisplayLimits = BRIEF) -> Shown:
    writer = _Writer(limits)
    if isinstance(value, Retrieval):
        cells = (["NULL" if cell is None else str(cell) for cell in row] for row in value.rows)
        item = writer.table(name, value.columns, cells, len(value), ", truncated" * value.truncated)
        item.sql, item.failures = value.sql, [(failure.sql, failure.error) for failure in value.failures]
    elif is_tabular(value) and (table := table_of(value)) is not None:
        lines = (list(map(cell_text, row)) for row in table)
        item = writer.table(name, next(lines), lines, len(value), "")
    else:
        is_file = isinstance(_as_picture(value), Attachment)
        text = "" if is_file else writer.cut(writer.outline(value, 0, limits.characters), limits.characters)
        item = Shown(name, text, attachments=attachment_links(pictures_and_files(value)))
    item.is_cut = writer.has_cut
    return item


def _as_picture(value: Any) -> Any:
    """Bytes that begin like a picture become an attachment. Any other value stays as it is."""
    if isinstance(value, bytes | bytearray):
        for media_type, start in IMAGE_SIGNATURES.items():
            if re.match(start, value, re.DOTALL):
                return Attachment(bytes(value), media_type)
    return value


def pictures_and_files(value: Any) -> list[Attachment]:
    """The value's attachments, and then the bare pictures that it is or directly holds."""
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
    bare = (_as_picture(part) for part in parts if isinstance(part, bytes | bytearray))
    return [*attachments_in(value), *(each for each in bare if isinstance(each, Attachment))]


def attachment_links(attachments: list[Attachment], start: int = 0) -> AttachmentLinks:
    links = []
    for attachment in attachments[start : start + _ATTACHMENTS]:
        has_preview = attachment.media_type in COMMON_IMAGES and len(attachment.data) <= _LARGEST_PREVIEW
        links.append(
            AttachmentLink(display_name(attachment), type_and_size(attachment), digest_of(attachment), has_preview)
        )
    end = start + len(links)
    return AttachmentLinks(links, end, len(attachments) - end)


class _Writer:
    """Writes one value within the limits, and notes whether it has left anything out."""

    def __init__(self, limits: DisplayLimits) -> None:
        self.limits, self.has_cut = limits, False

    def cut(self, text: str, most: int) -> str:
        self.has_cut |= len(text) > most
        return escaped_marks(shortened(text, most))

    def table(self, name: str, columns: list[str], rows: Iterable[list[str]], count: int, remark: str) -> Shown:
        limits, kept, room = self.limits, [], self.limits.characters
        for row in islice(rows, limits.rows):
            kept.append([self.cut(cell, limits.cell) for cell in row[: limits.columns]])
            if (room := room - sum(map(len, kept[-1]))) < 0:
                break
        note = counted(count, "row") + remark + f"; the first {len(kept):,} are shown" * (count > len(kept))
        note += f"; only the first {limits.columns} columns are shown" * (len(columns) > limits.columns)
        self.has_cut |= count > len(kept) or len(columns) > limits.columns
        return Shown(name, note, columns[: limits.columns], kept)

    def outline(self, value: Any, depth: int, room: int) -> str:
        """An indented outline. It stops soon after `room` characters, so that a huge value costs little."""
        if is_tabular(value):
            return as_text(value)
        value = _as_picture(fields_or_self(value))
        if isinstance(value, Attachment):
            return described(value)
        if not isinstance(value, Mapping | list | tuple | set | frozenset) or not value:
            try:
                return str(value.name if isinstance(value, enum.Enum) else value)
            except Exception as error:  # A class's own `__str__` may fail, and an int may be too long to print.
                log_exception(f"a {type(value).__name__} cannot be shown", error, "WARNING")
                return f"<{type(value).__name__}>"
        if depth == self.limits.depth:
            self.has_cut = True
            return "…"
        pairs = ((f"{k}:", v) for k, v in value.items()) if isinstance(value, Mapping) else (("-", v) for v in value)
        lines = []
        for label, item in islice(pairs, self.limits.items):
            if room <= 0:
                break
            text = self.cut(self.outline(item, depth + 1, room), self.limits.characters // 2)
            gap = "\n" if "\n" in text and label != "-" else " "
            lines.append(f"{label}{gap}{text}".replace("\n", "\n  "))
            room -= len(lines[-1])
        self.has_cut |= len(value) > len(lines)
        return "\n".join(lines + [f"… ({len(value) - len(lines):,} more)"] * (len(value) > len(lines)))
