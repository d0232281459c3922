"""The list of runs, with its search and its counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .. import _core
from .._base.errors import NoSuchRun
from .._runs.records import Status
from ._access import access_of
from ._pages import link, page
from ._queries import read_query, selection_of

RUNS = 50
FILTERS = "q", "status", "workflow", "label"


async def runs(request: Request) -> Response:
    return await run_list_page(request, read_query(request, *FILTERS, "after"))


async def run_list_page(request: Request, query: Mapping[str, str], status_if_empty: int = 200) -> Response:
    """A search with no other filter leads straight to the run whose id it is."""
    query = dict.fromkeys((*FILTERS, "after"), "") | dict(query)
    access, is_search = access_of(request), query["q"].strip() and not any(query[name] for name in query if name != "q")
    context: dict[str, Any] = {"runs": [], "following": None, "counts": Counter(), "workflows": [], "error": None}
    for run_id in dict.fromkeys([query["q"], query["q"].strip()]) if is_search else ():
        with suppress(NoSuchRun):
            return RedirectResponse(link(request, "/run", id=(await access.run(run_id)).id), 303)
    try:
        selection = selection_of(query)
        found = await access.runs(selection, RUNS + 1, query["after"])
        same = (
            [run for run in found if _core.searchable(run.id) == _core.searchable(selection.id_part or "")]
            if is_search
            else []
        )
        if len(same) == 1:
            return RedirectResponse(link(request, "/run", id=same[0].id), 303)
        counts = (await access.count(replace(selection, status=None, workflow=None), "runs")).counts
        chosen = [counted for name, counted in counts.items() if selection.workflow in (None, name)]
        following = found[RUNS - 1].id if len(found) > RUNS else None
        context |= {"runs": found[:RUNS], "following": following, "counts": sum(chosen, Counter()), "workflows": counts}
        status = 200 if found else status_if_empty
    except HTTPException as refusal:
        status, context["error"] = refusal.status_code, refusal.detail
    except NoSuchRun:
        status, context["error"] = 404, "The page before this one ended with a run that is gone. Go to the first page."
    retried = request.query_params.get("retried", "")
    return await page(request, "runs.html", status, query=query, statuses=Status, retried=retried, **context)
