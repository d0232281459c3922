"""The step that runs a LangGraph graph."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, Send

from perdure import Agent, InvalidArgument, InvalidWorkflow, Recorder, adapter

from .._steps import RunOptions, check_type, refuse_options, step_name
from ._callbacks import Reporter
from ._questions import Questions
from ._saver import Saver

Graph = Pregel[Any, Any, Any, Any]
#: An interrupt, with its node and its number within the step.
Stop = tuple[str, Interrupt[Any], int]

_BREAKPOINTS = "a crash at a breakpoint would pass it unasked; call interrupt() in the node"
_REFUSED = {
    **dict.fromkeys(["interrupt_before", "interrupt_after"], _BREAKPOINTS),
    **dict.fromkeys(["durability", "stream_mode", "subgraphs", "version"], "the step sets that itself"),
}
_TRIGGER = "branch:to:"


def durable(
    graph: Graph, inputs: Sequence[str] | Callable[..., Any], *, run_options: RunOptions = None, **options: Any
) -> Agent[..., Any]:
    """Makes a step of a compiled graph, which is left as it is. A node that has finished does not run again.

    Args:
        graph: The graph, which may come from `create_agent` or `entrypoint`. Its own checkpointer is not used.
        inputs: The graph's input: keys of the scope, which give a dict, or a function of the scope that returns it.
        run_options: Keyword arguments for `graph.astream`, such as `config` or `context`, or a function of the scope
            that returns them. `context` defaults to the workflow's `deps`.
        **options: The options of `perdure.agent`, except `transaction`. `name` defaults to the graph's.

    Returns:
        The step. Its result is the graph's output.

    Raises:
        InvalidArgument: An argument is unknown or cannot be used.
        InvalidWorkflow: The graph has `interrupt_before` or `interrupt_after`.
    """
    check_type(graph, Pregel, "a compiled graph, such as builder.compile()")
    for each in (graph, *(inner for _, inner in graph.get_subgraphs(recurse=True))):
        if getattr(each, "interrupt_before_nodes", None) or getattr(each, "interrupt_after_nodes", None):
            raise InvalidWorkflow(f"the graph cannot have interrupt_before or interrupt_after: {_BREAKPOINTS}")

    async def run(recorder: Recorder, first_input: Any, given: dict[str, Any]) -> Any:
        refuse_options(given, _REFUSED)
        return await _GraphRun(recorder, graph, given).finish(first_input)

    keys = [inputs] if isinstance(inputs, str) else inputs
    options["name"] = options.get("name") or step_name(graph.name)
    return adapter(run, keys, run_options=run_options, **options)


class _GraphRun:
    """Beside the saver's entries, the log has one for each time that the graph stopped at interrupts."""

    def __init__(self, recorder: Recorder, graph: Graph, options: dict[str, Any]) -> None:
        self._recorder, self._log = recorder, recorder.open_log()
        self._saver = Saver(self._log)
        self._graph = graph.copy({"checkpointer": self._saver})
        config = options.pop("config", None) or RunnableConfig()
        if isinstance(graph.checkpointer, BaseCheckpointSaver) and "thread_id" in config.get("configurable", {}):
            raise InvalidArgument(
                "run_options= names a thread of the graph's own checkpointer, but each run of the step has a thread of "
                "its own; leave thread_id out, and put the earlier messages in the graph's input"
            )
        thread = next(iter(self._saver.storage), None) or config.get("configurable", {}).get("thread_id")
        own: RunnableConfig = {"configurable": {"thread_id": str(thread or recorder.ctx.idempotency_key)}}
        self._config = merge_configs(config, own, {"callbacks": [Reporter(recorder)]})
        self._options = {"context": recorder.ctx.deps} | options
        self._interrupt_numbers: dict[str, int] = {}

    async def finish(self, first_input: Any) -> Any:
        if saved := self._saver.get_tuple(self._config):
            self._check_nodes(saved)
        given, stop = None if saved else first_input, []
        # A graph that has gone on since it stopped may have used its answers, and would take them for the next ones. It
        # raises again those interrupts that it still needs, under the same ids.
        for kind, *fields in self._log.entries:
            stop = self._numbered(self._log.get(fields[0])) if kind == "stop" else []
        while True:
            output = await self._stream(await self._answers(stop) if stop else given)
            tasks = (await self._graph.aget_state(self._config)).tasks
            if not (raised := [(task.name, interrupt) for task in tasks for interrupt in task.interrupts]):
                return output
            stop = self._numbered(raised)
            await asyncio.wrap_future(self._log.append(("stop", self._log.put(raised, "interrupt"))))

    def _numbered(self, raised: list[tuple[str, Interrupt[Any]]]) -> list[Stop]:
        numbers = self._interrupt_numbers
        return [(node, each, numbers.setdefault(each.id, len(numbers) + 1)) for node, each in raised]

    async def _answers(self, stop: list[Stop]) -> Command[Any]:
        questions = Questions(self._recorder, self._graph)
        answers = await asyncio.gather(*(questions.answer(node, each, str(number)) for node, each, number in stop))
        return Command(resume={each.id: answer for (_, each, _), answer in zip(stop, answers, strict=True)})

    async def _stream(self, given: Any) -> Any:
        """Runs the graph until it ends or is interrupted, and returns its last values."""
        modes: Any = ["values", "custom", *["messages"] * self._recorder.streams]
        output = None
        stream: Any = self._graph.astream(
            given, self._config, stream_mode=modes, subgraphs=True, durability="sync", **self._options
        )
        async for namespace, mode, data in stream:
            if mode == "values" and not namespace:
                output = data
            elif mode == "custom":
                self._recorder.ctx.emit(data)
            elif mode == "messages" and isinstance(data[0], AIMessage):
                self._recorder.token(str(data[0].text))
        return output

    def _check_nodes(self, saved: CheckpointTuple) -> None:
        """LangGraph would pass over a node that is gone, and end as if nothing were left to do."""
        channels = saved.checkpoint["channel_values"]
        due = [name.removeprefix(_TRIGGER) for name in channels if name.startswith(_TRIGGER)]
        lists = (value for value in channels.values() if isinstance(value, list))
        due += [item.node for items in lists for item in items if isinstance(item, Send)]
        if gone := [name for name in due if name not in self._graph.nodes]:
            self._recorder.refuse(f"its graph no longer has the node {gone[0]!r}, which was to run next")
