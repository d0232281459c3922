"""Reads a link's parameters."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request

from .._runs.records import Status
from ._access import Selection

_FILTERS = "status", "workflow", "label", "after", "limit"
_LONGEST_TEXT = 512


def read_query(request: Request, *names: str) -> dict[str, str]:
    """Reads the query and refuses a misspelt filter. Other parameters pass, as mail programs add some to links."""
    query = dict.fromkeys(names, "")
    for name, value in request.query_params.multi_items():
        if name in query and value:
            if query[name] not in ("", value):
                raise HTTPException(400, f"This page takes one {name}. Give it once.")
            query[name] = value
        elif value and difflib.get_close_matches(name.lower(), _FILTERS, cutoff=0.8):
            raise HTTPException(400, f"This page has no parameter “{name}”. It takes {', '.join(names)}.")
    return query


def selection_of(query: Mapping[str, str]) -> Selection:
    """The runs that a page's filters select. It raises `HTTPException` with words for the person who typed them."""
    status, workflow, label, part = (query.get(name, "").strip() for name in ("status", "workflow", "label", "q"))
    if any(
        len(text.encode(errors="replace")) > _LONGEST_TEXT or "\0" in text
        for text in (workflow, part, *label.split("=", 1))
    ):
        raise HTTPException(400, "That is too long, or has a character that no id, name or label can have.")
    if status and status.lower() not in list(Status):
        raise HTTPException(400, f"There is no status “{status}”. Choose one of {', '.join(Status)}.")
    parts = re.fullmatch(r"(.+?)\s*=\s*(.+)", label, re.DOTALL)
    if label and not parts:
        raise HTTPException(400, "Write a label as key=value, such as team=billing.")
    return Selection(status.lower() or None, workflow or None, {parts[1]: parts[2]} if parts else {}, part or None)


def whole_number(text: str, what: str) -> int:
    if not (text.isdecimal() and len(text) < 19):
        raise HTTPException(400, f"This link to {what} is damaged.")
    return int(text)
