"""The inbox, and what its script asks for to keep it up to date."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .._runs.questions import PendingResponse
from ._access import access_of
from ._answering import card_context, serve_questions
from ._cards import Card, with_card
from ._pages import link, page
from ._queries import read_query, selection_of

QUESTIONS = 20
_QUERY = "workflow", "label", "after"


@dataclass
class _Listing:
    questions: list[PendingResponse] = field(default_factory=list)
    count: int = 0
    #: The value of `after` for the next page, if there is one.
    following: str | None = None


async def _listing(request: Request, query: Mapping[str, str]) -> _Listing:
    access, selection = access_of(request), selection_of(query)
    found = await access.pending(selection, QUESTIONS + 1, _place(query["after"]))
    cursor = found[QUESTIONS - 1]._cursor if len(found) > QUESTIONS else None
    count = (await access.count(selection, "questions")).open_questions if cursor or query["after"] else len(found)
    return _Listing(found[:QUESTIONS], count, cursor and f"{cursor[0].hex()}-{cursor[1]}")


async def inbox(request: Request) -> Response:
    query = read_query(request, *_QUERY)

    async def render(status: int, special: Card | None) -> Response:
        try:
            listing, error = await _listing(request, query), None
        except HTTPException as refusal:
            listing, error, status = _Listing(), refusal.detail, refusal.status_code
        context = card_context(request, with_card(listing.questions, special), query)
        return await page(request, "inbox.html", status, listing=listing, error=error, **context)

    return await serve_questions(request, request.query_params.get("run", ""), query, render)


async def updates(request: Request) -> Response:
    """Says which questions the inbox with this query has now, or with `id` a run's page. It decodes none of them."""
    query = read_query(request, *_QUERY, "id")
    if run_id := query.pop("id"):
        run = await access_of(request).run(run_id)
        listing, path, query = _Listing(run.pending[:QUESTIONS], len(run.pending)), "/run", {"id": run_id}
        version = run.updated_at.isoformat()
    else:
        listing, path, version = await _listing(request, query), "/", None

    def describe(card: Card) -> dict[str, str]:
        address = link(request, path, **query, run=card.run_id, question=card.question_id)
        return {"key": card.key, "version": card.version, "address": address}

    return JSONResponse(
        {
            "cards": [describe(Card.of(question)) for question in listing.questions],
            "count": listing.count,
            "next": listing.following and link(request, path, **query | {"after": listing.following}),
            "version": version,
            "csrf": request.scope["perdure.csrf"],
        }
    )


def _place(after: str) -> PendingResponse | None:
    """Stands in for the last question of the page before, which may have been answered since."""
    if not after:
        return None
    if not (parts := re.fullmatch(r"([0-9a-f]{32})-([0-9]{1,19})", after)):
        raise HTTPException(400, "This link to a page of the inbox is damaged.")
    place = PendingResponse("place")
    place._cursor = bytes.fromhex(parts[1]), int(parts[2])
    return place
