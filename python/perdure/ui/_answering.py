"""Takes a posted answer, and shows a single question."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .._base.errors import AlreadyAnswered, InvalidAnswer, NoSuchPending, NoSuchRun, QuestionExpired, StoreError
from .._base.log import log_exception
from ._access import access_of
from ._cards import Card
from ._forms import FormErrors
from ._pages import link, page, route
from ._posts import LONGEST_NAME, OUT_OF_DATE, is_current, name_of_sender, posted_form, remember_name
from ._queries import read_query

#: Renders a page with a status, and with a card that must be on it.
Render = Callable[[int, Card | None], Awaitable[Response]]

_NOT_RECORDED = "Your answer was not recorded."
_OUTAGE = "The database did not reply, so your answer may not have been recorded. Sending it again does no harm."


def card_context(request: Request, cards: list[Card], query: Mapping[str, str]) -> dict[str, Any]:
    """What the template of cards needs. Their forms come back to the same page, with its `query`."""
    name = name_of_sender(request)
    for card in cards:
        card.viewer = card.viewer or card.sender or name
    return {"cards": cards, "query": query, "name": name, "longest_name": LONGEST_NAME}


async def serve_questions(request: Request, run_id: str, query: Mapping[str, str], render: Render) -> Response:
    """Serves a page that has questions, and takes the answers that its forms post.

    The page's script asks for the one card. Without it an answer leads back to the page, where its card then stands.
    """
    question_id = request.query_params.get("question", "")
    if request.method == "POST":
        status, card = await _take_answer(request, run_id, question_id)
    elif question_id:
        sender = name_of_sender(request) if "answered" in request.query_params else None
        status, card = 200, Card(run_id, question_id, await access_of(request).question(run_id, question_id), sender)
    else:
        return await render(200, None)
    if "perdure-card" in request.headers:
        response = await page(request, "cards.html", status, **card_context(request, [card], query))
        response.headers["perdure-card"] = card.state
    elif request.method == "POST" and status == 200:
        target = link(request, route(request), **query, run=run_id, question=question_id, answered=1)
        response = RedirectResponse(f"{target}#{card.key}", 303)
    else:
        try:
            response = await render(status, card)
        except (StoreError, NoSuchRun):
            if not card.posted:
                raise
            response = await _alone(request, status, card)
    if request.method == "POST" and card.sender:
        remember_name(request, response, card.sender)
    return response


async def question_page(request: Request) -> Response:
    run_id = read_query(request, "run")["run"]

    async def render(status: int, card: Card | None) -> Response:
        card = card or Card(run_id, "", None)
        return await _alone(request, 404 if status == 200 and card.state == "gone" else status, card)

    return await serve_questions(request, run_id, {}, render)


async def _alone(request: Request, status: int, card: Card) -> Response:
    return await page(request, "question.html", status, **card_context(request, [card], {}))


async def _take_answer(request: Request, run_id: str, question_id: str) -> tuple[int, Card]:
    access, form = access_of(request), await posted_form(request)
    access.require("answer")
    card = Card(
        run_id, question_id, None, viewer=(by := name_of_sender(request, form)), posted=form, refusal=_NOT_RECORDED
    )

    async def read_question() -> None:
        found = await access.question(run_id, question_id)
        # The run may have been deleted since the page was made, and its id given to another.
        card.question = found if found and form.get("asked") in (None, Card.of(found).nonce) else None

    try:
        await read_question()
        if not is_current(request, form):
            card.refusal = f"{OUT_OF_DATE} Check your answer, and send it again."
            return 403, card
        if card.question is None:
            return 409, card
        status = await _record(request, card, by)
        await read_question()
    except StoreError as error:
        log_exception(f"an answer for run {run_id!r} may not have been recorded", error, "WARNING")
        card.refusal = _OUTAGE
        return 503, card
    return (200, Card(run_id, question_id, card.question, by)) if status == 200 else (status, card)


async def _record(request: Request, card: Card, by: str) -> int:
    """Returns the response's status, and notes on the card what is wrong with its form."""
    access, errors = access_of(request), {}
    if not (access.name or 0 < len(by) <= LONGEST_NAME):
        errors["by"] = f"Give your name, in up to {LONGEST_NAME} characters. It is kept with the answer."
    if not (card.question and (form := await run_in_threadpool(lambda: card.form))):
        return 409
    try:
        value = await run_in_threadpool(form.answer, card.posted)
        if not errors:
            await access.answer(card.question, value, by)
            return 200
    except FormErrors as error:
        errors |= error.messages
        card.refusal = f"{_NOT_RECORDED} {error.remark}".strip()
    except InvalidAnswer:
        card.refusal = f"{_NOT_RECORDED} It does not fit the question, which may have changed."
    except (AlreadyAnswered, QuestionExpired, NoSuchPending, NoSuchRun):
        return 409
    card.errors = errors
    return 422 if card.state == "open" else 409
