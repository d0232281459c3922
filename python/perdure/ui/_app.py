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
from .._stores.store import Store
from ._downloads import Downloads
from ._guard import Guard
from ._pages import problem
from ._routes import Routes


def create_app(store: Store, *, token: str | None = None) -> Guard:
    """Makes the web inbox and the run pages, as an ASGI app that can be mounted under any prefix.

    Args:
        store: The store whose runs and questions it shows.
        token: The secret that lets someone read every run, answer and cancel. By default one is generated.

    Returns:
        The app. Its attribute `token` holds the token; open the app with `?token=...`.

    Raises:
        InvalidArgument: `store` is not a `Store`, or the token is blank.
    """
    if not isinstance(store, Store):
        raise InvalidArgument(f"create_app needs a store, such as SqlStore(url), not {type(store).__name__}")
    if token is not None and not (isinstance(token, str) and token.strip()):
        raise InvalidArgument("the token must be a str that is not blank; leave it out to have one generated")
    pages, downloads = Routes(store), Downloads(store)
    # Ids travel in the query: in a path, browsers and proxies would rewrite their slashes and dots.
    routes = [
        Route("/", pages.inbox, methods=["GET", "POST"]),
        Route("/runs", pages.runs),
        Route("/run", pages.run, methods=["GET", "POST"]),
        Route("/cancel", pages.cancel, methods=["POST"]),
        Route("/attachment", downloads.attachment),
        Route("/attachments", downloads.listing),
        Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
    ]
    app = Starlette(routes=routes, exception_handlers={PerdureError: _explain, HTTPException: _explain})
    return Guard(app, token or secrets.token_urlsafe(32))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return await problem(request, error.status_code, error.detail)
    status = 404 if isinstance(error, NoSuchRun) else 400 if isinstance(error, InvalidArgument) else 503
    return await problem(request, status, str(error))
