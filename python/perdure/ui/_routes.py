"""The inbox, the list of runs, and a run's page."""

from __future__ import annotations

import difflib
import re
from typing import Any

from markupsafe import Markup
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .._base.errors import StoreError
from .._runs.questions import PendingResponse
from .._runs.records import Status
from .._runs.run import Run
from .._runs.views import diagram
from .._stores.store import Store
from .._stores.unreadable import collecting_unreadable
from ._answering import RefusedAnswer, form_context, take_answer
from ._guard import read_form
from ._pages import link, page
from ._timeline import Timeline

QUESTIONS, RUNS = 20, 50
_FILTERS = "status", "workflow", "label", "after"


class Routes:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def inbox(self, request: Request) -> Response:
        query, refusal = _query(request, "workflow", "label", "after"), None
        if request.method == "POST":
            then = link(request, "/", **query, answered=1)
            outcome = await take_answer(request, self._store, request.query_params.get("run", ""), then)
            if not isinstance(outcome, RefusedAnswer):
                return outcome
            refusal = outcome
        try:
            with collecting_unreadable(logs=True) as unreadable:
                found = await self._store.apending(**_filter(query), limit=QUESTIONS + 1, after=_place(query["after"]))
        except StoreError:
            if not refusal:
                raise
            found = []  # The page is shown even in an outage, so that the typed answer is not lost.
        cursor = found[QUESTIONS - 1]._cursor if len(found) > QUESTIONS else None
        following = cursor and f"{cursor[0].hex()}-{cursor[1]}"
        context = form_context(request, found[:QUESTIONS], refusal)
        status = refusal.status if refusal else 200
        return await page(
            request, "inbox.html", status, query=query, following=following, unreadable=unreadable, **context
        )

    async def runs(self, request: Request) -> Response:
        query = _query(request, *_FILTERS)
        with collecting_unreadable(logs=True) as unreadable:
            found = await self._store.aruns(
                query["status"] or None,
                **_filter(query),
                limit=RUNS + 1,
                after=query["after"] or None,
                newest_first=True,
            )
        following = found[RUNS - 1].id if len(found) > RUNS else None
        context = {"runs": found[:RUNS], "following": following, "unreadable": unreadable}
        return await page(request, "runs.html", query=query, statuses=Status, **context)

    async def run(self, request: Request) -> Response:
        query, refusal = _query(request, "id", "end"), None
        if query["end"] and not (query["end"].isdecimal() and len(query["end"]) < 19):
            raise HTTPException(400, "This link to a part of the timeline is damaged.")
        if request.method == "POST":
            then = link(request, "/run", id=query["id"], answered=1)
            outcome = await take_answer(request, self._store, query["id"], then)
            if not isinstance(outcome, RefusedAnswer):
                return outcome
            refusal = outcome
        run = await self._store.aget(query["id"])
        context = await run_in_threadpool(_describe, run, int(query["end"]) if query["end"] else None)
        context |= form_context(request, run.pending[:QUESTIONS], refusal)
        return await page(request, "run.html", refusal.status if refusal else 200, query=query, **context)

    async def cancel(self, request: Request) -> Response:
        await read_form(request)
        run = await self._store.acancel(request.query_params.get("id", ""))
        return RedirectResponse(link(request, "/run", id=run.id), 303)


def _describe(run: Run, end: int | None) -> dict[str, Any]:
    picture = Markup(diagram.svg(run._past.outline(), diagram.statuses_of(run._past)))
    try:
        output = {} if run.output is None else {"output": run.output}
    except StoreError as error:
        output = {"output": f"Cannot be read: {error}"}
    return {"run": run, "diagram": picture, "timeline": Timeline(run, end), "output": output, "most_listed": RUNS}


def _query(request: Request, *names: str) -> dict[str, str]:
    """Reads the query and refuses a misspelt filter. Other parameters pass, as mail programs add some to links."""
    query = dict.fromkeys(names, "")
    for name, value in request.query_params.multi_items():
        if name in query and value:
            if query[name] not in ("", value):
                raise HTTPException(400, f"This page takes one {name}. Give it once.")
            query[name] = value
        elif value and difflib.get_close_matches(name.lower(), [*_FILTERS, "limit"], cutoff=0.8):
            raise HTTPException(400, f"This page has no parameter {name!r}. It takes {', '.join(names)}.")
    return query


def _filter(query: dict[str, str]) -> dict[str, Any]:
    key, equals, value = query["label"].partition("=")
    if key.strip() and not equals:
        raise HTTPException(400, "Write a label as key=value, such as team=billing.")
    return {"workflow": query["workflow"].strip() or None, "labels": {key.strip(): value.strip()} if equals else None}


def _place(after: str) -> PendingResponse | None:
    """Stands in for the last question of the page before, which may have been answered since."""
    if not after:
        return None
    if not (parts := re.fullmatch(r"([0-9a-f]{32})-([0-9]{1,19})", after)):
        raise HTTPException(400, "This link to a page of the inbox is damaged.")
    place = PendingResponse("place")
    place._cursor = bytes.fromhex(parts[1]), int(parts[2])
    return place
