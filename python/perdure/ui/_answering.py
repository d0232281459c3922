"""Takes a posted answer, and knows who gave it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .._base.errors import InvalidAnswer, InvalidArgument, PerdureError, StoreError
from .._runs.questions import PendingResponse
from .._stores.store import Store
from ._forms import answer_of, fields_of
from ._guard import read_form
from ._pages import set_cookie

_NAME_COOKIE, _YEAR, _LONGEST_NAME = "perdure_name", 365 * 86400, 100


@dataclass
class RefusedAnswer:
    """An answer that was not recorded, with what had been typed."""

    run_id: str
    question_id: str
    form: dict[str, str]
    message: str
    status: int

    def is_of(self, question: PendingResponse) -> bool:
        return (question.run_id, question.id) == (self.run_id, self.question_id)

    @property
    def typed(self) -> dict[str, str]:
        return {name.removeprefix("value."): text for name, text in self.form.items() if name.startswith("value")}


def _signed_in(request: Request) -> str | None:
    user = request.scope.get("user")
    return str(getattr(user, "display_name", "") or "") if getattr(user, "is_authenticated", False) else None


def form_context(request: Request, questions: list[PendingResponse], refusal: RefusedAnswer | None) -> dict[str, Any]:
    """What the template of questions needs."""
    name = refusal.form.get("by", "") if refusal else unquote(request.cookies.get(_NAME_COOKIE, ""))
    return {
        "questions": [(q, fields_of(q.schema), refusal if refusal and refusal.is_of(q) else None) for q in questions],
        "orphan": refusal if refusal and not any(map(refusal.is_of, questions)) else None,
        "user": _signed_in(request),
        "name": name,
        "answered": "answered" in request.query_params,
    }


async def take_answer(request: Request, store: Store, run_id: str, then: str) -> Response | RefusedAnswer:
    form, question_id = await read_form(request), request.query_params.get("question", "")
    user = _signed_in(request)
    by = user or form.get("by", "").strip()
    try:
        if not 0 < len(by) <= _LONGEST_NAME and not user:
            raise InvalidAnswer(f"Give your name, in up to {_LONGEST_NAME} characters. It is kept with the answer.")
        question = next((q for q in (await store.aget(run_id)).pending if q.id == question_id), None)
        value = answer_of(question.schema, form) if question else _late_answer(form)
        await store.acomplete(run_id, question_id, value, by)
    except PerdureError as error:
        is_invalid = isinstance(error, InvalidAnswer | InvalidArgument)
        status = 422 if is_invalid else 503 if isinstance(error, StoreError) else 409
        return RefusedAnswer(run_id, question_id, form, str(error), status)
    response = RedirectResponse(then, 303)
    if not user:
        set_cookie(request, response, _NAME_COOKIE, quote(by, safe="", errors="replace"), _YEAR)
    return response


def _late_answer(form: dict[str, str]) -> Any:
    """Reads an answer to a closed question by the form's schema, so the store can tell a repeat from a conflict."""
    try:
        return answer_of(json.loads(form.get("schema", "{}")), form)
    except InvalidAnswer:
        raise
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise HTTPException(400, "This form is damaged. Reload the page and try again.") from None
