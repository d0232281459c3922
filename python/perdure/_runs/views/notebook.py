"""A run as a notebook shows it."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any

from ... import _core
from ..questions import PendingResponse
from ..records import StepRecord
from .diagram import statuses_of, svg

_ROWS = 50
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200


def _table(title: str, headings: list[str], rows: Iterable[Iterable[object]], hidden: int = 0) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        return (
            "<tr>" + "".join(f'<{tag} style="text-align:left">{escape(str(cell))}</{tag}>' for cell in cells) + "</tr>"
        )

    body, more = "".join(row("td", cells) for cells in rows), f" ({hidden} more not shown)" * (hidden > 0)
    return f"<h4>{title}{more}</h4><table>{row('th', headings)}{body}</table>" if body else ""


def _outcome(record: StepRecord) -> str:
    if record.status in ("completed", "answered"):
        return _short.repr(record.result) + (f" by {record.by}" if record.by else "")
    return f"{record.error or record.detail or ''!s:.300}"


def run_html(
    run: _core.Snapshot,
    error: object,
    history: Sequence[StepRecord],
    scope: Mapping[str, Any],
    pending: Sequence[PendingResponse],
) -> str:
    timeline = ((f"{r.at:%Y-%m-%d %H:%M:%S}", r.path, r.status, _outcome(r)) for r in history[-_ROWS:])
    values = ((key, _short.repr(scope[key])) for key in islice(scope, _ROWS))
    questions = ((question.id, f"{question.prompt:.1000}") for question in pending[:_ROWS])
    parts = [
        f"<p><b>{escape(run.workflow)}</b> run <code>{escape(run.id)}</code> is <b>{run.status}</b></p>",
        f"<pre>{escape(str(error))}</pre>" if error else "",
        svg(run.outline(), statuses_of(run)),
        _table("Open questions", ["Id", "Prompt"], questions, len(pending) - _ROWS),
        _table("Timeline", ["Time (UTC)", "Step", "Status", "Outcome"], timeline, len(history) - _ROWS),
        _table("Scope", ["Key", "Value"], values, len(scope) - _ROWS),
    ]
    return f"<div>{''.join(parts)}</div>"
