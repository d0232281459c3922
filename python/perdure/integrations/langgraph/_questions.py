"""Turns a graph's interrupts into questions, and their answers into what the graph resumes with."""

import asyncio
import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from langgraph.pregel import Pregel
from langgraph.types import Interrupt
from pydantic import BaseModel

from perdure import Approve, Reject, ToolCall
from perdure.adapters import Recorder

_PROMPT_KEYS = ("question", "prompt", "message", "description")


class _Approval(NamedTuple):
    call: ToolCall
    allowed: Collection[str]
    schema: dict[str, Any] | None


def approvals_in(interrupt: Interrupt[Any], id: str) -> list[_Approval]:
    """The calls in either kind of request of LangChain's `HumanInTheLoopMiddleware`. Any other interrupt has none."""

    def call(action: dict[str, Any], id: str) -> ToolCall:
        return ToolCall(id, action["name"], json.dumps(action["args"], default=str))

    fields, schema = _fields(interrupt.value), interrupt.response_schema
    if fields.keys() >= {"action_requests", "review_configs"}:
        pairs = enumerate(zip(fields["action_requests"], fields["review_configs"], strict=True), 1)
        return [
            _Approval(call(action, f"{id}.{number}"), review["allowed_decisions"], review.get("args_schema"))
            for number, (action, review) in pairs
        ]
    if fields.get("type") == "tool_approval" and isinstance(schema, dict):
        allowed = schema.get("discriminator", {}).get("mapping") or [schema["properties"]["type"]["const"]]
        return [_Approval(call(fields, id), allowed, None)]
    return []


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) and all(isinstance(key, str) and key for key in value) else {}


class InterruptQuestions:
    def __init__(self, recorder: Recorder, graph: Pregel[Any, Any, Any, Any], types: Mapping[str, Any]) -> None:
        self._recorder, self._graph, self._types = recorder, graph, types
        #: The calls that a person has rejected or changed.
        self.overruled: set[ToolCall] = set()

    async def answer(self, node: str, interrupt: Interrupt[Any], id: str) -> Any:
        value, fields = interrupt.value, _fields(interrupt.value)
        if approvals := approvals_in(interrupt, id):
            decisions = await asyncio.gather(*(self._decision(*approval) for approval in approvals))
            return {"decisions": decisions} if "action_requests" in fields else decisions[0]
        texts = (text for text in (value, *map(fields.get, _PROMPT_KEYS)) if isinstance(text, str) and text)
        prompt = next(texts, f"{node} is waiting for an answer.")
        data = fields or ({} if value is None or value is prompt else {"value": value})
        return await self._recorder.ask(node, id, prompt, data, interrupt.response_schema or self._types.get(node))

    async def _decision(
        self, call: ToolCall, allowed: Collection[str], schema: dict[str, Any] | None
    ) -> dict[str, Any]:
        name = call.name
        arguments_type = self._arguments_type(name)
        is_model = isinstance(arguments_type, type) and issubclass(arguments_type, BaseModel)
        schema = schema or (arguments_type.model_json_schema() if is_model else arguments_type)

        def translate(decision: Approve | Reject) -> dict[str, Any]:
            translated: dict[str, Any] = {"type": "approve"}
            if isinstance(decision, Reject):
                kind = "respond" if "respond" in allowed and "reject" not in allowed else "reject"
                translated = {"type": kind} | (
                    {"message": decision.reason} if decision.reason or kind != "reject" else {}
                )
            elif decision.arguments is not None:
                if is_model:
                    arguments_type.model_validate(decision.arguments)
                translated = {"type": "edit", "edited_action": {"name": name, "args": dict(decision.arguments)}}
            if translated["type"] not in allowed:
                raise ValueError(f"the graph allows only {', '.join(allowed)} for {name}, not {translated['type']}")
            return translated

        decision = await self._recorder.approve(call, schema, translate)
        if decision != Approve():
            self.overruled.add(call)
        return translate(decision)

    def _arguments_type(self, tool: str) -> Any:
        """The model or JSON schema of a tool's arguments, if a `ToolNode` of the graph has that tool."""
        graphs: list[Any] = [self._graph, *(graph for _, graph in self._graph.get_subgraphs(recurse=True))]
        nodes = (getattr(node.bound, "tools_by_name", {}) for graph in graphs for node in graph.nodes.values())
        return next((tools[tool].tool_call_schema for tools in nodes if tool in tools), None)
