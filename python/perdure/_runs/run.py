"""A run as it stood when it was read."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any

from .. import _core
from .._base.checks import Duration, moment, optional_millis
from .._base.error_info import ErrorInfo
from .._base.errors import PerdureError, WaitTimeout, revive
from .._base.public import public
from .._base.usage import Usage
from .._bridge import Waiter, blocking, loop_waiter
from .._values import decode
from .checkpoints import Checkpoint, checkpoints_of
from .protocols import RunStore, WorkflowClasses
from .questions import PendingResponse
from .records import History, Status, step_record
from .scope import StoredValues


@public
class RunFailed(PerdureError):
    """A step failed. `run` is the failed run, and `__cause__` the step's exception."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        # Task queues and process pools pickle exceptions; a run holds live objects and stays behind.
        return type(self), (str(self), None)


class Runs(list["Run"]):
    def to_pandas(self) -> Any:
        from .views.frames import frame_of

        return frame_of(self, ["id", "workflow", "version", "labels", "created_at", "updated_at", "output"])


@public
class Run:
    """A snapshot, readable without the workflow's code. Values are decoded when they are read."""

    def __init__(self, snapshot: _core.Snapshot, store: RunStore, program: WorkflowClasses | None = None) -> None:
        self._snapshot = snapshot
        self._store = store
        self._program = program

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, workflow={self.workflow!r}, status={self.status!r})"

    def _repr_html_(self) -> str:
        from .views.notebook import run_html

        return run_html(self._snapshot, self.error, self.history, self.scope, self.pending)

    def _decode(self, blob: _core.Blob) -> Any:
        return decode(blob, self._program.classes if self._program else None)

    @property
    def id(self) -> str:
        return self._snapshot.id

    @property
    def workflow(self) -> str:
        return self._snapshot.workflow

    @property
    def version(self) -> str | None:
        return self._snapshot.version

    @property
    def forked_from(self) -> str | None:
        return self._snapshot.origin

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._snapshot.labels)

    @property
    def status(self) -> Status:
        return Status(self._snapshot.status)

    @property
    def created_at(self) -> datetime:
        return moment(self._snapshot.times[0])

    @property
    def updated_at(self) -> datetime:
        return moment(self._snapshot.times[1])

    @property
    def wake_at(self) -> datetime | None:
        """When a run that nobody owns next has work to do; None if it waits only for a person or an event."""
        _, updated, wake = self._snapshot.times
        return None if wake is None else moment(wake or updated)

    @property
    def usage(self) -> Usage:
        """The tokens of all its model calls, also those of attempts that failed."""
        return Usage(*self._snapshot.usage)

    @cached_property
    def output(self) -> Any:
        """None until the run has completed."""
        blob = self._snapshot.output()
        return None if blob is None else self._decode(blob)

    @cached_property
    def scope(self) -> Mapping[str, Any]:
        """Includes what unfinished parallel branches have written so far."""
        return StoredValues(self._snapshot.scope(), self._decode)

    @cached_property
    def pending(self) -> list[PendingResponse]:
        return [PendingResponse._stored(self._store, fields) for fields in self._snapshot.pending()]

    @cached_property
    def history(self) -> History:
        return History(step_record(fields, self._decode) for fields in self._snapshot.history())

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        """The results and failures that its agents recorded with `ctx.once`, oldest first."""
        return list(checkpoints_of(self._snapshot, self._decode))

    @property
    def error(self) -> ErrorInfo | None:
        failure = self._snapshot.failure()
        return ErrorInfo(**failure[1]) if failure else None

    def wait(self, timeout: Duration | None = None) -> Run:
        """The run once someone else has brought it to its end, or to a wait for a person or an event.

        Raises `RunFailed` if it failed, and `WaitTimeout` if it is still under way after `timeout`.
        """
        return blocking(self._wait, timeout)

    async def await_(self, timeout: Duration | None = None) -> Run:
        return await self._wait(loop_waiter(), timeout)

    async def _wait(self, waiter: Waiter, timeout: Duration | None) -> Run:
        millis = optional_millis("timeout", timeout)
        snapshot, has_rested = await self._store._call(waiter, _core.StoreClient.wait, self.id, millis)
        run = Run(snapshot, self._store, self._program)
        if not has_rested:
            raise WaitTimeout(f"run {self.id!r} is still {run.status}; wait longer, and check that a Worker has it")
        run._raise_if_failed({})
        return run

    def _raise_if_failed(self, live_errors: Mapping[str, BaseException]) -> None:
        failure, error = self._snapshot.failure(), self.error
        if not (failure and error and self._snapshot.has_failed()):
            return
        where = f" at {failure[0]!r}" if failure[0] else ""
        message = f"run {self.id!r} failed{where}: {str(error).rstrip('.')}"
        if self.status is Status.FAILED and self._snapshot.is_unwinding():
            message += ". Its finished steps were undone, so this run cannot go on; start a new one"
        elif "resume" not in error.message:
            message += f". Mend the cause, then resume({self.id!r})"
        raise RunFailed(message, self) from revive(error, live_errors.get(failure[0]))
