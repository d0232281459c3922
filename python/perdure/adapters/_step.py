"""`adapter`, the step that runs another library's agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias

from .._base import checks
from .._base.errors import InvalidArgument
from .._calls.call import Call
from .._calls.callback import Callback, read_required
from .._calls.context import context_of
from .._calls.template import Template
from .._steps.agent import Agent
from .._steps.options import AgentOptions, Unpack, check_options
from ._recorder import Recorder

AgentFunction: TypeAlias = Callable[[Recorder, Any, dict[str, Any]], Awaitable[Any]]
AgentInputs: TypeAlias = str | Sequence[str] | Callable[..., Any]
#: Keyword arguments for the other library's call that runs its agent, or a function of the scope that returns them.
RunOptions: TypeAlias = Mapping[str, Any] | Callable[..., Any] | None


class _Adapter(Agent[..., Any]):
    def __init__(self, run: AgentFunction, inputs: AgentInputs, run_options: RunOptions, options: AgentOptions) -> None:
        def adapted() -> None:
            raise InvalidArgument(f"{self.name!r} runs only as a step; put it in a Workflow, or run the agent itself")

        super().__init__(adapted, **options)
        if self._transaction is not None:
            raise InvalidArgument(
                f"{self.name!r} cannot take transaction=, since it records each of its calls as it goes; "
                "make the writes in a later step"
            )
        self._run_agent = run
        self._inputs: Template | Callback | list[str]
        if isinstance(inputs, str):
            self._inputs = Template(f"the prompt of {self.name!r}", inputs)
        elif callable(inputs):
            self._inputs = Callback(f"the input of {self.name!r}", inputs, offers_scope=True)
        else:
            self._inputs = list(checks.texts("inputs", inputs))
        self._run_options = (
            Callback("run_options=", run_options, offers_scope=True)
            if callable(run_options)
            else _keywords(run_options)
        )

    @property
    def input_keys(self) -> list[str]:
        """The keys of the scope that its input and its `run_options` read."""
        return list(dict.fromkeys([*_keys_of(self._inputs), *_keys_of(self._run_options)]))

    async def _work(self, call: Call) -> Any:
        # A function of the scope may pause, and only a call that has its context can do that.
        context_of(call)
        options = await self._run_options(call) if isinstance(self._run_options, Callback) else self._run_options
        recorder = Recorder(call, has_own_state=isinstance(self._run_options, Callback))
        return await call.invoke(self._recorded_run, recorder, await self._input(call), _keywords(options))

    async def _input(self, call: Call) -> Any:
        if isinstance(self._inputs, Template):
            return self._inputs.render(call)
        if isinstance(self._inputs, Callback):
            return await self._inputs(call)
        return read_required(call, self._inputs)

    async def _recorded_run(self, recorder: Recorder, given: Any, options: dict[str, Any]) -> Any:
        return await recorder._supervise(self._run_agent(recorder, given, options))


def _keys_of(source: object) -> list[str]:
    if isinstance(source, Callback):
        return source.required_keys
    return source.keys if isinstance(source, Template) else source if isinstance(source, list) else []


def _keywords(options: object) -> dict[str, Any]:
    if not isinstance(options, Mapping | None):
        raise InvalidArgument(
            f"run_options= must be a dict of keyword arguments, or a function that returns one, not a "
            f"{type(options).__name__}"
        )
    return dict(options or {})


def adapter(
    run: AgentFunction, inputs: AgentInputs, *, run_options: RunOptions = None, **options: Unpack[AgentOptions]
) -> Agent[..., Any]:
    """Makes a step that runs another library's agent.

    Args:
        run: An async function `run(recorder, input, run_options)` that returns the step's result. It is entered again
            from its top after a crash or an answer, and makes its calls through the `Recorder`.
        inputs: What the agent is given: a template over the scope, a list of keys, which gives a dict, or a function
            whose parameters are read from the scope.
        run_options: A dict for `run`, or a function of the scope that returns one.
        **options: The options of `agent`, except `transaction`.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument is unknown or cannot be used.
        InvalidWorkflow: The template is not valid.
    """
    check_options(adapter, options, AgentOptions)
    options["name"] = options.get("name") or getattr(run, "__name__", None)
    return _Adapter(run, inputs, run_options, options)
