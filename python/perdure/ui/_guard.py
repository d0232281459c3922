"""Lets in only those who have the token, and only from the app's own pages."""

from __future__ import annotations

import hmac
from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._base.public import public
from ._pages import link, page, route, set_cookie

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    # With no-referrer, browsers would send our own forms with `Origin: null`.
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(_bytes(given), _bytes(expected))


def _without_token(request: Request) -> list[tuple[str, str]]:
    return [(name, value) for name, value in request.query_params.multi_items() if name != "token"]


def _is_cross_site(request: Request) -> bool:
    headers = request.headers
    if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
        return True
    # Following a link from a chat or a ticket changes nothing, and shows the other site nothing.
    is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("same-origin", "none") and not is_link


async def read_form(request: Request) -> dict[str, str]:
    """A posted form, once its CSRF field has been checked."""
    async with request.form(max_files=0) as posted:
        form = {name: value for name, value in posted.items() if isinstance(value, str)}
    if not (request.scope["perdure.bearer"] or _same(form.get("csrf", ""), request.scope["perdure.csrf"])):
        raise HTTPException(403, "This form is out of date, or came from another site. Reload the page and try again.")
    return form


@public
class Guard:
    """An ASGI app that passes on only the requests that have its `token`, or the cookie that was given for it."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.token = token
        self._app = app
        # These are derived from the token, so that all processes agree on them and no page or cookie holds the token.
        self._session, self._csrf, suffix = (
            hmac.new(_bytes(token), purpose, "sha256").hexdigest() for purpose in (b"session", b"csrf", b"name")
        )
        # Cookies ignore ports, so two inboxes on one host need different names.
        self._cookie = f"perdure_{suffix[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        scope["perdure.root"] = scope.get("root_path", "").rstrip("/")
        await (await self._admit(Request(scope, receive)))(scope, receive, send_guarded)

    async def _admit(self, request: Request) -> ASGIApp:
        offered = request.query_params.get("token")
        query = urlencode(_without_token(request))
        if offered is not None:
            # The token is removed in place, because servers write their access logs from this very scope.
            request.scope["query_string"] = query.encode()
        if _is_cross_site(request):
            return PlainTextResponse("Requests from other sites are refused.", 403)
        path = route(request)
        if path.startswith("/static/"):
            return self._app
        if offered is not None and request.method == "GET":
            if not _same(offered.strip(), self.token.strip()):
                return await self._ask_for_token(request, was_wrong=True)
            target = link(request, path if path in ("/run", "/runs", "/attachment", "/attachments") else "/")
            response = RedirectResponse(f"{target}?{query}" if query else target, 303)
            set_cookie(request, response, self._cookie, self._session)
            return response
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer" and _same(credential, self.token)
        if not (is_bearer or _same(request.cookies.get(self._cookie, ""), self._session)):
            return await self._ask_for_token(request, was_wrong=False)
        request.scope.update({"perdure.csrf": self._csrf, "perdure.bearer": is_bearer})
        return self._app

    async def _ask_for_token(self, request: Request, was_wrong: bool) -> Response:
        response = await page(request, "token.html", 401, was_wrong=was_wrong, kept=_without_token(request))
        response.headers["www-authenticate"] = "Bearer"
        return response
