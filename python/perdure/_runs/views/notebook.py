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
from .attachments import described, name_of
from .diagram import svg_of_run
from .waits import WAIT_WORDS

_ROWS, _ATTACHMENTS = 50, 20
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

    def cell(self, value: Any, suffix: str = "") -> _Html:
        attachments = attachments_in(value)
        html = "" if isinstance(value, Attachment) else escape(_short.repr(value))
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
        return f'<div><img src="{source}" alt="{escape(name_of(attachment))}" style="{style}"><br>{caption}</div>'


def _more(hidden: int) -> str:
    return f" ({hidden} more not shown)" * (hidden > 0)


def _table(title: str, headings: list[str], rows: Iterable[Iterable[object]], hidden: int = 0) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        texts = (cell if isinstance(cell, _Html) else escape(str(cell)) for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f"<h4>{title}{_more(hidden)}</h4><table>{row('th', headings)}{body}</table>" if body else ""


def _outcome(record: StepRecord, values: _Values) -> str:
    if record.status in ("completed", "answered", "voted"):
        return values.cell(record.result, f" by {record.by}" if record.by else "")
    return f"{record.error or record.detail or ''!s:.300}"


def _wait_row(wait: Mapping[str, Any]) -> tuple[str, str, str]:
    until = f"{moment(wait['until']):%Y-%m-%d %H:%M:%S}" if wait["until"] else ""
    return f"{WAIT_WORDS[wait['kind']]} {wait['name']}", wait["step"], until


def _cancellation(run: _core.Snapshot) -> str:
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


def run_html(
    run: _core.Snapshot,
    error: object,
    history: Sequence[StepRecord],
    scope: Mapping[str, Any],
    pending: Sequence[Question],
) -> str:
    values, waits, children = _Values(), run.waiting_for(), run.children() or []
    timeline = (
        (f"{r.at:%Y-%m-%d %H:%M:%S}", r.path, r.outcome or r.status, _outcome(r, values)) for r in history[-_ROWS:]
    )
    questions = ((q.id, f"{q.prompt:.1000}", values.keyed_cell(q.data)) for q in pending[:_ROWS])
    parts = [
        f"<p><b>{escape(run.workflow)}</b> run <code>{escape(run.id)}</code> is <b>{run.status}</b></p>",
        f"<p>Child of run <code>{escape(run.parent)}</code></p>" if run.parent else "",
        _cancellation(run),
        f"<pre>{escape(str(error))}</pre>" if error else "",
        svg_of_run(run),
        _table("Open questions", ["Id", "Prompt", "Data"], questions, len(pending) - _ROWS),
        _table("Waiting for", ["What", "Step", "Until (UTC)"], map(_wait_row, waits[:_ROWS]), len(waits) - _ROWS),
        _table("Children", ["Run"], ([child] for child in children[:_ROWS]), len(children) - _ROWS),
        _table("Timeline", ["Time (UTC)", "Step", "Status", "Outcome"], timeline, len(history) - _ROWS),
        _table("Scope", ["Key", "Value"], values.rows(scope), len(scope) - _ROWS),
    ]
    return f"<div>{''.join(parts)}</div>"
