"""Stored values as plain text and links, of a bounded size."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import islice
from typing import Any

from .._base.attachments import COMMON_IMAGES, Attachment, digest_of
from .._base.errors import PerdureError
from .._base.log import log_exception
from .._base.retrievals import Retrieval
from .._runs.views.attachments import described, name_of, type_and_size
from .._text import as_text, is_tabular, shortened
from .._values.traversal import attachments_in, fields_or_self

_TEXT, _ITEMS, _ROWS, _COLUMNS, _DEPTH = 10_000, 50, 10, 20, 6
_ATTACHMENTS, _LARGEST_PREVIEW = 20, 10 * 2**20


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
    #: A query's result also has its SQL, its first rows, and the queries that failed before it.
    sql: str | None = None
    columns: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    attachments: AttachmentLinks = field(default_factory=AttachmentLinks)


def cut(text: str, most: int = _TEXT) -> str:
    return shortened(text, most)


def relative(moment: datetime) -> str:
    seconds = (moment - datetime.now(timezone.utc)).total_seconds()
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if abs(seconds) >= size:
            count = round(abs(seconds) / size)
            span = f"{count} {unit}{'s' * (count > 1)}"
            return f"in {span}" if seconds > 0 else f"{span} ago"
    return "in under a minute" if seconds > 1 else "just now"


def entries(values: Mapping[str, Any]) -> list[Shown]:
    """Prepares each value for display. One that cannot be read does not hide the others."""
    found = []
    for name in islice(values, _ITEMS):
        try:
            found.append(shown(name, values[name]))
        except PerdureError as error:
            found.append(Shown(name, f"Cannot be read: {error}"))
    if len(values) > _ITEMS:
        found.append(Shown("…", f"{len(values) - _ITEMS:,} more keys"))
    return found


def shown(name: str, value: Any) -> Shown:
    if not isinstance(value, Retrieval):
        text = "" if isinstance(value, Attachment) else cut(_text(value, 0, _TEXT))
        return Shown(name, text, attachments=attachment_links(attachments_in(value)))
    note = f"{len(value):,} row{'s' * (len(value) != 1)}{', truncated' * value.truncated}"
    note += f"; the first {_ROWS} are shown" * (len(value) > _ROWS)
    note += f"; only the first {_COLUMNS} columns are shown" * (len(value.columns) > _COLUMNS)
    rows = [["NULL" if cell is None else cut(str(cell), 200) for cell in row[:_COLUMNS]] for row in value.rows[:_ROWS]]
    failures = [(failure.sql, failure.error) for failure in value.failures]
    return Shown(name, note, value.sql, value.columns[:_COLUMNS], rows, failures)


def attachment_links(attachments: list[Attachment], start: int = 0) -> AttachmentLinks:
    links = []
    for attachment in attachments[start : start + _ATTACHMENTS]:
        has_preview = attachment.media_type in COMMON_IMAGES and len(attachment.data) <= _LARGEST_PREVIEW
        links.append(AttachmentLink(name_of(attachment), type_and_size(attachment), digest_of(attachment), has_preview))
    end = start + len(links)
    return AttachmentLinks(links, end, len(attachments) - end)


def _text(value: Any, depth: int, room: int) -> str:
    """An indented outline. It stops soon after `room` characters, so that a huge value costs little."""
    if is_tabular(value):
        return as_text(value)
    value = fields_or_self(value)
    if isinstance(value, Attachment):
        return described(value)
    if not isinstance(value, Mapping | list | tuple | set | frozenset) or not value:
        try:
            return str(value.name if isinstance(value, enum.Enum) else value)
        except Exception as error:  # A class's own `__str__` may fail, and an int may be too long to print.
            log_exception(f"a {type(value).__name__} cannot be shown", error, "WARNING")
            return f"<{type(value).__name__}>"
    if depth == _DEPTH:
        return "…"
    pairs = ((f"{k}:", v) for k, v in value.items()) if isinstance(value, Mapping) else (("-", v) for v in value)
    lines = []
    for label, item in islice(pairs, _ITEMS):
        if room <= 0:
            break
        text = cut(_text(item, depth + 1, room), _TEXT // 2)
        gap = "\n" if "\n" in text and label != "-" else " "
        lines.append(f"{label}{gap}{text}".replace("\n", "\n  "))
        room -= len(lines[-1])
    return "\n".join(lines + [f"… ({len(value) - len(lines):,} more)"] * (len(value) > len(lines)))
