"""What listeners and streams are told."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .._base.escaping import one_line
from .._base.log import log_exception, name_of
from .._base.public import public
from .._bridge.loop_waiters import is_cancellation
from .._bridge.private_loops import private_loop, running_loop


@public
@dataclass(frozen=True)
class Event:
    """One thing that happened in a run.

    | `kind` | `data` |
    |---|---|
    | `run_started`, `run_ended` | Nothing; the `Run`, which may be waiting |
    | `started` | Nothing |
    | `progress` | A `for_each`'s items that have ended, and all of them |
    | `token`, `emitted`, `model_call` | The text; the value given to `ctx.emit`; a `ModelCall` |
    | A status of the history, such as `completed` or `failed` | The `StepRecord`, once it is durable |
    """

    kind: str
    run_id: str
    workflow: str
    #: 32 hex digits that stay the same for the life of the run.
    trace_id: str
    path: str = ""
    data: Any = None
    attempt: int = 1
    #: This step's code may have run before, so discard what it sent then.
    is_repeat: bool = False


Listener = Callable[[Event], Any]


def notify(listeners: Iterable[Listener], event: Event) -> None:
    for listener in listeners:
        try:
            if inspect.isawaitable(result := listener(event)):
                import asyncio

                asyncio.run_coroutine_threadsafe(_finish(listener, result), running_loop() or private_loop())
        except BaseException as error:
            # A sync listener has nothing to cancel, so this comes from a cancelled future that it has read.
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
    log_exception(f"the listener {name_of(listener)} failed, and the run goes on", error)


def logging_listeners() -> list[Listener]:
    """None unless the application has turned our logger on, so that nobody else pays for events."""
    logging = sys.modules.get("logging")
    return [_log] if logging and logging.getLogger("perdure").isEnabledFor(logging.INFO) else []


def _log(event: Event) -> None:
    """Never a value, a prompt or an error's text."""
    import logging

    if event.kind not in ("token", "emitted"):
        what = f"is {event.data.status}" if event.kind == "run_ended" else f"{event.path} {event.kind}".strip()
        level = logging.DEBUG if event.kind in ("started", "model_call", "decided", "progress") else logging.INFO
        extra = {"run_id": event.run_id, "workflow": event.workflow, "step": event.path}
        logging.getLogger("perdure").log(level, "run %r: %s", event.run_id, one_line(what), extra=extra)
