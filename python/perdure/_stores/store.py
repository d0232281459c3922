"""What every store offers, derived by Rust from four methods."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.checks import Duration, Names, flag, optional_text, text
from .._base.errors import InvalidAnswer, InvalidArgument, StoreError, TransactionError, UnstorableValue
from .._base.escaping import printable
from .._base.keys import Keys, checked_keys
from .._base.log import log
from .._base.public import public
from .._bridge import Handler, Waiter, blocking, loop_waiter
from .._runs.questions import PendingResponse
from .._runs.records import Status
from .._runs.run import Run, Runs
from .._values import encode
from .custom import METHODS, Adapter

Labels = Mapping[str, str] | None
Updates = Mapping[str, Any] | None
# What Rust selects runs by. None selects nothing.
_Filter = dict[str, Any] | None
_CONVERSATION = "perdure/conversation"
_LONGEST_ID = 512
_ENDED = "completed", "failed", "cancelled"


@public
class Store:
    """Where runs are kept. A custom store subclasses this and writes the first four methods, sync or async."""

    #: How long after its last sign of life an owner that may still be running loses its run.
    lease: Duration = 30
    #: The first encrypts new entries, and the others open older ones.
    encryption_keys: Keys = None

    if not TYPE_CHECKING:  # A type checker that saw this would accept any attribute.

        def __setattr__(self, name, value):
            if name == "lease":
                self._configure(lambda client: client.with_lease(checks.millis("lease", value, positive=True)))
            elif name == "encryption_keys":
                self._configure(lambda client: client.with_keys(checked_keys(value)))
            super().__setattr__(name, value)

    def append(self, run_id: str, seq: int, entry: bytes) -> bool | Awaitable[bool]:
        """Adds an entry, atomically and durably. False unless the run has exactly `seq` entries."""
        raise NotImplementedError

    def load(self, run_id: str, start: int) -> list[bytes] | Awaitable[list[bytes]]:
        """The run's entries from `start` on; `[]` for an unknown run."""
        raise NotImplementedError

    def delete(self, run_id: str) -> Awaitable[None] | None:
        """Removes the run, if there is one. Its id can then be used again."""
        raise NotImplementedError

    def run_ids(self) -> Iterable[str] | Awaitable[Iterable[str]]:
        raise NotImplementedError

    def get(self, run_id: str) -> Run:
        return blocking(self._get, run_id)

    async def aget(self, run_id: str) -> Run:
        return await self._get(loop_waiter(), run_id)

    def runs(
        self,
        status: Names = None,
        *,
        workflow: Names = None,
        labels: Labels = None,
        limit: int | None = None,
        after: Run | str | None = None,
        newest_first: bool = False,
    ) -> Runs:
        """Runs in order of creation. For the next page, pass the last run of this one, or its id, as `after`."""
        return blocking(self._runs, _filter(status, workflow, labels, newest_first), limit, after)

    async def aruns(
        self,
        status: Names = None,
        *,
        workflow: Names = None,
        labels: Labels = None,
        limit: int | None = None,
        after: Run | str | None = None,
        newest_first: bool = False,
    ) -> Runs:
        return await self._runs(loop_waiter(), _filter(status, workflow, labels, newest_first), limit, after)

    def pending(
        self,
        *,
        workflow: Names = None,
        labels: Labels = None,
        limit: int | None = None,
        after: PendingResponse | str | None = None,
    ) -> list[PendingResponse]:
        """Open questions, oldest run first. `after` is the last question of the page before, or a run's id."""
        return blocking(self._pending, _filter(None, workflow, labels), limit, after)

    async def apending(
        self,
        *,
        workflow: Names = None,
        labels: Labels = None,
        limit: int | None = None,
        after: PendingResponse | str | None = None,
    ) -> list[PendingResponse]:
        return await self._pending(loop_waiter(), _filter(None, workflow, labels), limit, after)

    def complete(self, run_id: str, pending_id: str, value: Any, by: str | None = None, *, tx: Any = None) -> None:
        """Answers a question. The run goes on when it is resumed, or when a worker takes it up."""
        blocking(self._act, run_id, _answer(pending_id, value, by), tx)

    async def acomplete(
        self, run_id: str, pending_id: str, value: Any, by: str | None = None, *, tx: Any = None
    ) -> None:
        await self._act(loop_waiter(), run_id, _answer(pending_id, value, by), tx)

    def send(self, run_id: str, event: str, value: Any = None, key: str | None = None, *, tx: Any = None) -> None:
        """Queues an event for `wait_for`. A second event with the same name and `key` is dropped."""
        blocking(self._act, run_id, _event(event, value, key), tx)

    async def asend(
        self, run_id: str, event: str, value: Any = None, key: str | None = None, *, tx: Any = None
    ) -> None:
        await self._act(loop_waiter(), run_id, _event(event, value, key), tx)

    def cancel(self, run_id: str) -> Run:
        """Stops the run for good, and returns it. A run that has completed stays completed."""
        return Run(blocking(self._act, run_id, _core.Action.cancel(), None), self)

    async def acancel(self, run_id: str) -> Run:
        return Run(await self._act(loop_waiter(), run_id, _core.Action.cancel(), None), self)

    async def adelete(self, run_id: str) -> None:
        await self._call(loop_waiter(), _core.StoreClient.delete, text("run_id", run_id))

    def prune(
        self,
        older_than: Duration,
        *,
        status: Names = None,
        workflow: Names = None,
        labels: Labels = None,
        conversations: bool = False,
        dry_run: bool = False,
    ) -> int:
        """Deletes the runs that ended at least this long ago, and returns how many. A live run is never deleted.

        With `conversations` it deletes chat memories that have been idle for that long, instead of runs. `workflow`
        and `labels` then select those in which one run matches, and no run has another workflow or label value.
        """
        return blocking(self._prune, older_than, status, workflow, labels, conversations, dry_run)

    async def aprune(
        self,
        older_than: Duration,
        *,
        status: Names = None,
        workflow: Names = None,
        labels: Labels = None,
        conversations: bool = False,
        dry_run: bool = False,
    ) -> int:
        return await self._prune(loop_waiter(), older_than, status, workflow, labels, conversations, dry_run)

    async def _prune(
        self,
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
            which = _filter(_ENDED if status is None else _ended_statuses(status), workflow, labels)
            return 0 if which is None else int(await self._call(waiter, _core.StoreClient.prune, which, age, dry_run))
        if status is not None:
            raise InvalidArgument("a conversation has no status; leave that out, or prune runs instead")
        if (which := _conversation_filter(workflow, labels)) is None:
            return 0
        count, undecided = await self._call(waiter, _core.StoreClient.prune_conversations, which, age, dry_run)
        if undecided:
            log(
                "WARNING",
                f"prune keeps {undecided} idle conversation(s), which runs that do not match have used too, or whose "
                "runs are not known; delete those by their ids, or prune without a filter",
            )
        return int(count)

    def fork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
    ) -> Run:
        """Records a new run that has all that this one had just before `from_step`, with `updates` in its scope.

        With `keep_answers`, a later answer is used again if the fork asks exactly the same question.
        """
        return blocking(self._fork, run_id, from_step, updates, new_id, keep_answers)

    async def afork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
    ) -> Run:
        return await self._fork(loop_waiter(), run_id, from_step, updates, new_id, keep_answers)

    async def _fork(
        self, waiter: Waiter, run_id: str, from_step: str, updates: Updates, new_id: str | None, keep_answers: bool
    ) -> Run:
        fork = {
            "run_id": id_or_new(new_id),
            "from_step": text("from_step", from_step),
            "keeps_answers": flag("keep_answers", keep_answers),
        }
        writes = encoded("updates", updates) or []
        return Run(await self._call(waiter, _core.StoreClient.fork, text("run_id", run_id), fork, writes), self)

    def delete_conversation(self, conversation_id: str) -> None:
        """Removes its chat memory. Its runs keep what they had read."""
        blocking(self._call, _core.StoreClient.delete, conversation_run_id(conversation_id))

    async def adelete_conversation(self, conversation_id: str) -> None:
        await self.adelete(conversation_run_id(conversation_id))

    async def _get(self, waiter: Waiter, run_id: str) -> Run:
        return Run(await self._call(waiter, _core.StoreClient.get, text("run_id", run_id)), self)

    async def _runs(self, waiter: Waiter, which: _Filter, limit: int | None, after: Run | str | None) -> Runs:
        if which is None:
            return Runs()
        if after is not None and not isinstance(after, Run):
            after = await self._get(waiter, after)
        cursor = after._snapshot.cursor if after else None
        snapshots = await self._call(waiter, _core.StoreClient.runs, which, cursor, _limit(limit))
        return Runs(Run(snapshot, self) for snapshot in snapshots)

    async def _pending(
        self, waiter: Waiter, which: _Filter, limit: int | None, after: PendingResponse | str | None
    ) -> list[PendingResponse]:
        if which is None:
            return []
        if isinstance(after, PendingResponse) and after._cursor is None:
            raise InvalidArgument(f"{after.id!r} has not been asked; give after= a question that pending() returned")
        if after is None or isinstance(after, PendingResponse):
            cursor = after._cursor if after else None
        else:
            cursor = (await self._get(waiter, after))._snapshot.cursor, 2**64 - 1
        questions = await self._call(waiter, _core.StoreClient.pending, which, cursor, _limit(limit))
        return [PendingResponse._stored(self, fields) for fields in questions]

    async def _act(self, waiter: Waiter, run_id: str, action: _core.Action, tx: Any) -> _core.Snapshot:
        if tx is not None:
            from .transactions.joining import JoinedStore, act_in

            target = JoinedStore(repr(self), self._external_transaction("tx="), self._own_client())
            return await act_in(waiter, target, text("run_id", run_id), action, tx)
        snapshot: _core.Snapshot = await self._call(waiter, _core.StoreClient.act, text("run_id", run_id), action)
        return snapshot

    async def _call(self, waiter: Waiter, method: Callable[..., None], *arguments: Any) -> Any:
        return await self._perform(waiter, waiter.job(), self._adapter, method, *arguments)

    async def _perform(
        self, waiter: Waiter, job: _core.Job, handler: Handler | None, method: Callable[..., None], *arguments: Any
    ) -> Any:
        adapter = self._adapter
        method(adapter.client(waiter, job) if adapter else self._own_client(), job, *arguments)
        try:
            return await waiter.wait(job, handler)
        except StoreError as error:
            raise error from (adapter.last_error if adapter else None)

    @cached_property
    def _adapter(self) -> Adapter | None:
        """None for a store that is implemented in Rust."""
        if missing := [name for name in METHODS if getattr(type(self), name) is getattr(Store, name)]:
            raise InvalidArgument(f"{type(self).__name__} is not a whole store yet; write its {', '.join(missing)}")
        return Adapter(self, self._settings())

    def _settings(self) -> _core.StoreClient:
        client = _core.StoreClient.memory(checks.millis("lease", self.lease, positive=True))
        return client.with_keys(checked_keys(self.encryption_keys))

    def _configure(self, change: Callable[[_core.StoreClient], _core.StoreClient]) -> None:
        """Applies a setting that is assigned after the settings were first read."""
        if adapter := vars(self).get("_adapter"):
            adapter.settings = change(adapter.settings)

    def _is_like(self, other: Store) -> bool:
        """Whether the two may hold the same runs. Of custom stores only the class is known."""
        return type(self) is type(other)

    def _own_client(self) -> _core.StoreClient:
        raise NotImplementedError

    def _external_transaction(self, what: str) -> _core.ExternalTransaction:
        """`what` names the option that wants to share a transaction with this store."""
        if self._adapter or not (external := self._own_client().external_transaction()):
            raise TransactionError(
                f"{what} needs a SqlStore on the same database, and this run is in a {type(self).__name__}; "
                "use store=SqlStore(url)"
            )
        return external

    def _is_async(self) -> bool:
        return bool(self._adapter and self._adapter.is_async)


def conversation_run_id(conversation_id: str) -> str:
    """The id of the conversation's journal. It holds a digest where the conversation's own id would not fit."""
    run_id = f"{_CONVERSATION}/{text('conversation_id', conversation_id)}"
    if len(run_id.encode()) <= _LONGEST_ID:
        return run_id
    import hashlib

    return f"{_CONVERSATION}#{hashlib.sha256(run_id.encode()).hexdigest()}"


def id_or_new(run_id: str | None) -> str:
    return os.urandom(16).hex() if run_id is None else text("run_id", run_id)


def encoded(what: str, values: Updates) -> list[tuple[str, _core.Blob]] | None:
    if not isinstance(values, Mapping | None):
        raise InvalidArgument(f"{what} must be a dict from keys to values, not a {type(values).__name__}")
    return None if values is None else [(text(f"a key of the {what}", key), encode(values[key], key)) for key in values]


def _ended_statuses(status: Names) -> list[str]:
    return [checks.one_of("the status to prune", name, *_ENDED) for name in checks.texts("status", status)]


def _limit(limit: int | None) -> int | None:
    return None if limit is None else checks.count("limit", limit, 0)


def _filter(status: Names, workflow: Names, labels: Labels, newest_first: bool = False) -> _Filter:
    """Only None stands for any status or workflow. An empty list matches no run."""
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


def _conversation_filter(workflow: Names, labels: Labels) -> _Filter:
    """The label `conversation_id` selects by the journal's id, which is known even if none of its runs is."""
    others = dict(checks.labels(labels))
    ids = [conversation_run_id(others.pop("conversation_id"))] if "conversation_id" in others else []
    which = _filter(None, workflow, others)
    return None if which is None else which | {"ids": ids}


def _answer(pending_id: str, value: Any, by: str | None) -> _core.Action:
    """Both forms of the answer, since only the question says which one counts. One that fails gives its reason."""
    from .._answers import to_plain

    def form(convert: Callable[[Any], Any]) -> _core.Blob | str:
        try:
            return encode(convert(value), pending_id)
        except (InvalidAnswer, UnstorableValue) as error:
            return printable(str(error).rstrip("."))

    return _core.Action.answer(
        text("pending_id", pending_id), form(lambda v: v), form(to_plain), optional_text("by", by)
    )


def _event(event: str, value: Any, key: str | None) -> _core.Action:
    return _core.Action.send(text("event", event), encode(value, event), optional_text("key", key))
