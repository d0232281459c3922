"""Builds the web app from its routes and its access check."""

from __future__ import annotations

import secrets
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from .._base.errors import InvalidArgument, NoSuchRun, PerdureError
from .._base.log import log
from .._stores.store import Store
from . import _downloads
from ._access import access_of
from ._answering import question_page
from ._guard import Authorize, Guard
from ._inbox import inbox, updates
from ._operating import cancel, retry
from ._pages import problem
from ._run_list import runs
from ._run_page import run_page


def create_app(store: Store, authorize: Authorize | None = None, *, token: str | None = None) -> Guard:
    """Makes the web inbox and the run pages, as an ASGI app that can be mounted under any prefix.

    Args:
        store: The store whose runs and questions it shows.
        authorize: A function, sync or async, from Starlette's request to a `Viewer`, or to None to refuse. It is asked
            about each request that lacks the token.
        token: The secret that lets someone read every run, answer, cancel and retry. By default one is generated.

    Returns:
        The app. Its attribute `token` holds the token; open the app with `?token=...`.

    Raises:
        InvalidArgument: `store` is not a `Store`, `authorize` is not a function, or the token is blank.
    """
    if not isinstance(store, Store):
        raise InvalidArgument(f"create_app needs a store, such as SqlStore(url), not {type(store).__name__}")
    if authorize is not None and not callable(authorize):
        raise InvalidArgument(f"authorize= takes a function of the request, not a {type(authorize).__name__}")
    if token is not None and not (isinstance(token, str) and token.strip()):
        raise InvalidArgument("the token must be a str that is not blank; leave it out to have one generated")
    # Ids travel in the query: in a path, browsers and proxies would rewrite their slashes and dots.
    routes = [
        Route("/", inbox, methods=["GET", "POST"]),
        Route("/question", question_page, methods=["GET", "POST"]),
        Route("/updates", updates),
        Route("/runs", runs),
        Route("/run", run_page, methods=["GET", "POST"]),
        Route("/cancel", cancel, methods=["POST"]),
        Route("/retry", retry, methods=["POST"]),
        Route("/value", _downloads.whole_value),
        Route("/attachment", _downloads.attachment),
        Route("/attachments", _downloads.listing),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    app = Starlette(routes=routes, exception_handlers={PerdureError: _explain, HTTPException: _explain})
    return Guard(app, store, token or secrets.token_urlsafe(32), authorize)


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return await problem(request, error.status_code, error.detail, error.headers)
    if isinstance(error, NoSuchRun):
        return await problem(request, 404, "There is no run with this id. It may have been deleted.")
    if isinstance(error, InvalidArgument):
        return await problem(request, 400, "This link or form holds a value that cannot be used.")
    log("WARNING", f"a page of the inbox cannot be shown: {error}")
    message = "The database did not reply, or what it holds cannot be read. Try again in a moment."
    return await problem(request, 503, message, cause=str(error) if access_of(request).sees_causes else "")
