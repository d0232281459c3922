"""Counts, retries and erases runs."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal

from .. import _core
from .._base import checks
from .._base.checks import Duration
from .._base.public import public
from .._bridge import Waiter
from .._runs.protocols import RunStore
from .selection import Filter, Labels, search


@public
@dataclass(frozen=True)
class Stats:
    """What `store.stats` has counted.

    Attributes:
        counts: The number of runs for each workflow's name and status, as in `counts["claims"]["queued"]`. Under a
            workflow, a status without runs reads as 0.
        open_questions: The number of questions that can be answered.
        oldest_due: How long the run that has been due longest has waited for a worker or a limit. It is None if no
            run is due.
    """

    counts: dict[str, Counter[str]]
    open_questions: int
    oldest_due: timedelta | None

    @property
    def by_status(self) -> Counter[str]:
        """The number of runs with each status, over all workflows."""
        return sum(self.counts.values(), Counter())


async def count_runs(
    store: RunStore, waiter: Waiter, which: Filter, wanted: Literal["all", "runs", "questions"] = "all"
) -> Stats:
    """What is not `wanted` may be left at zero."""
    if which is None:
        return Stats({}, 0, None)
    found = await search(store, waiter, _core.StoreClient.stats, which, wanted)
    counts: dict[str, Counter[str]] = {}
    for tally in sorted(found["tallies"], key=lambda tally: (tally["workflow"], tally["status"])):
        counts.setdefault(tally["workflow"], Counter())[tally["status"]] = tally["count"]
    age = found["oldest_due"]
    return Stats(counts, found["open_questions"], None if age is None else timedelta(milliseconds=age))


async def retry_runs(
    store: RunStore,
    waiter: Waiter,
    run_id: str | None,
    which: Filter,
    since: datetime | Duration | None,
) -> int:
    run_id = checks.optional_text("run_id", run_id)
    if isinstance(since, date):
        earliest: int | None = checks.epoch_millis("since", since) - 1
    else:
        earliest = None if since is None else _core.now() - checks.millis("since", since)
    if which is None:
        return 0
    return int(await search(store, waiter, _core.StoreClient.retry, run_id, which | {"updated_since": earliest}))


async def erase_runs(store: RunStore, waiter: Waiter, labels: Labels) -> int:
    return int(await search(store, waiter, _core.StoreClient.erase, checks.labels(labels)))
