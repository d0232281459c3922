"""Reports the runs that a listing or a prune has skipped because they cannot be read."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

from .._base.escaping import one_line
from .._base.log import log

#: The most runs that one report names. The others are counted.
MOST_NAMED = 20
_REPEAT_SECONDS = 3600

# The list of the enclosing `collecting_unreadable`, and whether its runs are logged too.
_collector: ContextVar[tuple[list[str], bool] | None] = ContextVar("perdure_unreadable", default=None)


@contextlib.contextmanager
def collecting_unreadable(*, logs: bool) -> Iterator[list[str]]:
    """Gives a list that gets a message for each run that is skipped inside the block, for showing to a person."""
    messages: list[str] = []
    token = _collector.set((messages, logs))
    try:
        yield messages
    finally:
        _collector.reset(token)


def report_unreadable(store: object, skipped: list[tuple[str, str]]) -> None:
    """Takes each run's id and a message that names it. A store warns of a run once an hour, since pages poll."""
    messages, logs = _collector.get() or ([], True)
    messages.extend(message for _, message in skipped)
    if not (skipped and logs):
        return
    now, earlier = time.monotonic(), vars(store).get("_unreadable_logged_at", {})
    logged_at = {run_id: at for run_id, at in earlier.items() if now - at < _REPEAT_SECONDS}
    new = {run_id: message for run_id, message in skipped if run_id not in logged_at}
    vars(store)["_unreadable_logged_at"] = logged_at | dict.fromkeys(new, now)
    for number, message in enumerate(new.values()):
        log("WARNING" if number < MOST_NAMED else "DEBUG", f"a run is skipped: {one_line(message)}")
    if len(new) > MOST_NAMED:
        log("WARNING", f"{len(new) - MOST_NAMED} more unreadable run(s) are skipped; the level DEBUG names them")
