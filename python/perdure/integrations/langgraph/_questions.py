"""Turns a graph's interrupts into questions, and their answers into what the graph resumes with."""

import asyncio
import json
from collections.abc import Collection
from typing import Any

from langgraph.pregel import Pregel
from langgraph.types import Interrupt
from pydantic import BaseModel

from perdure import Approve, Recorder, Reject, ToolCall

_PROMPT_KEYS = ("question", "prompt", "message", "description")


class Questions:
    def __init__(self, recorder: Recorder, graph: Pregel[Any, Any, Any, Any]) -> None:
        self._recorder, self._graph = recorder, graph

    async def answer(self, node: str, interrupt: Interrupt[Any], id: str) -> Any:
        """The two kinds of request of LangChain's `HumanInTheLoopMiddleware` become approvals."""
        value, schema = interrupt.value, interrupt.response_schema
        fields = value if isinstance(value, dict) and all(isinstance(key, str) and key for key in value) else {}
        if fields.keys() >= {"action_requests", "review_configs"}:
            pairs = enumerate(zip(fields["action_requests"], fields["review_configs"], strict=True), 1)
            decisions = (
                self._decision(action, f"{id}.{number}", review["allowed_decisions"], review.get("args_schema"))
                for number, (action, review) in pairs
            )
            return {"decisions": await asyncio.gather(*decisions)}
        if fields.get("type") == "tool_approval" and isinstance(schema, dict):
            allowed = schema.get("discriminator", {}).get("mapping") or [schema["properties"]["type"]["const"]]
            return await self._decision(fields, id, allowed, None)
        texts = (text for text in (value, *map(fields.get, _PROMPT_KEYS)) if isinstance(text, str) and text)
        prompt = next(texts, f"{node} is waiting for an answer.")
        data = fields or ({} if value is None or value is prompt else {"value": value})
        return await self._recorder.ask(node, id, prompt, data, schema if isinstance(schema, dict) else None)

    async def _decision(
        self, action: dict[str, Any], id: str, allowed: Collection[str], schema: dict[str, Any] | None
    ) -> dict[str, Any]:
        name = action["name"]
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

        call = ToolCall(id, name, json.dumps(action["args"], default=str))
        return translate(await self._recorder.approve(call, schema, translate))

    def _arguments_type(self, tool: str) -> Any:
        """The model or JSON schema of a tool's arguments, if a `ToolNode` of the graph has that tool."""
        graphs: list[Any] = [self._graph, *(graph for _, graph in self._graph.get_subgraphs(recurse=True))]
        nodes = (getattr(node.bound, "tools_by_name", {}) for graph in graphs for node in graph.nodes.values())
        return next((tools[tool].tool_call_schema for tools in nodes if tool in tools), None)
