"""Reports the model calls and tool calls of a graph's nodes."""

import json
import time
from dataclasses import asdict, replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.errors import GraphBubbleUp

from perdure import ChatReply, ModelCall, Recorder, ToolCall, Usage

_ROLES = {"human": "user", "ai": "assistant"}


class Reporter(BaseCallbackHandler):
    # The budget can stop a call only if this runs before it, and may raise.
    run_inline = raise_error = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._calls: dict[UUID, tuple[Any, float]] = {}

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
        reply = ChatReply(str(first.text), usage, _tool_calls(message), asked.model)
        self._recorder.report_model(replace(asked, reply=reply, seconds=seconds))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._calls:
            asked, seconds = self._end(run_id)
            self._recorder.report_model(replace(asked, seconds=seconds), error)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        arguments = input_str if kwargs.get("inputs") is None else json.dumps(kwargs["inputs"], default=str)
        call = ToolCall(kwargs.get("tool_call_id") or "", serialized.get("name") or "tool", arguments)
        self._calls[run_id] = call, time.monotonic()

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        call, seconds = self._end(run_id)
        self._recorder.report_tool(call, str(output.text if isinstance(output, ToolMessage) else output), seconds)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        # An interrupt or a command leaves the tool by an exception too.
        if run_id in self._calls and not isinstance(error, GraphBubbleUp):
            call, seconds = self._end(run_id)
            self._recorder.report_tool(call, None, seconds, error)

    def _end(self, run_id: UUID) -> tuple[Any, float]:
        call, began = self._calls.pop(run_id)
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
