"""What listeners and streams are told."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any, Literal, TypeAlias

from .._base.escaping import one_line
from .._base.later_fields import LATER_FIELD
from .._base.log import callable_name, log_exception
from .._base.public import public
from .._bridge.loop_waiters import is_cancellation
from .._bridge.private_loops import private_loop, running_loop
from .records import StepStatus

EventKind: TypeAlias = Literal[
    "run_started", "run_ended", "started", "progress", "token", "emitted", "model_call", StepStatus
]


@public
@dataclass(frozen=True)
class Event:
    """One thing that happened in a run. Listeners, `Workflow.stream` and `Store.follow` get these.

    | `kind` | `data` |
    |---|---|
    | `run_started`, `started` (a step) | None |
    | `run_ended` | The `Run`, which may be waiting |
    | `progress` | The number of a `for_each`'s items that have ended, and the number of all its items |
    | `token` | A piece of a model's reply |
    | `emitted` | The value that was given to `ctx.emit` |
    | `model_call` | A `ModelCall` |
    | A `StepRecord`'s status, such as `completed` or `failed` | The `StepRecord`, once it is durable |

    Attributes:
        kind: What happened.
        run_id: The run's id.
        workflow: The workflow's name.
        trace_id: 32 hex digits that stay the same across the run's resumes and processes.
        path: The step's name with its enclosing workflows and indices. It is empty for the run's own events.
        data: The details, which depend on `kind` as the table shows.
        attempt: The step's attempt, counted from 1.
        is_repeat: Whether this step's code may have run before. If so, discard what it sent then.
        id: For an event from `store.follow`, what to give as `after=` to go on after it. Otherwise it is None.
    """

    kind: EventKind
    run_id: str
    workflow: str
    trace_id: str
    path: str = ""
    data: Any = None
    attempt: int = 1
    is_repeat: bool = False
    id: str | None = field(default=None, metadata=LATER_FIELD)


Listener = Callable[[Event], Any]


def notify(listeners: Iterable[Listener], event: Event) -> None:
    for listener in listeners:
        try:
            if inspect.isawaitable(result := listener(event)):
                import asyncio

                asyncio.run_coroutine_threadsafe(_finish(listener, result), running_loop() or private_loop())
        except BaseException as error:
            # A cancellation is logged like an error. A sync listener gets one only by reading a cancelled future.
            if not isinstance(error, Exception) and not is_cancellation(error):
                raise
            _log_failure(listener, error)


async def _finish(listener: Listener, result: Awaitable[Any]) -> None:
    try:
        await result
    except BaseException as error:
        # Nobody reads this task's outcome. A cancellation means that the loop ended before the listener did.
        _log_failure(listener, error)
        if not isinstance(error, Exception):
            raise


def _log_failure(listener: Listener, error: BaseException) -> None:
    log_exception(f"the listener {callable_name(listener)} failed, and the run goes on", error)


def logging_listeners() -> list[Listener]:
    """Returns the listener that logs events, if the `perdure` logger is on. Other programs pay nothing for it."""
    logging = sys.modules.get("logging")
    return [_log] if logging and _logger(logging).isEnabledFor(logging.INFO) else []


@cache
def _logger(logging: ModuleType) -> Any:
    return logging.getLogger("perdure")


def _log(event: Event) -> None:
    """Logs an event without any value, prompt or error text, since those may be private."""
    import logging

    if event.kind not in ("token", "emitted"):
        what = f"is {event.data.status}" if event.kind == "run_ended" else f"{event.path} {event.kind}".strip()
        level = logging.DEBUG if event.kind in ("started", "model_call", "decided", "progress") else logging.INFO
        extra = {"run_id": event.run_id, "workflow": event.workflow, "step": event.path}
        logging.getLogger("perdure").log(level, "run %r: %s", event.run_id, one_line(what), extra=extra)
