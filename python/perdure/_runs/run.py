"""A run as it stood when it was read."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base.checks import Duration, moment, optional_millis, text
from .._base.error_info import ErrorInfo
from .._base.errors import PerdureError, WaitTimeout, revive
from .._base.public import public
from .._base.usage import Usage
from .._bridge import Waiter, blocking, loop_waiter
from .._bridge.threads import give_up_places
from .._values import decode
from .on_demand import read_part, resolved
from .protocols import RunStore, WorkflowClasses
from .questions import PendingResponse, Questions
from .records import Status, StepRecord, step_record
from .retrieval_records import RetrievalReader
from .scope import StoredValues

if TYPE_CHECKING:
    from .checkpoint_records import Checkpoint
    from .items import Items
    from .waits import Cancellation, Wait


@public
class RunFailed(PerdureError):
    """A step failed, and so did its run. `__cause__` is the step's exception.

    Args:
        message: Which run failed, where and why.
        run: The failed run. It is kept as the attribute `run`, which is None once the error has been pickled.
    """

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        # Task queues and process pools pickle exceptions. The run is left out, since its store cannot be pickled.
        return type(self), (str(self), None)


@public
class History(list[StepRecord]):
    """A list of a run's `StepRecord`s, oldest first."""

    def to_pandas(self) -> Any:
        """Returns a pandas DataFrame with a row for each record.

        Raises:
            ImportError: pandas is not installed.
        """
        from .views.frames import frame_of

        return frame_of(self, ["path", "name", "kind", "at", "attempt", "result", "detail", "by"])


@public
class Runs(list["Run"]):
    """A list of runs, as `store.runs()` returns it."""

    def to_pandas(self) -> Any:
        """Returns a pandas DataFrame with a row for each run.

        Raises:
            ImportError: pandas is not installed.
        """
        from .views.frames import frame_of

        return frame_of(self, ["id", "workflow", "version", "labels", "created_at", "updated_at", "output"])


@public
class Run:
    """A run as it stood when it was read. Workflows and stores return these.

    It does not change as the run goes on; read it again with `store.get(run.id)`. It can be read without the
    workflow's code. Values are decoded when they are read, and one whose class is not loaded reads as `Opaque`.

    In a `SqlStore`, a long history and large values are read from the store when they are first used. That raises
    `NoSuchRun` if the run has been deleted by then. `load` reads them at once.
    """

    def __init__(self, snapshot: _core.RunState, store: RunStore, program: WorkflowClasses | None = None) -> None:
        self._state = snapshot  # The parameter keeps the name with which it was released.
        self._store = store
        self._program = program

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, workflow={self.workflow!r}, status={self.status!r}{self._batches_under_way()})"

    def _batches_under_way(self) -> str:
        """Counts the items of each unfinished `for_each`, unless that would need a read of the store."""
        if self.status is Status.COMPLETED or not self._state.has_values():
            return ""
        from .views.batches import Progress

        counts = {batch.step: batch.counts for batch in Progress(self._state).unfinished_batches}
        return f", items={counts!r}" if counts else ""

    def _repr_html_(self) -> str:
        from .views.notebook import run_html

        return run_html(self._past, self.error, self.history, self.scope, self.pending)

    def _decode(self, blob: _core.Blob) -> Any:
        blob = resolved(self._store, self.id, self._state.cursor, blob)
        return decode(blob, self._program.classes if self._program else None)

    async def _read_past(self, waiter: Waiter) -> Run:
        """Makes sure that the run has its history and its values."""
        if not self._state.has_history():
            self._state = await read_part(waiter, self._store, self.id, _core.StoreClient.with_history, self._state)
        return self

    @property
    def _past(self) -> _core.RunState:
        return self.load()._state

    @property
    def _values(self) -> _core.RunState:
        if not self._state.has_values():
            self._state = blocking(read_part, self._store, self.id, _core.StoreClient.with_values, self._state)
        return self._state

    @property
    def id(self) -> str:
        """The run's id, which is unique in its store."""
        return self._state.id

    @property
    def workflow(self) -> str:
        """The name of its workflow."""
        return self._state.workflow

    @property
    def version(self) -> str | None:
        """The version of the workflow that the run is pinned to, or None if that has no version."""
        return self._state.version

    @property
    def forked_from(self) -> str | None:
        """The id of the run that this one is a fork of, or None."""
        return self._state.origin

    @property
    def parent(self) -> str | None:
        """The id of the run that started this one as its child, or None."""
        return self._state.parent

    @cached_property
    def children(self) -> list[str]:
        """The ids of its child runs, oldest first."""
        known = self._state.children()
        return known if known is not None else self._past.children() or []

    @property
    def priority(self) -> int:
        """The priority that the run was started with."""
        return self._state.priority

    @property
    def cancellation(self) -> Cancellation | None:
        """Who cancelled the run, why and when, or None if nobody has."""
        from .waits import Cancellation

        found = self._state.cancellation()
        return found and Cancellation(found[1], found[2], moment(found[0]))

    @cached_property
    def waiting_for(self) -> list[Wait]:
        """The events, timers, children and limits that it waits for, and the queued events that nothing has taken.

        Its questions are in `pending`.
        """
        from .waits import Wait

        waits = self._values.waiting_for()
        return [Wait(it["kind"], it["name"], it["step"], it["until"] and moment(it["until"])) for it in waits]

    @property
    def labels(self) -> dict[str, str]:
        """The labels that the run was started with."""
        return dict(self._state.labels)

    @property
    def status(self) -> Status:
        """Where the run stands."""
        return Status(self._state.status)

    @property
    def created_at(self) -> datetime:
        """When the run was first recorded, in UTC."""
        return moment(self._state.times[0])

    @property
    def updated_at(self) -> datetime:
        """When the run last recorded something, in UTC."""
        return moment(self._state.times[1])

    @property
    def wake_at(self) -> datetime | None:
        """When a run that no process is running next has work to do. None if it waits only for a person or an event."""
        _, updated, wake = self._state.times
        return None if wake is None else moment(wake or updated)

    @property
    def usage(self) -> Usage:
        """The tokens of all the run's model calls, also those of attempts that failed."""
        return Usage(*self._state.usage)

    @property
    def usage_by_model(self) -> dict[str, Usage]:
        """The same tokens by model. Each has the name that its server reported, or else the one that was asked for."""
        return {model: Usage(*tokens) for model, *tokens in self._state.usage_by_model}

    @cached_property
    def output(self) -> Any:
        """The workflow's result, or None until the run has completed."""
        blob = self._values.output() if self._state.status == "completed" else None
        return None if blob is None else self._decode(blob)

    @cached_property
    def scope(self) -> Mapping[str, Any]:
        """The run's keys and values, read-only. It includes what unfinished parallel branches have written."""
        return StoredValues(self._values.scope(), self._decode)

    @cached_property
    def pending(self) -> Questions:
        """The questions that are open, and can be answered."""
        return Questions(PendingResponse._stored(self._store, fields) for fields in self._state.pending())

    def _question(self, id: str) -> PendingResponse | None:
        """The question with this id, open or closed. Finding one that closed long ago reads the history."""
        fields = self._state.question(id) or self._past.question(id)
        return None if fields is None else PendingResponse._stored(self._store, fields)

    @cached_property
    def history(self) -> History:
        """What has happened to the run's steps, oldest first."""
        retrievals = RetrievalReader(lambda: self)
        return History(step_record(fields, self._decode, retrievals) for fields in self._past.history())

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        """The results and failures that its agents recorded with `ctx.once`, oldest first."""
        from .checkpoint_records import checkpoints_of

        return list(checkpoints_of(self._past, self._decode))

    @property
    def error(self) -> ErrorInfo | None:
        """The error that the run failed with, or None. If an undo has failed, it is the error of that undo."""
        failure = self._state.failure()
        return ErrorInfo(**failure[1]) if failure else None

    def items(self, step: str) -> Items:
        """Reads how far each item of a `for_each` has come.

        Args:
            step: The step's name or path. One without a `name=` is called "for_each:" and its first step's name.

        Returns:
            A list of `Item`s, which also has `to_pandas()`. It is empty until the run has reached the step.

        Raises:
            InvalidArgument: The run has no such `for_each`, or has come to it more than once and `step` has no index.
            NoSuchRun: The run has been deleted.
        """
        return blocking(self._items, step)

    async def aitems(self, step: str) -> Items:
        """The async form of `items`."""
        return await self._items(loop_waiter(), step)

    async def _items(self, waiter: Waiter, step: str) -> Items:
        from .items import items_of

        source, stored = await self._store._call(waiter, _core.StoreClient.items, self._state, text("step", step))
        return items_of(step, source, stored, self._decode)

    def load(self) -> Run:
        """Reads now whatever this run would read from its store on first use: a long history, or large values.

        Only the large values of a history of over 16 MB are still read when they are used.

        Returns:
            This same run.

        Raises:
            NoSuchRun: The run has been deleted.
        """
        return self if self._state.has_history() else blocking(self._read_past)

    async def aload(self) -> Run:
        """The async form of `load`."""
        return await self._read_past(loop_waiter())

    def wait(self, timeout: Duration | None = None) -> Run:
        """Waits until a worker or another caller has brought the run to its end, or to a wait for a person or an event.

        Args:
            timeout: The longest time to wait, in seconds or as a timedelta. With None there is no limit.

        Returns:
            The run as it stands then.

        Raises:
            RunFailed: The run has failed.
            WaitTimeout: The run is still under way after `timeout`. It goes on.
            NoSuchRun: The run has been deleted.
        """
        return blocking(self._wait, timeout)

    async def await_(self, timeout: Duration | None = None) -> Run:
        """The async form of `wait`."""
        return await self._wait(loop_waiter(), timeout)

    async def _wait(self, waiter: Waiter, timeout: Duration | None) -> Run:
        millis = optional_millis("timeout", timeout)
        give_up_places()
        state, has_stopped = await self._store._call(waiter, _core.StoreClient.wait, self.id, millis)
        run = Run(state, self._store, self._program)
        if not has_stopped:
            raise WaitTimeout(f"run {self.id!r} is still {run.status}; wait longer, and check that a Worker has it")
        run._raise_if_failed({})
        return run

    def _raise_if_failed(self, original_errors: Mapping[str, BaseException]) -> None:
        failure, error = self._state.failure(), self.error
        if not (failure and error and self._state.has_failed()):
            return
        where = f" at {failure[0]!r}" if failure[0] else ""
        message = f"run {self.id!r} failed{where}: {str(error).rstrip('.')}"
        if self.status is Status.FAILED and self._state.is_unwinding():
            message += ". Its finished steps were undone, so this run cannot go on; start a new one"
        elif "resume" not in error.message:
            message += f". Mend the cause, then resume({self.id!r})"
            if failure[0] not in original_errors:
                message += "; this is the error that was recorded, and only resume tries the step again"
        raise RunFailed(message, self) from revive(error, original_errors.get(failure[0]))
