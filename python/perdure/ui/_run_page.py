"""A run's page."""

from __future__ import annotations

from typing import Any

from markupsafe import Markup
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from .._base.errors import NoSuchRun, StoreError
from .._runs.run import Run
from .._runs.views.batches import Progress
from .._runs.views.diagram import svg_of_run
from ._access import Selection, access_of
from ._answering import card_context, serve_questions
from ._cards import Card, with_card
from ._inbox import QUESTIONS
from ._pages import page
from ._queries import read_query, whole_number
from ._recorded_calls import RecordedCalls
from ._run_list import run_list_page
from ._timeline import Timeline

MOST_LISTED = 50


async def run_page(request: Request) -> Response:
    access, query = access_of(request), read_query(request, "id", "end", "child", "calls", "unfold")
    end = whole_number(query["end"], "a part of the timeline") if query["end"] else None
    calls = whole_number(query["calls"], "a part of the recorded calls") if query["calls"] else None
    first_child = whole_number(query["child"] or "0", "a run's children")

    async def render(status: int, special: Card | None) -> Response:
        try:
            run = await access.run(query["id"], with_values=True)
        except NoSuchRun:
            if special or not query["id"].strip():
                raise
            return await run_list_page(request, {"q": query["id"]}, 404)
        context = await run_in_threadpool(_describe, run, end, calls, bool(query["unfold"]))
        ids = run.children[first_child : first_child + MOST_LISTED]
        found = {each.id: each for each in await access.runs(Selection(ids=tuple(ids)), len(ids))} if ids else {}
        context |= {"children": [(id, found.get(id)) for id in ids], "first_child": first_child}
        context |= card_context(request, with_card(run.pending[:QUESTIONS], special), query)
        return await page(request, "run.html", status, retried=request.query_params.get("retried", ""), **context)

    return await serve_questions(request, query["id"], query, render)


def _describe(run: Run, end: int | None, calls: int | None, is_unfolded: bool) -> dict[str, Any]:
    progress = Progress(run._past)
    picture = Markup(svg_of_run(run._past, progress))
    try:
        output = {} if run.output is None else {"output": run.output}
    except StoreError as error:
        output = {"output": f"Cannot be read: {error}"}
    return {
        "run": run,
        "diagram": picture,
        "batches": list(progress.batches.values()),
        "timeline": Timeline(run, end, None if is_unfolded else progress),
        "calls": RecordedCalls(run, calls),
        "output": output,
        "can_retry": run._state.can_be_retried(),
        "can_cancel": run.status != "completed" and not run._state.is_unwinding(),
        "most_listed": MOST_LISTED,
    }
