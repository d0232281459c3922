"""Templates, links and cookies, under whatever prefix the app is mounted at."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from .._stores.unreadable import MOST_NAMED
from . import _showing, _times

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("perdure.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(most_named=MOST_NAMED)
_templates.filters.update(
    cut=_showing.cut, entries=_showing.entries, relative=_times.relative, clock=_times.clock, duration=_times.duration
)


def route(request: Request) -> str:
    """The path within the app."""
    return str(request.scope["path"].removeprefix(request.scope["perdure.root"]) or "/")


def link(request: Request, path: str, /, **query: object) -> str:
    encoded = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return quote(request.scope["perdure.root"] + path) + (f"?{encoded}" if encoded else "")


def set_cookie(request: Request, response: Response, name: str, value: str, max_age: int | None = None) -> None:
    path, secure = quote(request.scope["perdure.root"]) or "/", request.scope.get("scheme") == "https"
    response.set_cookie(name, value, max_age, path=path, secure=secure, httponly=True, samesite="lax")


async def page(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    context.update(link=partial(link, request), here=route(request))
    context.update(csrf=request.scope.get("perdure.csrf"), access=request.scope.get("perdure.access"))
    # Rendering decodes stored values, so it runs in a thread and does not block the event loop.
    html = await run_in_threadpool(_templates.get_template(template).render, context)
    # Stored text may hold lone surrogates.
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


async def problem(
    request: Request, status: int, message: str, headers: Mapping[str, str] | None = None, cause: str = ""
) -> Response:
    title = HTTPStatus(status).phrase
    response = await page(request, "problem.html", status, title=title, message=message, cause=cause)
    response.headers.update(headers or {})
    return response
