"""The base class of stores. Rust derives all that it offers from four methods."""

import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.checks import Duration, Names, flag, text
from .._base.errors import InvalidArgument, StoreError, TransactionError
from .._base.keys import Keys, checked_keys
from .._base.public import public
from .._bridge import Handler, Waiter, blocking, loop_waiter
from .._runs.events import Event
from .._runs.questions import PendingResponse, Questions
from .._runs.run import Run, Runs
from .._values import encode
from .actions import cancel_action, event_action
from .answering import answer_many, encoded_answer
from .custom import METHODS, CustomStoreHandler
from .following import Follower
from .operations import Stats, count_runs, erase_runs, retry_runs
from .selection import Labels, conversation_run_id, list_pending, list_runs, prune_runs, run_filter

Updates = Mapping[str, Any] | None


@public
class Store:
    """Where runs are kept. Use `SqlStore` or `MemoryStore`, or write a store of your own.

    A custom store subclasses this and writes `append`, `load`, `delete` and `run_ids`, sync or async. They may be
    called from several threads. The other methods are derived from those four. They raise `StoreError` if the store
    cannot be reached, read or written, and `InvalidArgument` for an argument that they cannot use.

    Attributes:
        lease: How long the process that is running a run may be silent before another can take the run over, in
            seconds or as a `timedelta`.
        encryption_keys: Keys of 32 bytes, or their hex or base64. The first encrypts new entries, and the others open
            older ones. With None, entries are not encrypted.
    """

    lease: Duration = 30
    encryption_keys: Keys = None
    _is_checked = False

    if not TYPE_CHECKING:  # A type checker that saw this would accept any attribute.

        def __setattr__(self, name, value):
            if name == "lease":
                self._configure(lambda client: client.with_lease(checks.millis("lease", value, positive=True)))
            elif name == "encryption_keys":
                self._set_keys(checked_keys(value))
            super().__setattr__(name, value)

    def append(self, run_id: str, seq: int, entry: bytes) -> bool | Awaitable[bool]:
        """Adds an entry to a run's journal, atomically and durably.

        The journal is the list of entries in which Perdure records a run. Perdure calls this method itself; write it
        only in a custom store.

        Args:
            run_id: The run's id. Ids are compared exactly, and have up to 512 bytes.
            seq: The number of entries that the run must have so far. It is 0 for a new run.
            entry: The bytes to keep.

        Returns:
            True if the entry was added. False, with nothing changed, unless the run had exactly `seq` entries.
        """
        raise NotImplementedError

    def load(self, run_id: str, start: int) -> list[bytes] | Awaitable[list[bytes]]:
        """Reads a run's journal.

        Args:
            run_id: The run's id.
            start: The number of the first entry to read, counted from 0.

        Returns:
            The entries from `start` on, in order, or `[]` for an unknown run.
        """
        raise NotImplementedError

    def delete(self, run_id: str) -> Awaitable[None] | None:
        """Removes a run, if there is one. Its id can then be used again.

        Args:
            run_id: The run's id.
        """
        raise NotImplementedError

    def run_ids(self) -> Iterable[str] | Awaitable[Iterable[str]]:
        """Returns the id of every journal in the store, in any order."""
        raise NotImplementedError

    def get(self, run_id: str) -> Run:
        """Reads a run as it stands. A failed run is returned like any other.

        Args:
            run_id: The run's id.

        Returns:
            The run. It is a copy that does not change as the run goes on.

        Raises:
            NoSuchRun: The store has no run with this id.
        """
        return blocking(self._get, run_id)

    async def aget(self, run_id: str) -> Run:
        """The async form of `get`."""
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
        """Lists runs in the order of their creation. One that cannot be read is left out, with a logged warning.

        Args:
            status: A status, or several. None matches any, and an empty list matches none.
            workflow: A workflow's name, or several. None matches any, and an empty list matches none.
            labels: Labels that a run must have, all with these values.
            limit: The most runs to return. With None there is no limit.
            after: The last run of the page before, or its id.
            newest_first: Whether to reverse the order.

        Returns:
            A list of the runs that match, which also has `to_pandas()`.

        Raises:
            NoSuchRun: `after` is an id that the store does not have.
        """
        return blocking(partial(list_runs, self), run_filter(status, workflow, labels, newest_first), limit, after)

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
        """The async form of `runs`."""
        return await list_runs(self, loop_waiter(), run_filter(status, workflow, labels, newest_first), limit, after)

    def pending(
        self,
        *,
        workflow: Names = None,
        labels: Labels = None,
        limit: int | None = None,
        after: PendingResponse | str | None = None,
    ) -> Questions:
        """Lists open questions, those of the oldest run first. An unreadable run is skipped, as in `runs`.

        Args:
            workflow: A workflow's name, or several. None matches any, and an empty list matches none.
            labels: Labels that a run must have, all with these values.
            limit: The most questions to return. With None there is no limit.
            after: The last question of the page before, or the id of a run, to begin after that run's questions.

        Returns:
            A list of the questions that match, which also has `to_pandas()`.

        Raises:
            NoSuchRun: `after` is an id that the store does not have.
        """
        return blocking(partial(list_pending, self), run_filter(None, workflow, labels), limit, after)

    async def apending(
        self,
        *,
        workflow: Names = None,
        labels: Labels = None,
        limit: int | None = None,
        after: PendingResponse | str | None = None,
    ) -> Questions:
        """The async form of `pending`."""
        return await list_pending(self, loop_waiter(), run_filter(None, workflow, labels), limit, after)

    def complete(self, run_id: str, pending_id: str, value: Any, by: str | None = None, *, tx: Any = None) -> None:
        """Answers a question. The run goes on when it is resumed, or when a worker takes it up.

        Args:
            run_id: The run's id.
            pending_id: The question's id.
            value: The answer, as an instance of its type or as JSON-shaped data. The same answer again changes nothing.
            by: Who answered. The run's history keeps it. A question with a `quorum` needs it, and stays open until that
                many names have given the same answer.
            tx: A connection or session on a `SqlStore`'s database. The answer then commits with its open transaction.

        Raises:
            InvalidAnswer: The value does not fit the question, which stays open.
            AlreadyAnswered: The question has another answer.
            QuestionExpired: Its deadline has passed.
            NoSuchPending: The run has not asked it, or has withdrawn it.
            NoSuchRun: The store has no run with this id.
            TransactionError: `tx` cannot share a transaction with the store.
        """
        blocking(self._complete, run_id, pending_id, value, by, tx)

    async def acomplete(
        self, run_id: str, pending_id: str, value: Any, by: str | None = None, *, tx: Any = None
    ) -> None:
        """The async form of `complete`."""
        await self._complete(loop_waiter(), run_id, pending_id, value, by, tx)

    async def _complete(
        self, waiter: Waiter, run_id: str, pending_id: str, value: Any, by: str | None, tx: Any
    ) -> None:
        answer = await encoded_answer(self, waiter, run_id, pending_id, value, by)
        await self._act(waiter, run_id, _core.Action.answer(answer), tx)

    def complete_many(self, answers: Iterable[tuple[str, str, Any]], by: str | None = None) -> None:
        """Answers many questions. All the answers are checked before any is recorded.

        Each run's answers are recorded together. If a question closes between the check and the recording, the other
        runs still get their answers, and the error says so.

        Args:
            answers: A run's id, a question's id and a value for each answer, as `complete` takes them.
            by: Who answered.

        Raises:
            InvalidAnswer: A value does not fit its question. This and the other errors of `complete` are raised for the
                first run that has one, and name the other such runs.
        """
        blocking(partial(answer_many, self), answers, by)

    async def acomplete_many(self, answers: Iterable[tuple[str, str, Any]], by: str | None = None) -> None:
        """The async form of `complete_many`."""
        await answer_many(self, loop_waiter(), answers, by)

    def send(self, run_id: str, event: str, value: Any = None, key: str | None = None, *, tx: Any = None) -> None:
        """Queues an event for a run's `wait_for`. It may be sent before the run waits for it.

        Args:
            run_id: The run's id.
            event: The event's name.
            value: The value that `wait_for` gives.
            key: Makes it safe to send again: a second event with the same name and key is dropped.
            tx: A connection or session on a `SqlStore`'s database. The event then commits with its open transaction.

        Raises:
            RunConflict: The run has completed, or was cancelled or undone, so nothing would use the event.
            UnstorableValue: The value cannot be stored.
            NoSuchRun: The store has no run with this id.
            TransactionError: `tx` cannot share a transaction with the store.
        """
        blocking(self._act, run_id, event_action(event, value, key), tx)

    async def asend(
        self, run_id: str, event: str, value: Any = None, key: str | None = None, *, tx: Any = None
    ) -> None:
        """The async form of `send`."""
        await self._act(loop_waiter(), run_id, event_action(event, value, key), tx)

    def cancel(self, run_id: str, *, by: str | None = None, reason: str | None = None, tx: Any = None) -> Run:
        """Stops a run and its children for good, from any process. A run that has completed stays completed.

        Args:
            run_id: The run's id.
            by: Who cancels it. `run.cancellation` keeps it.
            reason: Why. `run.cancellation` keeps that too.
            tx: A connection or session on a `SqlStore`'s database. The cancellation, and those of the children, then
                commit with its open transaction.

        Returns:
            The run. If it has steps to undo, it is `compensating` until a worker or `resume` has undone them.

        Raises:
            NoSuchRun: The store has no run with this id.
            TransactionError: `tx` cannot share a transaction with the store.
        """
        return Run(blocking(self._act, run_id, cancel_action(by, reason), tx), self)

    async def acancel(self, run_id: str, *, by: str | None = None, reason: str | None = None, tx: Any = None) -> Run:
        """The async form of `cancel`."""
        return Run(await self._act(loop_waiter(), run_id, cancel_action(by, reason), tx), self)

    def retry(
        self,
        run_id: str | None = None,
        *,
        workflow: Names = None,
        labels: Labels = None,
        since: datetime | Duration | None = None,
    ) -> int:
        """Queues failed runs again, for workers to go on at the steps that failed. It needs none of their code.

        Args:
            run_id: The id of one run. With None, every failed run that matches the other arguments is queued.
            workflow: A workflow's name, or several. None matches any, and an empty list matches none.
            labels: Labels that a run must have, all with these values.
            since: Takes only runs that have failed since this aware `datetime`, or within this duration.

        Returns:
            How many runs were queued. A run that has not failed, or whose steps were undone, is left as it is.

        Raises:
            NoSuchRun: The store has no run with the id `run_id`.
            RunConflict: That run's steps were undone.
        """
        return blocking(partial(retry_runs, self), run_id, run_filter(None, workflow, labels), since)

    async def aretry(
        self,
        run_id: str | None = None,
        *,
        workflow: Names = None,
        labels: Labels = None,
        since: datetime | Duration | None = None,
    ) -> int:
        """The async form of `retry`."""
        return await retry_runs(self, loop_waiter(), run_id, run_filter(None, workflow, labels), since)

    def follow(self, run_id: str, after: str | None = None) -> Generator[Event, None, None]:
        """Yields a run's events, from any process, until the run has ended or waits.

        There is an event for each record of the run's history, and there are "run_started", "run_ended" and the kinds
        in its workflow's `publish=`.

        Args:
            run_id: The run's id.
            after: The `id` of the last event that was received, to go on with no gap or repeat. With None, the events
                begin at the run's start.

        Returns:
            An iterator of events. The errors below are raised while iterating.

        Raises:
            NoSuchRun: The store has no run with this id.
            InvalidArgument: `after` is not the id of an event of this run.
        """
        return Follower(self, run_id, after).events()

    def afollow(self, run_id: str, after: str | None = None) -> AsyncGenerator[Event, None]:
        """The async form of `follow`."""
        return Follower(self, run_id, after).aevents()

    def stats(self, workflow: Names = None, labels: Labels = None) -> Stats:
        """Counts runs by workflow and status, and their open questions, and finds how long a due run has had to wait.

        Args:
            workflow: A workflow's name, or several. None matches any, and an empty list matches none.
            labels: Labels that a run must have, all with these values.

        Returns:
            The counts, as in `stats.counts["claims"]["queued"]`, with the age of the oldest due run.
        """
        return blocking(partial(count_runs, self), run_filter(None, workflow, labels))

    async def astats(self, workflow: Names = None, labels: Labels = None) -> Stats:
        """The async form of `stats`."""
        return await count_runs(self, loop_waiter(), run_filter(None, workflow, labels))

    def erase(self, labels: Labels = None) -> int:
        """Deletes runs in any state, with their children, events and conversations. Nothing is undone.

        Args:
            labels: Labels that a run must have, all with these values. There must be at least one.

        Returns:
            How many runs were deleted, children included.
        """
        return blocking(partial(erase_runs, self), labels)

    async def aerase(self, labels: Labels = None) -> int:
        """The async form of `erase`."""
        return await erase_runs(self, loop_waiter(), labels)

    async def adelete(self, run_id: str) -> None:
        """The async form of `delete`."""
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
        """Deletes runs that have ended. A run that is under way or waiting is never deleted.

        Args:
            older_than: How long ago a run must have ended, in seconds or as a timedelta.
            status: `completed`, `failed` or `cancelled`, or several of them. None matches all three.
            workflow: A workflow's name, or several. None matches any, and an empty list matches none.
            labels: Labels that a run must have, all with these values.
            conversations: Whether to delete chat memories that have been idle for that long, instead of runs.
                `workflow` and `labels` then select those in which one run matches, and no run has another workflow
                or label value. `status` is then refused.
            dry_run: Whether to count them only, and delete nothing.

        Returns:
            How many were deleted, or would be.
        """
        return blocking(partial(prune_runs, self), older_than, status, workflow, labels, conversations, dry_run)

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
        """The async form of `prune`."""
        return await prune_runs(self, loop_waiter(), older_than, status, workflow, labels, conversations, dry_run)

    def fork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
        only_failed: bool = False,
    ) -> Run:
        """Queues a new run that is a copy of another, as that run stood just before one of its steps.

        That step and all later ones run again, so their effects repeat.

        Args:
            run_id: The id of the run to fork.
            from_step: The name or path, such as `draft[2]`, of a step that the run has a record of.
            updates: Keys and values to write to the new run's scope.
            new_id: The new run's id; by default a random one. Making the same fork again under it changes nothing.
            keep_answers: Whether a later answer is used again if the fork asks exactly the same question.
            only_failed: Whether `from_step` is a `for_each` whose finished items are kept, so that only the others run.

        Returns:
            The new run, for a worker or `resume` to take up.

        Raises:
            NoSuchRun: The store has no run with this id.
            InvalidArgument: The run has no record of `from_step`, or cannot be forked there.
            RunConflict: `new_id` belongs to a run that is not this same fork.
            UnstorableValue: A value in `updates` cannot be stored.
        """
        return blocking(self._fork, run_id, from_step, updates, new_id, keep_answers, only_failed)

    async def afork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
        only_failed: bool = False,
    ) -> Run:
        """The async form of `fork`."""
        return await self._fork(loop_waiter(), run_id, from_step, updates, new_id, keep_answers, only_failed)

    async def _fork(
        self,
        waiter: Waiter,
        run_id: str,
        from_step: str,
        updates: Updates,
        new_id: str | None,
        keep_answers: bool,
        only_failed: bool,
    ) -> Run:
        fork = {
            "run_id": id_or_new(new_id),
            "from_step": text("from_step", from_step),
            "keeps_answers": flag("keep_answers", keep_answers),
            "only_failed": flag("only_failed", only_failed),
        }
        writes = encoded("updates", updates) or []
        return Run(await self._call(waiter, _core.StoreClient.fork, text("run_id", run_id), fork, writes), self)

    def delete_conversation(self, conversation_id: str) -> None:
        """Removes a conversation's chat memory. Its runs keep what they had read.

        Args:
            conversation_id: The id that its runs were given.
        """
        blocking(self._call, _core.StoreClient.delete, conversation_run_id(conversation_id))

    async def adelete_conversation(self, conversation_id: str) -> None:
        """The async form of `delete_conversation`."""
        await self.adelete(conversation_run_id(conversation_id))

    async def _get(self, waiter: Waiter, run_id: str) -> Run:
        return Run(await self._call(waiter, _core.StoreClient.get, text("run_id", run_id)), self)

    async def _act(self, waiter: Waiter, run_id: str, action: _core.Action, tx: Any) -> _core.RunState:
        if tx is not None:
            from .transactions.joining import JoinedStore, act_in

            target = JoinedStore(repr(self), self._external_transaction("tx="))
            return await act_in(waiter, target, text("run_id", run_id), action, tx)
        state: _core.RunState = await self._call(waiter, _core.StoreClient.act, text("run_id", run_id), action)
        return state

    async def _call(self, waiter: Waiter, method: Callable[..., None], *arguments: Any) -> Any:
        return await self._perform(waiter, waiter.job(), self._custom_handler, method, *arguments)

    async def _perform(
        self, waiter: Waiter, job: _core.Job, handler: Handler | None, method: Callable[..., None], *arguments: Any
    ) -> Any:
        custom = self._custom_handler
        method(custom.client(waiter, job) if custom else self._own_client(), job, *arguments)
        try:
            return await waiter.wait(job, handler)
        except StoreError as error:
            raise error from (custom.last_error if custom else None)
        finally:
            if not self._is_checked:
                self._is_checked = self._check_tables()

    def _check_tables(self) -> bool:
        """Warns of what the store's tables lack. Returns False if that is not known yet."""
        return True

    @cached_property
    def _custom_handler(self) -> CustomStoreHandler | None:
        """The object that calls a custom store's methods for Rust, or None for a store that Rust implements."""
        if missing := [name for name in METHODS if getattr(type(self), name) is getattr(Store, name)]:
            raise InvalidArgument(f"{type(self).__name__} is not a whole store yet; write its {', '.join(missing)}")
        return CustomStoreHandler(self, self._settings())

    def _settings(self) -> _core.StoreClient:
        client = _core.StoreClient.memory(checks.millis("lease", self.lease, positive=True))
        return client.with_keys(checked_keys(self.encryption_keys))

    def _configure(self, change: Callable[[_core.StoreClient], _core.StoreClient]) -> None:
        """Applies a setting that is assigned after the settings were first read."""
        if custom := vars(self).get("_custom_handler"):
            custom.settings = change(custom.settings)

    @property
    def _is_encrypted(self) -> bool:
        return bool(self.encryption_keys)

    def _set_keys(self, keys: list[bytes]) -> None:
        self._configure(lambda client: client.with_keys(keys))

    def _is_like(self, other: "Store") -> bool:
        """Whether the two may hold the same runs. Of custom stores only the class is known."""
        return type(self) is type(other)

    def _own_client(self) -> _core.StoreClient:
        raise NotImplementedError

    def _external_transaction(self, what: str) -> _core.ExternalTransaction:
        """Returns what writes entries on a user's connection. `what` names the option that asks, for the error."""
        if self._custom_handler or not (external := self._own_client().external_transaction()):
            raise TransactionError(
                f"{what} needs a SqlStore on the same database, and this run is in a {type(self).__name__}; "
                "use store=SqlStore(url)"
            )
        return external

    def _is_async(self) -> bool:
        return bool(self._custom_handler and self._custom_handler.is_async)


def id_or_new(run_id: str | None) -> str:
    return os.urandom(16).hex() if run_id is None else text("run_id", run_id)


def encoded(what: str, values: Updates) -> list[tuple[str, _core.Blob]] | None:
    if not isinstance(values, Mapping | None):
        raise InvalidArgument(f"{what} must be a dict from keys to values, not a {type(values).__name__}")
    return None if values is None else [(text(f"a key of the {what}", key), encode(values[key], key)) for key in values]
