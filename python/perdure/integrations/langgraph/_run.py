"""Runs a graph within one entry of its step."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, Send

from perdure import InvalidArgument, InvalidWorkflow, ToolCall
from perdure.adapters import Recorder

from ._callbacks import Reporter
from ._questions import InterruptQuestions, approvals_in
from ._saver import Saver

Graph = Pregel[Any, Any, Any, Any]
#: The interrupts at which the graph has stopped, each with its node.
Stop = list[tuple[str, Interrupt[Any]]]

BREAKPOINTS = "a crash at a breakpoint would pass it unasked; call interrupt() in the node"
_TRIGGER = "branch:to:"


class GraphRun:
    """Beside the saver's entries, the log has a "stop" for each halt at interrupts and a "resume" for its answers."""

    def __init__(
        self, recorder: Recorder, graph: Graph, options: dict[str, Any], types: Mapping[str, Any], is_sync: bool
    ) -> None:
        self._recorder, self._log, self._types, self._is_sync = recorder, recorder.open_log(), types, is_sync
        self._saver, self._reporter = Saver(self._log), Reporter(recorder)
        self._graph = graph.copy({"checkpointer": self._saver})
        config = options.pop("config", None) or RunnableConfig()
        if isinstance(graph.checkpointer, BaseCheckpointSaver) and "thread_id" in config.get("configurable", {}):
            raise InvalidArgument(
                "run_options= names a thread of the graph's own checkpointer, but each run of the step has a thread of "
                "its own; leave thread_id out, and put the earlier messages in the graph's input"
            )
        thread = next(iter(self._saver.storage), None) or config.get("configurable", {}).get("thread_id")
        own: RunnableConfig = {"configurable": {"thread_id": str(thread or recorder.ctx.idempotency_key)}}
        self._config = merge_configs(config, own, {"callbacks": [self._reporter]})
        modes = ["values", "custom", *["messages"] * recorder.streams]
        self._options: dict[str, Any] = {"context": recorder.ctx.deps} | options
        self._options |= {"stream_mode": modes, "subgraphs": True, "durability": "sync"}
        #: The interrupts' numbers within the step, by their ids. One that is raised again has the same id.
        self._numbers: dict[str, int] = {}
        self._output: Any = None

    async def finish(self, first_input: Any, checks_questions: bool) -> Any:
        if saved := self._saver.get_tuple(self._config):
            self._check_nodes(saved)
        if stop := self._open_stop():
            _, overruled = await self._answers(stop)
            if checks_questions or overruled:
                stop = await self._raise_again(overruled)
        else:
            # A graph that was given its answers before a crash raises again those interrupts that it still needs.
            stop = await self._advance(None if saved else first_input)
        while stop:
            answers, _ = await self._answers(stop)
            await self._append("resume")
            stop = await self._advance(Command(resume=answers))
        return self._output

    def _open_stop(self) -> Stop:
        stop: Stop = []
        for kind, *fields in self._log.entries:
            if kind in ("stop", "resume"):
                self._number(stop := self._log.get(fields[0]) if kind == "stop" else [])
            elif kind == "checkpoint":
                stop = []
        return stop

    def _number(self, stop: Stop) -> None:
        for _, interrupt in stop:
            self._numbers.setdefault(interrupt.id, len(self._numbers) + 1)

    async def _answers(self, stop: Stop) -> tuple[dict[str, Any], set[ToolCall]]:
        """Returns the answers by their interrupts' ids, and the calls that a person has rejected or changed."""
        questions = InterruptQuestions(self._recorder, self._graph, self._types)
        answers = await asyncio.gather(
            *(questions.answer(node, each, str(self._numbers[each.id])) for node, each in stop)
        )
        return {each.id: answer for (_, each), answer in zip(stop, answers, strict=True)}, questions.overruled

    async def _raise_again(self, overruled: set[ToolCall]) -> Stop:
        """Runs the interrupted nodes without their answers, since LangGraph would give those to any question.

        A node that no longer asks goes on, unless that could run a call that a person has overruled.
        """
        names = {call.name for call in overruled}

        def refuse(tool: str | None = None) -> None:
            if names and (tool is None or tool in names):
                self._recorder.refuse(
                    f"its graph no longer asks about {tool or min(names)!r}, which a person has decided"
                )

        self._saver.before_progress = self._reporter.before_tool = refuse
        await self._stream(None)
        stop = await self._stop()
        asked = {approval.call for _, each in stop for approval in approvals_in(each, str(self._numbers[each.id]))}
        if not overruled <= asked:
            refuse()
        names.clear()
        return await self._recorded(stop)

    async def _advance(self, given: Any) -> Stop:
        await self._stream(given)
        return await self._recorded(await self._stop())

    async def _stop(self) -> Stop:
        await self._reporter.check_interrupts()
        state = await self._graph.aget_state(self._config)
        stop = [(task.name, interrupt) for task in state.tasks for interrupt in task.interrupts]
        if state.next and not stop:
            raise InvalidWorkflow(
                f"a subgraph of {state.next[0]!r} has interrupt_before or interrupt_after: {BREAKPOINTS}"
            )
        self._number(stop)
        return stop

    async def _recorded(self, stop: Stop) -> Stop:
        if stop:
            await self._append("stop", self._log.put(stop, "interrupt"))
        return stop

    async def _append(self, *entry: Any) -> None:
        await asyncio.wrap_future(self._log.append(entry))

    async def _stream(self, given: Any) -> None:
        """Runs the graph until it ends or is interrupted."""

        def run_sync() -> None:
            for part in self._graph.stream(given, self._config, **self._options):
                self._receive(*part)

        with _explaining_errors():
            try:
                if not self._is_sync:
                    async for part in self._graph.astream(given, self._config, **self._options):
                        self._receive(*part)
                    return
            except NotImplementedError as error:
                # LangChain says this of middleware that is only sync, before the call that it wraps has begun.
                if not str(error).startswith("Asynchronous implementation of"):
                    raise
                self._is_sync, given = True, None
            await self._recorder.run_sync(run_sync)

    def _receive(self, *part: Any) -> None:
        namespace, mode, data = part
        if mode == "values" and not namespace:
            self._output = data
        elif mode == "custom":
            self._recorder.ctx.emit(data)
        elif mode == "messages" and isinstance(data[0], AIMessage):
            self._recorder.token(str(data[0].text))

    def _check_nodes(self, saved: CheckpointTuple) -> None:
        """LangGraph would pass over a node that is gone, and end as if nothing were left to do."""
        channels = saved.checkpoint["channel_values"]
        due = [name.removeprefix(_TRIGGER) for name in channels if name.startswith(_TRIGGER)]
        lists = (value for value in channels.values() if isinstance(value, list))
        due += [item.node for items in lists for item in items if isinstance(item, Send)]
        if gone := [name for name in due if name not in self._graph.nodes]:
            self._recorder.refuse(f"its graph no longer has the node {gone[0]!r}, which was to run next")


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        if error.name != "_put_checkpoint_fut":
            raise
        raise InvalidWorkflow(
            "LangGraph cannot run a subgraph with checkpointer=False while each checkpoint is awaited; "
            "compile the subgraph without that argument"
        ) from error
