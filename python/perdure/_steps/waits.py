"""Steps that wait: for a time or an event."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

from .. import _core
from .._base import checks
from .._base.checks import Duration, Names, text
from .._calls.call import Call
from .._calls.callback import Callback
from .._runs.drafts import stored_default
from .step import Step


class TimedWait(Step):
    """A wait that may time out, and then ends with its default if it has one."""

    output_key: str
    _default_value: _core.Blob | None

    def _set_timeout(self, timeout: Duration | None, default: Any, answer_type: Any = None) -> None:
        self._default_value = stored_default(self.output_key, default, answer_type, timeout)
        self._settings |= {"timeout": checks.optional_millis("timeout", timeout), "has_default": default is not ...}

    async def _default(self, call: Call) -> _core.Reply:
        assert self._default_value
        return _core.Reply.done(self._default_value, [])


class _Sleep(Step):
    _kind = "sleep"
    _call_kinds = ("time",)

    async def _time(self, call: Call) -> _core.Reply:
        value, what = await self._callbacks["time"][0](call), f"what the function of {call.task.path!r} returns"
        if isinstance(value, date):
            return _core.Reply.sleep(checks.epoch_millis(what, value), True)
        # A time minus the present is negative once that time has passed.
        is_past = isinstance(value, timedelta) and value < timedelta(0)
        return _core.Reply.sleep(0 if is_past else checks.millis(what, value), False)


def sleep(duration: Duration | Callable[..., Any], *, name: str | None = None, renamed_from: Names = None) -> Step:
    """Makes a step that waits for a time. The timer survives restarts.

    For up to five seconds the caller keeps the run and waits. For a longer time the run is left waiting, until a worker
    or `resume` takes it up.

    Args:
        duration: How long to wait, in seconds or as a `timedelta`. It may be a function whose parameters are read from
            the scope, and which returns that or an aware `datetime`. The function is called once.
        name: The step's name. The default is "sleep", or for a later sleep one like "sleep:remind", after the step
            before it.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument cannot be used.
    """
    step = _Sleep("sleep" if name is None else name, renamed_from)
    if callable(duration):
        step._callbacks = {"time": [Callback("sleep()'s function", duration)]}
    else:
        step._settings = {"duration": checks.millis("sleep()'s duration", duration)}
    return step


class _WaitFor(TimedWait):
    _kind = "wait_for"
    _call_kinds = ("default",)


def wait_for(
    event: str,
    *,
    output_key: str,
    timeout: Duration | None = None,
    default: Any = ...,
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that waits for an event, which is sent with `store.send(run_id, event, value)`.

    Args:
        event: The event's name. An event may be sent before the run reaches this step, and each is used once.
        output_key: The key of the scope under which the event's value is written.
        timeout: How long to wait, in seconds or as a `timedelta`. The default is no limit.
        default: The value once `timeout` has passed. Without a default the run fails with `StepTimeout`.
        name: The step's name. The default is `output_key`.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument cannot be used.
        InvalidWorkflow: `default` is given without `timeout`.
    """
    output_key = text("output_key", output_key)
    step = _WaitFor(output_key if name is None else name, renamed_from, output_key)
    step._settings = {"event": text("event", event)}
    step._set_timeout(timeout, default)
    return step
