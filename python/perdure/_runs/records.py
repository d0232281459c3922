"""A run's status, and the records of its history."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from .._base.checks import moment
from .._base.error_info import ErrorInfo
from .._base.later_fields import LATER_FIELD
from .._base.public import public
from .._base.usage import Usage
from .scope import Decoder, StoredValues

if TYPE_CHECKING:
    from .._base.retrievals import Retrieval

#: The kinds of step whose child, if they have one, is a `meanwhile`. Tools are of the last two kinds.
MEANWHILE_KINDS = ("human", "agent", "child")
#: The kinds of step that add an index to the paths of the steps inside them.
INDEXING_KINDS = ("loop", "for_each", "planner", "llm_agent", *MEANWHILE_KINDS)
#: The kinds of step whose children are branches that run at the same time.
CONCURRENT_KINDS = ("parallel", "first")


@public
class Status(str, enum.Enum):
    """Where a run stands. Each member equals its name in lower case, so `run.status == "waiting"` works.

    Attributes:
        QUEUED: The run is recorded, and is ready for a worker or `resume` to take it up.
        RUNNING: A process has taken it up. If that process has died, another can take over.
        WAITING: It waits for a person, an event or a time.
        COMPENSATING: It was cancelled or has failed, and its finished steps are still to be undone.
        COMPLETED: It has ended with an output.
        FAILED: It has stopped on an error. `resume` tries again, unless its steps were undone.
        CANCELLED: It was stopped for good.
    """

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
    "voted",
    "answered",
    "rejected",
    "expired",
    "undone",
    "changes_accepted",
]


@public
@dataclass(frozen=True, eq=False, repr=False)
class StepRecord:
    """One thing that happened to one step. `run.history` is a list of these.

    Attributes:
        path: The step's name with its enclosing workflows and indices, such as `review/draft[2]`.
        kind: The kind of step, such as `agent`, `human` or `when`. It is None if the workflow has lost the step.
        status: What happened, such as `completed`, `failed` or `asked`.
        at: When it was recorded, in UTC.
        attempt: The step's attempt, counted from 1.
        writes: The keys that the step set, with their values just after it.
        deleted: The keys that the step deleted.
        error: What the step raised, if it failed.
        missing: The key whose absence skipped an optional agent.
        detail: Text for people: the reason for a skip or a rejection, a question's prompt, or the branch taken.
        by: Who answered the question. Under a quorum, an answer that leaves it open has the status `voted`.
        usage: The tokens that the step's model calls have used since its last record, or None.
        duration: The time from when the step's call was due until it ended, or None if the record is not of a call.
        outcome: For a tool that has completed without doing its work, `declined` if a person said no, or `tool_error`
            if the model was given an error. Otherwise it is None.
    """

    path: str
    kind: str | None
    status: StepStatus
    at: datetime
    attempt: int
    writes: Mapping[str, Any] = field(default_factory=dict)
    deleted: tuple[str, ...] = ()
    error: ErrorInfo | None = None
    missing: str | None = None
    detail: str | None = None
    by: str | None = None
    usage: Usage | None = None
    _result: Mapping[str, Any] = field(default_factory=dict)
    duration: timedelta | None = field(default=None, metadata=LATER_FIELD)
    outcome: Literal["declined", "tool_error"] | None = field(default=None, metadata=LATER_FIELD)
    _read_retrievals: Callable[[], list[Any]] | None = field(default=None, metadata=LATER_FIELD)

    @property
    def name(self) -> str:
        """The step's own name, without workflows or indices."""
        return self.path.partition("[")[0].rpartition("/")[2]

    @property
    def result(self) -> Any:
        """What the step returned, or the answer given."""
        return self._result.get("result")

    @property
    def retrievals(self) -> "list[Retrieval]":
        """The queries behind the result, with their rows.

        For an `LlmAgent` they are those of its retriever and then of its tools. For another step, the list holds its
        result if that is a `Retrieval`. It is empty unless the step has completed.
        """
        from .._base.retrievals import Retrieval

        if self._read_retrievals:
            return self._read_retrievals()
        is_call = self.status == "completed" and self.kind == "agent"
        return [result] if is_call and isinstance(result := self.result, Retrieval) else []

    def __repr__(self) -> str:
        extras = {"result": self.result} if self._result else {}
        extras |= {name: value for name in ("error", "detail", "by") if (value := getattr(self, name))}
        shown = "".join(f", {name}={value!r:.200}" for name, value in extras.items())
        return f"StepRecord(path={self.path!r}, status={self.status!r}{shown})"


def step_record(
    fields: dict[str, Any], read: Decoder, retrievals: Callable[[str], list[Any]] | None = None
) -> StepRecord:
    """`retrievals` reads those of the `LlmAgent` at a path."""
    if retrievals and fields["kind"] == "llm_agent" and fields["status"] == "completed":
        fields["_read_retrievals"] = partial(retrievals, fields["path"])
    fields["at"] = moment(fields["at"])
    fields["usage"] = fields["usage"] and Usage(*fields["usage"])
    if fields["duration"] is not None:
        fields["duration"] = timedelta(milliseconds=fields["duration"])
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
