"""Steps that wait: for a person, a time or an event."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

from .. import _core
from .._base import checks
from .._base.checks import Duration, Names, text
from .._base.errors import InvalidAnswer
from .._base.escaping import printable
from .._calls.call import Call
from .._calls.callback import Callback, missing_argument
from .._calls.template import Template
from .._runs.questions import QuestionDraft, draft, schema_of, stored_default, take_answer
from .step import Step


class _TimedWait(Step):
    """A wait that may time out, and then ends with its default if it has one."""

    output_key: str
    _default_value: _core.Blob | None

    def _set_timeout(self, timeout: Duration | None, default: Any, answer_type: Any = None) -> None:
        self._default_value = stored_default(self.output_key, default, answer_type, timeout)
        self._settings |= {"timeout": checks.optional_millis("timeout", timeout), "has_default": default is not ...}

    async def _default(self, call: Call) -> _core.Reply:
        assert self._default_value
        return _core.Reply.done(self._default_value, [])


class _Human(_TimedWait):
    _kind = "human"
    _call_kinds = ("prompt", "accept", "default")
    _prompt_source: Template | Callback
    _answer_type: Any
    _show: list[str]

    @property
    def input_keys(self) -> list[str]:
        return [
            *(
                self._prompt_source.keys
                if isinstance(self._prompt_source, Template)
                else self._prompt_source.required_keys
            ),
            *self._show,
        ]

    async def _draft(self, call: Call) -> QuestionDraft:
        prompt = (
            self._prompt_source.render(call)
            if isinstance(self._prompt_source, Template)
            else await self._prompt_source(call)
        )
        for key in self._show:
            if key not in call.scope:
                raise missing_argument(call, key)
        return draft(None, prompt, self._answer_type, {key: call.scope[key] for key in self._show})

    async def _prompt(self, call: Call) -> _core.Reply:
        return _core.Reply.ask(await self._draft(call), [])

    async def _accept(self, call: Call, answer: _core.Blob, _: str | None) -> _core.Reply:
        try:
            return _core.Reply.done(take_answer(answer, self._answer_type, call.decode, self.output_key), [])
        except InvalidAnswer as error:
            return _core.Reply.rejected(printable(str(error)), await self._draft(call))


def human(
    output_key: str,
    *,
    prompt: str | Callable[..., Any],
    answer_type: Any = None,
    show: Names = (),
    timeout: Duration | None = None,
    default: Any = ...,
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that asks a person, and waits for the answer. It asks even if `output_key` is in the scope.

    Args:
        output_key: The key of the scope under which the answer is written.
        prompt: The question. It is a template over the scope, or a function whose parameters are read from the scope.
        answer_type: The type that the answer must have, such as `bool`, a `Literal` or a dataclass. None accepts any.
        show: The keys of the scope whose values are attached to the question as its data.
        timeout: How long to wait, in seconds or as a `timedelta`. The default is no limit.
        default: The answer once `timeout` has passed. Without a default the run fails with `QuestionExpired`.
        name: The step's name. The default is `output_key`.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument cannot be used, such as a type that no form can ask for.
        InvalidWorkflow: The prompt is no valid template, or `default` has no `timeout` or does not fit the type.
    """
    output_key = text("output_key", output_key)
    step = _Human(output_key if name is None else name, renamed_from, output_key)
    step._answer_type, step._types, step._show = answer_type, [answer_type], checks.texts("show", show)
    if isinstance(prompt, str):
        step._prompt_source = Template(f"the prompt of {output_key!r}", prompt)
    else:
        step._prompt_source = Callback(f"the prompt of {output_key!r}", prompt)
        step._callbacks = {"prompt": [step._prompt_source], "accept": [step._prompt_source]}
    schema_of(answer_type)  # A type that no form can ask for is refused now.
    step._set_timeout(timeout, default, answer_type)
    return step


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

    Up to five seconds are waited in place. For longer the run is left waiting, until a worker or `resume` takes it up.

    Args:
        duration: How long to wait, in seconds or as a `timedelta`. It may be a function whose parameters are read from
            the scope, and which returns that or an aware `datetime`. The function is called once.
        name: The step's name. The default is "sleep".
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


class _WaitFor(_TimedWait):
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
