"""Lists and prunes the runs, questions and conversations that a filter selects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from .._base import checks
from .._base.checks import Duration, Names, flag, text
from .._base.errors import InvalidArgument
from .._base.log import log
from .._bridge import Waiter
from .._runs.protocols import RunStore
from .._runs.questions import PendingResponse, Questions
from .._runs.records import Status
from .._runs.run import Run, Runs
from .unreadable import report_unreadable

Labels = Mapping[str, str] | None
# The conditions by which Rust selects runs. None stands for conditions that no run can meet.
Filter = dict[str, Any] | None
_CONVERSATION = "perdure/conversation"
_LONGEST_ID = 512
_ENDED = "completed", "failed", "cancelled"


async def list_runs(store: RunStore, waiter: Waiter, which: Filter, limit: int | None, after: Run | str | None) -> Runs:
    if which is None:
        return Runs()
    if after is None or isinstance(after, Run):
        cursor = after._state.cursor if after else None
    else:
        cursor = await _cursor_of(store, waiter, after)
    states = await search(store, waiter, _core.StoreClient.runs, which, cursor, _limit(limit))
    return Runs(Run(state, store) for state in states)


async def list_pending(
    store: RunStore, waiter: Waiter, which: Filter, limit: int | None, after: PendingResponse | str | None
) -> Questions:
    if which is None:
        return Questions()
    if isinstance(after, PendingResponse) and after._cursor is None:
        raise InvalidArgument(f"{after.id!r} has not been asked; give after= a question that pending() returned")
    if after is None or isinstance(after, PendingResponse):
        cursor = after._cursor if after else None
    else:
        cursor = await _cursor_of(store, waiter, after), 2**64 - 1
    questions = await search(store, waiter, _core.StoreClient.pending, which, cursor, _limit(limit))
    return Questions(PendingResponse._stored(store, fields) for fields in questions)


async def prune_runs(
    store: RunStore,
    waiter: Waiter,
    older_than: Duration,
    status: Names,
    workflow: Names,
    labels: Labels,
    conversations: bool,
    dry_run: bool,
) -> int:
    age, dry_run = checks.millis("older_than", older_than), flag("dry_run", dry_run)
    if not flag("conversations", conversations):
        which = run_filter(_ENDED if status is None else _ended_statuses(status), workflow, labels)
        return 0 if which is None else int(await search(store, waiter, _core.StoreClient.prune, which, age, dry_run))
    if status is not None:
        raise InvalidArgument("a conversation has no status; leave that out, or prune runs instead")
    if (which := _conversation_filter(workflow, labels)) is None:
        return 0
    count, undecided = await search(store, waiter, _core.StoreClient.prune_conversations, which, age, dry_run)
    if undecided:
        log(
            "WARNING",
            f"prune keeps {undecided} idle conversation(s), which runs that do not match have used too, or whose "
            "runs are not known; delete those by their ids, or prune without a filter",
        )
    return int(count)


def conversation_run_id(conversation_id: str) -> str:
    """Returns the id of a conversation's journal. It holds a digest if the conversation's id is too long."""
    run_id = f"{_CONVERSATION}/{text('conversation_id', conversation_id)}"
    if len(run_id.encode()) <= _LONGEST_ID:
        return run_id
    import hashlib

    return f"{_CONVERSATION}#{hashlib.sha256(run_id.encode()).hexdigest()}"


async def search(store: RunStore, waiter: Waiter, method: Callable[..., None], *arguments: Any) -> Any:
    """Calls a method that passes over unreadable runs, and reports those."""
    result, skipped = await store._call(waiter, method, *arguments)
    report_unreadable(store, skipped)
    return result


async def _cursor_of(store: RunStore, waiter: Waiter, run_id: str) -> bytes:
    state: _core.RunState = await store._call(waiter, _core.StoreClient.overview, text("run_id", run_id))
    return state.cursor


def _ended_statuses(status: Names) -> list[str]:
    return [checks.one_of("the status to prune", name, *_ENDED) for name in checks.texts("status", status)]


def _limit(limit: int | None) -> int | None:
    return None if limit is None else checks.count("limit", limit, 0)


def run_filter(status: Names, workflow: Names, labels: Labels, newest_first: bool = False) -> Filter:
    """Checks the conditions. Only None stands for any status or workflow, and an empty list matches no run."""
    statuses = [checks.one_of("status", name, *(s.value for s in Status)) for name in checks.texts("status", status)]
    # No workflow's name has a NUL, and PostgreSQL would refuse to look for one.
    workflows = [name for name in checks.texts("workflow", workflow) if "\0" not in name]
    which = {
        "statuses": statuses,
        "workflows": workflows,
        "labels": checks.labels(labels),
        "newest_first": flag("newest_first", newest_first),
    }
    return which if (statuses or status is None) and (workflows or workflow is None) else None


def _conversation_filter(workflow: Names, labels: Labels) -> Filter:
    """The label `conversation_id` selects by the journal's id, which is known even if none of its runs is."""
    others = dict(checks.labels(labels))
    ids = [conversation_run_id(others.pop("conversation_id"))] if "conversation_id" in others else []
    which = run_filter(None, workflow, others)
    return None if which is None else which | {"ids": ids}
