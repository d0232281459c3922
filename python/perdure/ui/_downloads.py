"""Serves one value of a run: whole, or its attachments, whose content and names are untrusted.

A link names the value by its `run`, its `source` in that run and its `key`, and an attachment by its `digest`.
"""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from .._base.attachments import COMMON_IMAGES, Attachment, digest_of
from .._runs.records import step_record
from .._runs.run import Run
from .._runs.views.attachments import display_name
from ._access import access_of
from ._pages import page
from ._queries import whole_number
from ._recorded_calls import values_of
from ._showing import WHOLE, Shown, attachment_links, pictures_and_files, shown

T = TypeVar("T")

_DAMAGED = "This link to a value is damaged."
_GONE = "This is no longer there. Its question may have closed, or its value changed. Reload the page."


async def attachment(request: Request) -> Response:
    """The digest ensures that a link gives the attachment that its page described, or nothing."""
    attachments, digest = await _read(request, pictures_and_files), request.query_params.get("digest")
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


async def listing(request: Request) -> Response:
    """Lists the attachments of a value that has too many for its own page."""
    start = whole_number(request.query_params.get("start", "0"), "an attachment")
    if start >= len(attachments := await _read(request, pictures_and_files)):
        raise HTTPException(404, _GONE)
    links = await run_in_threadpool(attachment_links, attachments, start)
    return await _value_page(request, Shown(request.query_params.get("key", ""), attachments=links))


async def whole_value(request: Request) -> Response:
    """Shows a value that its own page has cut."""
    key = request.query_params.get("key", "")
    return await _value_page(request, await _read(request, lambda value: shown(key, value, WHOLE)))


async def _value_page(request: Request, item: Shown) -> Response:
    query = request.query_params
    return await page(request, "value.html", run_id=query["run"], source=query["source"], item=item)


async def _read(request: Request, convert: Callable[[Any], T]) -> T:
    query = request.query_params
    if not query.get("run"):
        raise HTTPException(400, _DAMAGED)
    run = await access_of(request).run(query["run"], with_values=True)

    def read() -> T:
        if (key := query.get("key", "")) not in (values := _values_at(run, query.get("source", ""))):
            raise HTTPException(404, _GONE)
        return convert(values[key])

    return await run_in_threadpool(read)


def _values_at(run: Run, source: str) -> Mapping[str, Any]:
    """Reads `scope`, `output`, `question:ID`, `answered:ID`, `arguments:ID`, `writes:N`, `result:N` or `call:N`.

    N counts the records of the history, or the recorded calls. Only `question` needs its question to be open.
    """
    kind, _, which = source.partition(":")
    if kind == "scope":
        return run.scope
    if kind == "output":
        return {"output": run.output}
    if kind in ("question", "answered", "arguments"):
        if (question := run._question(which)) is None or (kind == "question" and not question._is_open):
            return {}
        return question.data["arguments"] if kind == "arguments" and question.arguments_schema else question.data
    if kind == "call":
        index = whole_number(which, "a value")
        return values_of(run.checkpoints[index]) if index < len(run.checkpoints) else {}
    if kind in ("writes", "result"):
        index, records = whole_number(which, "a value"), run._past.history()
        if index >= len(records):
            return {}
        record = step_record(records[index], run._decode)
        return record.writes if kind == "writes" else record._result
    raise HTTPException(400, _DAMAGED)


def _filename_parameters(attachment: Attachment) -> str:
    """The file's name without any folder, in ASCII for old clients and in UTF-8 for the others (RFC 6266)."""
    name = re.sub(r'[/\\:*?"<>|]', "_", display_name(attachment)).strip(". ") or "attachment"
    if "." not in name:
        name += mimetypes.guess_extension(attachment.media_type) or ""
    plain = re.sub(r"[^A-Za-z0-9 ._-]", "_", name)
    return f"filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
