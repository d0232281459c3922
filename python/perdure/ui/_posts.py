"""Reads a posted form, and knows who sent it."""

from __future__ import annotations

import hmac
from collections.abc import Mapping
from urllib.parse import quote, unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ._access import access_of
from ._pages import set_cookie

LONGEST_NAME = 100
OUT_OF_DATE = "This form was out of date, or came from another site, so nothing was changed."
_NAME_COOKIE, _YEAR = "perdure_name", 365 * 86400
_LARGEST_FIELD = 16 * 2**20


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="backslashreplace"), expected.encode(errors="backslashreplace"))


async def posted_form(request: Request) -> dict[str, str]:
    """The form's fields. They are kept with the request, since its body can be read only once."""
    if "perdure.form" not in request.scope:
        async with request.form(max_files=0, max_part_size=_LARGEST_FIELD) as posted:
            texts = {name: value.replace("\r\n", "\n") for name, value in posted.items() if isinstance(value, str)}
        request.scope["perdure.form"] = texts
    form: dict[str, str] = request.scope["perdure.form"]
    return form


def is_current(request: Request, form: Mapping[str, str]) -> bool:
    """Whether the form has the CSRF field of this visitor's pages. A script with the token needs none."""
    return request.scope["perdure.bearer"] or is_same(form.get("csrf", ""), request.scope["perdure.csrf"])


async def checked_form(request: Request) -> dict[str, str]:
    if not is_current(request, form := await posted_form(request)):
        raise HTTPException(403, f"{OUT_OF_DATE} Reload the page and try again.")
    return form


def typed_texts(form: Mapping[str, str]) -> list[tuple[str, str]]:
    """What a person has put into a form, by label, for when the form itself cannot be shown again."""
    typed = []
    for name, text in form.items():
        kind, _, key = name.partition(".")
        if kind in ("value", "argument", "reason") and text.strip():
            label = (key or kind).replace("_", " ").capitalize()
            typed.append(
                ("Answer", {"true": "Yes", "false": "No"}.get(text, text)) if name == "value" else (label, text)
            )
    return typed


def name_of_sender(request: Request, form: Mapping[str, str] | None = None) -> str:
    """The verified name, or else the one in the form, or without a form the one that was typed last."""
    typed = unquote(request.cookies.get(_NAME_COOKIE, "")) if form is None else form.get("by", "")
    return access_of(request).name or typed.strip()


def remember_name(request: Request, response: Response, name: str) -> None:
    if name and not access_of(request).name:
        set_cookie(request, response, _NAME_COOKIE, quote(name, safe="", errors="replace"), _YEAR)
