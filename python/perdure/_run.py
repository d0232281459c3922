"""A run as it stood when it was read."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from . import _core
from ._checkpoints import Checkpoint, checkpoints_of
from ._checks import Duration, moment, optional_millis
from ._driver import Waiter, blocking, loop_waiter
from ._driver.call import revive
from ._errors import RunFailed, WaitTimeout
from ._questions import PendingResponse
from ._scope import Decoder, StoredValues
from ._usage import Usage
from ._values import ErrorInfo, decode

if TYPE_CHECKING:
    from ._steps.program import Program
    from ._store import Store


class Status(str, enum.Enum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPENSATING = "compensating"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    def __str__(self) -> str:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)


StepStatus = Literal[
    "completed",
    "skipped",
    "failed",
    "decided",
    "asked",
    "answered",
    "rejected",
    "expired",
    "undone",
    "changes_accepted",
]


@dataclass(frozen=True, eq=False, repr=False)
class StepRecord:
    """One thing that happened to one step."""

    #: The step's name with its enclosing workflows and indices: `review/draft[2]`.
    path: str
    #: `agent`, `human`, `when` and so on; None for a step that the workflow no longer has.
    kind: str | None
    status: StepStatus
    at: datetime
    attempt: int
    #: The keys that the step set, with their values just after it, and the keys that it deleted.
    writes: Mapping[str, Any] = field(default_factory=dict)
    deleted: tuple[str, ...] = ()
    error: ErrorInfo | None = None
    #: The key whose absence skipped an optional agent.
    missing: str | None = None
    #: For people: a skip's reason, a question's prompt, the branch taken.
    detail: str | None = None
    #: Who answered.
    by: str | None = None
    #: What the step's model calls have used since its last record.
    usage: Usage | None = None
    _result: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The step's own name, without workflows or indices."""
        return self.path.partition("[")[0].rpartition("/")[2]

    @property
    def result(self) -> Any:
        """What the step returned, or the answer given."""
        return self._result.get("result")

    def __repr__(self) -> str:
        extras = {"result": self.result} if self._result else {}
        extras |= {name: value for name in ("error", "detail", "by") if (value := getattr(self, name))}
        shown = "".join(f", {name}={value!r:.200}" for name, value in extras.items())
        return f"StepRecord(path={self.path!r}, status={self.status!r}{shown})"


def step_record(fields: dict[str, Any], read: Decoder) -> StepRecord:
    fields["at"] = moment(fields["at"])
    fields["usage"] = fields["usage"] and Usage(*fields["usage"])
    if "result" in fields:
        fields["_result"] = StoredValues(fields.pop("result"), read)
    if "writes" in fields:
        fields.update(writes=StoredValues(fields["writes"], read), deleted=tuple(fields["deleted"]))
    if "error" in fields:
        fields["error"] = ErrorInfo(**fields["error"])
    if fields["status"] == "skipped":
        missing = fields["missing"]
        fields["detail"] = f"the scope has no {missing!r}" if missing else "added after the run had passed this point"
    return StepRecord(**fields)


class History(list[StepRecord]):
    def to_pandas(self) -> Any:
        from ._views.frames import history_frame

        return history_frame(self)


class Runs(list["Run"]):
    def to_pandas(self) -> Any:
        from ._views.frames import runs_frame

        return runs_frame(self)


class Run:
    """A snapshot, readable without the workflow's code. Values are decoded when they are read."""

    def __init__(self, snapshot: _core.Snapshot, store: Store, program: Program | None = None) -> None:
        self._snapshot = snapshot
        self._store = store
        self._program = program

    def __repr__(self) -> str:
        return f"Run(id={self.id!r}, workflow={self.workflow!r}, status={self.status!r})"

    def _repr_html_(self) -> str:
        from ._views.notebook import run_html

        return run_html(self)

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
        snapshot, has_rested = await self._store._call(waiter, _core.Ledger.wait, self.id, millis)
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
