"""Lets in only those who have the token or whom `authorize=` admits, and only from the app's own pages."""

from __future__ import annotations

import hmac
import inspect
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .._base.errors import InvalidArgument
from .._base.public import public
from .._stores.store import Store
from ._access import Access
from ._pages import link, page, problem, route, set_cookie
from ._posts import is_same, posted_form, typed_texts
from ._viewers import Viewer

Authorize = Callable[[Request], Viewer | Awaitable[Viewer | None] | None]

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    # With no-referrer, browsers would send our own forms with `Origin: null`.
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_LINKABLE = "/run", "/runs", "/question", "/value", "/attachment", "/attachments"
_CSRF_COOKIE = "perdure_csrf"


def _derived(secret: str, purpose: str) -> str:
    key, message = (text.encode(errors="backslashreplace") for text in (secret, purpose))
    return hmac.new(key, message, "sha256").hexdigest()


def _without_token(request: Request) -> list[tuple[str, str]]:
    return [(name, value) for name, value in request.query_params.multi_items() if name != "token"]


def _is_cross_site(request: Request) -> bool:
    headers = request.headers
    if "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host"):
        return True
    # Following a link from a chat or a ticket changes nothing, and shows the other site nothing.
    is_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("same-origin", "none") and not is_link


def _signed_in(request: Request) -> str | None:
    user = request.scope.get("user")
    return (str(getattr(user, "display_name", "") or "") or None) if getattr(user, "is_authenticated", False) else None


@public
class Guard:
    """An ASGI app that passes on the requests that have its `token` or that token's cookie, or that name a viewer."""

    def __init__(self, app: ASGIApp, store: Store, token: str, authorize: Authorize | None) -> None:
        self.token = token
        self._app, self._store, self._authorize = app, store, authorize
        # These are derived from the token, so that all processes agree on them and no page or cookie holds the token.
        self._session, self._csrf = _derived(token, "session"), _derived(token, "csrf")
        # Cookies ignore ports, so two inboxes on one host need different names.
        self._cookie = f"perdure_{_derived(token, 'name')[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        cookies = Response()

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                for cookie in cookies.headers.getlist("set-cookie"):
                    headers.append("set-cookie", cookie)
            await send(message)

        scope["perdure.root"] = scope.get("root_path", "").rstrip("/")
        request = Request(scope, receive)
        try:
            app = await self._admit(request, cookies)
        except HTTPException as error:
            app = await problem(request, error.status_code, error.detail, error.headers)
        await app(scope, receive, send_guarded)

    async def _admit(self, request: Request, cookies: Response) -> ASGIApp:
        """Returns what answers the request. The cookies to send with that are set on `cookies`."""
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
            if self._is_token(offered):
                set_cookie(request, cookies, self._cookie, self._session)
                target = link(request, path if path in _LINKABLE else "/")
                return RedirectResponse(f"{target}?{query}" if query else target, 303)
            if not self._authorize:
                return await self._ask_for_token(request, {}, was_wrong=True)
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer" and is_same(credential, self.token)
        if not (is_bearer or is_same(request.cookies.get(self._cookie, ""), self._session)):
            if self._authorize:
                return await self._admit_viewer(request, self._authorize, cookies)
            # The sign-in form posts back what was typed under an earlier token. Its old CSRF field keeps that from
            # being recorded before the person has seen it again.
            form = await posted_form(request) if request.method == "POST" else {}
            if not self._is_token(form.get("token", "")):
                return await self._ask_for_token(request, form, was_wrong="token" in form)
            set_cookie(request, cookies, self._cookie, self._session)
        access = Access(self._store, _signed_in(request))
        request.scope.update({"perdure.access": access, "perdure.csrf": self._csrf, "perdure.bearer": is_bearer})
        return self._app

    def _is_token(self, offered: str) -> bool:
        return is_same(offered.strip(), self.token.strip())

    async def _admit_viewer(self, request: Request, authorize: Authorize, cookies: Response) -> ASGIApp:
        # The function gets a request without the body, which only the page may read.
        viewer: object = await run_in_threadpool(authorize, Request(request.scope))
        viewer = await viewer if inspect.isawaitable(viewer) else viewer
        if viewer is None:
            raise HTTPException(403, "You have no access to these pages. Sign in to the application, and try again.")
        if not isinstance(viewer, Viewer):
            raise InvalidArgument(f"authorize= must return a Viewer or None, not a {type(viewer).__name__}")
        # The processes of an application need not share a token, so a viewer's CSRF field comes from a cookie.
        if not (secret := request.cookies.get(_CSRF_COOKIE)):
            set_cookie(request, cookies, _CSRF_COOKIE, secret := secrets.token_hex(16))
        access = Access(self._store, viewer.name, dict(viewer.labels or {}), viewer.can_answer, viewer.can_operate)
        csrf = _derived(secret, viewer.name)
        request.scope.update({"perdure.access": access, "perdure.csrf": csrf, "perdure.bearer": False})
        return self._app

    async def _ask_for_token(self, request: Request, form: dict[str, str], was_wrong: bool) -> Response:
        kept = [(name, text) for name, text in form.items() if name not in ("token", "csrf")]
        response = await page(
            request,
            "token.html",
            401,
            was_wrong=was_wrong,
            action=f"?{urlencode(_without_token(request))}" if form else None,
            kept=kept if form else _without_token(request),
            typed=typed_texts(form),
        )
        response.headers["www-authenticate"] = "Bearer"
        return response
