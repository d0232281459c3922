"""A run's status, and the records of its history."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from .._base.checks import moment
from .._base.error_info import ErrorInfo
from .._base.public import public
from .._base.usage import Usage
from .scope import Decoder, StoredValues


@public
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


@public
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
        from .views.frames import frame_of

        return frame_of(self, ["path", "name", "kind", "at", "attempt", "result", "detail", "by"])
