"""Cancels and retries runs."""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .._base.errors import RunConflict
from ._access import access_of
from ._pages import link
from ._posts import LONGEST_NAME, checked_form, name_of_sender, remember_name
from ._queries import read_query, selection_of
from ._run_list import FILTERS


async def cancel(request: Request) -> Response:
    access, form = access_of(request), await checked_form(request)
    by = access.name or name_of_sender(request, form)[:LONGEST_NAME]
    run = await access.cancel(request.query_params.get("id", ""), by or None, form.get("reason", "").strip() or None)
    response = RedirectResponse(link(request, "/run", id=run.id), 303)
    remember_name(request, response, by)
    return response


async def retry(request: Request) -> Response:
    """Retries the run `id`, or else the failed runs that the list shows with these filters."""
    await checked_form(request)
    query = read_query(request, *FILTERS)
    run_id, selection = request.query_params.get("id"), selection_of(query)
    if selection.status not in (None, "failed", "compensating"):
        raise HTTPException(400, "Only runs that have failed can be retried.")
    try:
        count = await access_of(request).retry(run_id, selection)
    except RunConflict:
        raise HTTPException(
            409, "This run's finished steps were undone, so it cannot go on. Start a new one."
        ) from None
    target = (
        link(request, "/runs", **query, retried=count)
        if run_id is None
        else link(request, "/run", id=run_id, retried=count)
    )
    return RedirectResponse(target, 303)
