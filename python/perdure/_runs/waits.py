"""What a run waits for, and who has cancelled it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from .._base.public import public


@public
@dataclass(frozen=True)
class Wait:
    """One entry of `run.waiting_for`.

    | `kind` | `name` |
    |---|---|
    | `event` | The event that a `wait_for` needs |
    | `timer` | The step that sleeps or backs off, or "start" for `start(at=)` |
    | `child` | The child run's id |
    | `limit` | The `Limit` that is full, or "conversation" if an earlier run of its conversation goes first |
    | `queued_event` | An event that was sent, and that no step has taken |

    Attributes:
        kind: The kind of thing that the run waits for.
        name: Which one it is, as the table shows.
        path: The step that waits. It is empty if the run as a whole does.
        until: The end of a timer, or the deadline of an event, in UTC.
    """

    kind: Literal["event", "timer", "child", "limit", "queued_event"]
    name: str
    path: str = ""
    until: datetime | None = None


@public
@dataclass(frozen=True)
class Cancellation:
    """Who cancelled a run, and why.

    Attributes:
        by: The `by` that was given to `store.cancel`, or None.
        reason: Its `reason`, or None.
        at: When it was recorded, in UTC.
    """

    by: str | None
    reason: str | None
    at: datetime
