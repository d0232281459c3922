"""A run or a question as a notebook shows it."""

from __future__ import annotations

import base64
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any

from ... import _core
from ..._base.attachments import COMMON_IMAGES, Attachment
from ..._base.checks import moment
from ..._base.errors import PerdureError
from ..._text import shortened
from ..._values.traversal import attachments_in
from ..protocols import Question
from ..records import StepRecord
from .attachments import described, display_name
from .batches import Batch, Fold, Progress
from .diagram import svg_of_run
from .previews import preview_of, short_cell
from .waits import WAIT_WORDS

_ROWS, _ATTACHMENTS = 50, 20
# A batch may have a question, a wait or a child for each of its items, so fewer of those are listed.
_LISTED = 10
# These are the most characters of a frame's cell, and of all the frames in one view.
_CELL, _TABLE_CHARACTERS = 80, 100_000
# Pictures are saved in the notebook's file, so one view embeds only this many bytes of them.
_PICTURE_BYTES = 5 * 2**20
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200


class _Html(str):
    """Text that is already escaped."""


class _Values:
    """Shows the values of one view. Each picture is embedded once, where it first appears."""

    def __init__(self) -> None:
        self._embedded: set[bytes] = set()
        self._room = _PICTURE_BYTES
        self._table_room = _TABLE_CHARACTERS

    def cell(self, value: Any, suffix: str = "") -> _Html:
        attachments = attachments_in(value)
        html = "" if isinstance(value, Attachment) else self._frame(value) or escape(_short.repr(value))
        html += "".join(map(self._attachment, attachments[:_ATTACHMENTS]))
        return _Html(html + _more(len(attachments) - _ATTACHMENTS) + escape(suffix))

    def rows(self, values: Mapping[str, Any]) -> list[tuple[str, _Html]]:
        """A row for each of the first keys. A value that cannot be read does not hide the others."""
        rows = []
        for key in islice(values, _ROWS):
            try:
                rows.append((key, self.cell(values[key])))
            except PerdureError as error:
                rows.append((key, _Html(escape(f"Cannot be read: {error}"))))
        return rows

    def keyed_cell(self, values: Mapping[str, Any]) -> _Html:
        html = "".join(f"<div><b>{escape(key)}</b> {cell}</div>" for key, cell in self.rows(values))
        return _Html(html + _more(len(values) - _ROWS))

    def _frame(self, value: Any) -> str | None:
        """A frame or a series as a table with its size. None for any other value."""
        if (preview := preview_of(value, _CELL)) is None:
            return None
        if self._table_room <= 0:
            return f"A table of {len(value):,} rows, not shown: this view has no room for it"
        html = _grid(preview.headings, preview.rows)
        self._table_room -= len(html)
        return f"{html}<div>{preview.caption}</div>"

    def _attachment(self, attachment: Attachment) -> str:
        caption = escape(described(attachment))
        if attachment.media_type not in COMMON_IMAGES or attachment.data in self._embedded:
            return f"<div>{caption}</div>"
        if len(attachment.data) > self._room:
            return f"<div>{caption}, not shown: this view has no room for it</div>"
        self._embedded.add(attachment.data)
        self._room -= len(attachment.data)
        source = f"data:{attachment.media_type};base64,{base64.b64encode(attachment.data).decode()}"
        style = "max-width:320px;max-height:240px"
        return f'<div><img src="{source}" alt="{escape(display_name(attachment))}" style="{style}"><br>{caption}</div>'


def _more(hidden: int) -> str:
    return f" ({hidden:,} more not shown)" * (hidden > 0)


def _grid(headings: list[str], rows: Iterable[Iterable[object]]) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        texts = (cell if isinstance(cell, _Html) else escape(str(cell)) for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"

    return f"<table>{row('th', headings)}{''.join(row('td', cells) for cells in rows)}</table>"


def _table(title: str, headings: list[str], rows: Iterable[Iterable[object]], hidden: int = 0) -> str:
    rows = list(rows)
    return f"<h4>{title}{_more(hidden)}</h4>{_grid(headings, rows)}" if rows else ""


def _batch_html(batch: Batch) -> str:
    bar = f'<progress value="{batch.completed + len(batch.failed)}" max="{max(batch.total, 1)}"></progress>'
    failures = _grid(["Failed items, by position", "Error"], batch.failures) if batch.failed else ""
    return f"<p><b>{escape(batch.step)}</b> {bar} {batch.summary}</p>{failures}"


def _timeline_row(row: int | Fold, history: Sequence[StepRecord], values: _Values) -> tuple[str, str, str, str]:
    record = history[row.last if isinstance(row, Fold) else row]
    at = f"{record.at:%Y-%m-%d %H:%M:%S}"
    if isinstance(row, Fold):
        return at, row.path, "", _Html(f"{row.remark}; see <code>run.items({escape(repr(row.path))})</code>")
    return at, record.path, record.outcome or record.status, _outcome(record, values)


def _outcome(record: StepRecord, values: _Values) -> str:
    if record.status in ("completed", "answered", "voted"):
        return values.cell(record.result, f" by {record.by}" if record.by else "")
    return f"{record.error or record.detail or ''!s:.300}"


def _wait_row(wait: Mapping[str, Any]) -> tuple[str, str, str]:
    until = f"{moment(wait['until']):%Y-%m-%d %H:%M:%S}" if wait["until"] else ""
    return f"{WAIT_WORDS[wait['kind']]} {wait['name']}", wait["step"], until


def _cancellation(run: _core.RunState) -> str:
    if not (found := run.cancellation()):
        return ""
    at, by, reason = found
    text = f"Cancelled at {moment(at):%Y-%m-%d %H:%M:%S} UTC" + (f" by {by:.200}" if by else "")
    return f"<p>{escape(f'{text}: {reason:.1000}' if reason else text)}</p>"


def question_html(question: Question) -> str:
    run = f" of run <code>{escape(question.run_id)}</code>" if question.run_id else ""
    parts = [
        f"<p>Question <code>{escape(question.id)}</code>{run}</p>",
        f'<p style="white-space:pre-wrap"><b>{escape(shortened(str(question.prompt), 10_000))}</b></p>',
        _Values().keyed_cell(question.data),
    ]
    return f"<div>{''.join(parts)}</div>"


def items_html(batch: Batch, rows: Sequence[tuple[object, str, Any, Any]]) -> str:
    """Each of the first `rows` has an item's index label, status, value and result."""
    values = _Values()
    cells = (
        (short_cell(label, _CELL), status, values.cell(item), values.cell(result) if status == "completed" else "")
        for label, status, item, result in rows
    )
    table = _table("Items", ["Index", "Status", "Item", "Result"], cells, batch.total - len(rows))
    return f"<div>{_batch_html(batch)}{table}</div>"


def run_html(
    run: _core.RunState,
    error: object,
    history: Sequence[StepRecord],
    scope: Mapping[str, Any],
    pending: Sequence[Question],
) -> str:
    values, waits, children = _Values(), run.waiting_for(), run.children() or []
    progress = Progress(run)
    rows = progress.folded(record.path for record in history)
    timeline = (_timeline_row(row, history, values) for row in rows[-_ROWS:])
    questions = ((q.id, f"{q.prompt:.1000}", values.keyed_cell(q.data)) for q in pending[:_LISTED])
    parts = [
        f"<p><b>{escape(run.workflow)}</b> run <code>{escape(run.id)}</code> is <b>{run.status}</b></p>",
        f"<p>Child of run <code>{escape(run.parent)}</code></p>" if run.parent else "",
        _cancellation(run),
        f"<pre>{escape(str(error))}</pre>" if error else "",
        *map(_batch_html, progress.batches.values()),
        svg_of_run(run, progress),
        _table("Open questions", ["Id", "Prompt", "Data"], questions, len(pending) - _LISTED),
        _table("Waiting for", ["What", "Step", "Until (UTC)"], map(_wait_row, waits[:_LISTED]), len(waits) - _LISTED),
        _table("Children", ["Run"], ([child] for child in children[:_LISTED]), len(children) - _LISTED),
        _table("Timeline", ["Time (UTC)", "Step", "Status", "Outcome"], timeline, len(rows) - _ROWS),
        _table("Scope", ["Key", "Value"], values.rows(scope), len(scope) - _ROWS),
    ]
    return f"<div>{''.join(parts)}</div>"
