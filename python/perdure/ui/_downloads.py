"""Serves attachments. Their content and their names are untrusted."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from .._base.attachments import COMMON_IMAGES, Attachment, digest_of
from .._runs.records import step_record
from .._runs.run import Run
from .._runs.views.attachments import name_of
from .._stores.store import Store
from .._values.traversal import attachments_in
from ._pages import page
from ._showing import Shown, attachment_links

_GONE = "This attachment is no longer there. Its question may have closed, or its value changed. Reload the page."


class Downloads:
    """A link names a value by its `run`, its `source` in that run and its `key`, and an attachment by its `digest`.

    The digest ensures that a link gives the attachment that its page described, or nothing.
    """

    def __init__(self, store: Store) -> None:
        self._store = store

    async def attachment(self, request: Request) -> Response:
        attachments, digest = await self._attachments(request), request.query_params.get("digest")
        found = await run_in_threadpool(lambda: next((a for a in attachments if digest_of(a) == digest), None))
        if found is None:
            raise HTTPException(404, _GONE)
        # Only a picture that cannot hold a script keeps its type. A browser neither renders nor runs the rest.
        is_picture = found.media_type in COMMON_IMAGES
        disposition = "inline" if is_picture and "inline" in request.query_params else "attachment"
        headers = {
            "content-type": found.media_type if is_picture else "application/octet-stream",
            "content-disposition": f"{disposition}; {_filename_parameters(found)}",
            "cross-origin-resource-policy": "same-origin",
        }
        return Response(found.data, headers=headers)

    async def listing(self, request: Request) -> Response:
        """Lists the attachments of a value that has too many for its own page."""
        query = request.query_params
        start, attachments = _number(query.get("start", "0")), await self._attachments(request)
        if start >= len(attachments):
            raise HTTPException(404, _GONE)
        links = await run_in_threadpool(attachment_links, attachments, start)
        item = Shown(query.get("key", ""), attachments=links)
        return await page(request, "attachments.html", run_id=query["run"], source=query["source"], item=item)

    async def _attachments(self, request: Request) -> list[Attachment]:
        query = request.query_params
        run = await self._store.aget(query.get("run", ""))
        return await run_in_threadpool(
            lambda: attachments_in(_values_at(run, query.get("source", "")).get(query.get("key", "")))
        )


def _values_at(run: Run, source: str) -> Mapping[str, Any]:
    """Reads `scope`, `output`, `question:ID`, `writes:N` or `result:N`, where N counts the records of the history."""
    kind, _, which = source.partition(":")
    if kind == "scope":
        return run.scope
    if kind == "output":
        return {"output": run.output}
    if kind == "question":
        return next((question.data for question in run.pending if question.id == which), {})
    if kind in ("writes", "result"):
        index, records = _number(which), run._past.history()
        if index >= len(records):
            return {}
        record = step_record(records[index], run._decode)
        return record.writes if kind == "writes" else record._result
    raise _damaged()


def _number(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19):
        raise _damaged()
    return int(text)


def _damaged() -> HTTPException:
    return HTTPException(400, "This link to an attachment is damaged.")


def _filename_parameters(attachment: Attachment) -> str:
    """The file's name without any folder, in ASCII for old clients and in UTF-8 for the others (RFC 6266)."""
    name = re.sub(r'[/\\:*?"<>|]', "_", name_of(attachment)).strip(". ") or "attachment"
    if "." not in name:
        name += mimetypes.guess_extension(attachment.media_type) or ""
    plain = re.sub(r"[^A-Za-z0-9 ._-]", "_", name)
    return f"filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
