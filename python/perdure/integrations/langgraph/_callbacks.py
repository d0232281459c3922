"""Reports the model calls and tool calls of a graph's nodes."""

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from perdure import ChatReply, InvalidWorkflow, ModelCall, ToolCall, Usage
from perdure.adapters import Recorder

_ROLES = {"human": "user", "ai": "assistant"}
_SECONDS_FOR_OTHER_TOOLS = 10


class Reporter(BaseCallbackHandler):
    # The budget can stop a call only if this runs before it, and may raise.
    run_inline = raise_error = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._log = recorder, recorder.open_log()
        self._calls: dict[UUID, tuple[Any, float]] = {}
        #: It is called with the name of a tool that is about to run, and may raise to prevent that.
        self.before_tool: Callable[[str], None] = lambda name: None
        #: The tools under way, each with its node's task and a future for its end.
        self._tools: dict[UUID, tuple[str, Future[None]]] = {}
        #: For each task, the tools that have called `interrupt`.
        self._interrupting: defaultdict[str, list[str]] = defaultdict(list)

    async def check_interrupts(self) -> None:
        """LangGraph gives a task's answers out in the order of its interrupts, which tools that overlap do not keep."""
        others = [
            asyncio.wrap_future(ended) for task, ended in list(self._tools.values()) if task in self._interrupting
        ]
        if others:
            await asyncio.wait(others, timeout=_SECONDS_FOR_OTHER_TOOLS)
        names = next((names for names in self._interrupting.values() if len(names) > 1), None)
        self._interrupting.clear()
        if names:
            raise InvalidWorkflow(
                f"the tools {names} call interrupt() at once in one node, where LangGraph may give an answer to the "
                "wrong call; run each call as a task of its own, with create_agent or Send, or turn parallel calls off"
            )

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._recorder.check_budget()
        about = kwargs.get("metadata") or {}
        model = about.get("ls_model_name") or (serialized or {}).get("name") or ""
        asked = ModelCall(about.get("ls_provider", ""), model, list(map(_message, messages[0])), ChatReply(""), 0)
        self._calls[run_id] = asked, time.monotonic()

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(prompt) for prompt in prompts]], run_id=run_id, **kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        asked, seconds = self._end(run_id)
        first = response.generations[0][0]
        message = getattr(first, "message", None)
        counts = getattr(message, "usage_metadata", None) or {}
        totals = (response.llm_output or {}).get("token_usage") or {}
        usage = Usage(
            counts.get("input_tokens") or totals.get("prompt_tokens") or 0,
            counts.get("output_tokens") or totals.get("completion_tokens") or 0,
        )
        # LangChain marks a reply from its cache in this way.
        usage = Usage() if counts.get("total_cost") == 0 else usage
        reply = ChatReply(str(first.text), usage, _tool_calls(message), asked.model)
        self._log.report_model(replace(asked, reply=reply, seconds=seconds))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._calls:
            asked, seconds = self._end(run_id)
            self._log.report_model(replace(asked, seconds=seconds), error)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        arguments = input_str if kwargs.get("inputs") is None else json.dumps(kwargs["inputs"], default=str)
        call = ToolCall(kwargs.get("tool_call_id") or "", serialized.get("name") or "tool", arguments)
        self.before_tool(call.name)
        self._calls[run_id] = call, time.monotonic()
        self._tools[run_id] = (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns", ""), Future()

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        call, seconds = self._end(run_id)
        self._log.report_tool(call, str(output.text if isinstance(output, ToolMessage) else output), seconds)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id not in self._calls:
            return
        if isinstance(error, GraphInterrupt):
            self._interrupting[self._tools[run_id][0]].append(self._calls[run_id][0].name)
        call, seconds = self._end(run_id)
        # An interrupt or a command leaves the tool by an exception too.
        if not isinstance(error, GraphBubbleUp):
            self._log.report_tool(call, None, seconds, error)

    def _end(self, run_id: UUID) -> tuple[Any, float]:
        call, began = self._calls.pop(run_id)
        if tool := self._tools.pop(run_id, None):
            tool[1].set_result(None)
        return call, time.monotonic() - began


def _tool_calls(message: BaseMessage | None) -> tuple[ToolCall, ...]:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    return tuple(ToolCall(call["id"] or "", call["name"], json.dumps(call["args"], default=str)) for call in calls)


def _message(message: BaseMessage) -> dict[str, Any]:
    """Only text is described, without images and documents."""
    described: dict[str, Any] = {"role": _ROLES.get(message.type, message.type), "content": str(message.text)}
    if isinstance(message, ToolMessage):
        described["tool_call_id"] = message.tool_call_id
    return described | ({"tool_calls": list(map(asdict, calls))} if (calls := _tool_calls(message)) else {})
