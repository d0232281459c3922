"""The attributes of spans, as OpenTelemetry's conventions for generative AI name them."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any
from urllib.parse import urlsplit

from .._base.attachments import Attachment
from .._llm.mcp import McpTools
from .._models import ModelCall, ToolCall
from .._steps.tools import Tool

Attributes = dict[str, Any]

_FINISH_REASONS = {"ReplyCutOff": "length", "ReplyRefused": "content_filter"}
# These providers speak OpenAI's API, and the conventions have names for them.
_PROVIDERS_BY_DOMAIN = {
    ".azure.com": "azure.ai.openai",
    ".generativelanguage.googleapis.com": "gcp.gemini",
    ".deepseek.com": "deepseek",
    ".mistral.ai": "mistral_ai",
    ".groq.com": "groq",
    ".x.ai": "x_ai",
}


def of_tool_call(tool: Tool, request: dict[str, Any], captures: bool) -> Attributes:
    """`request` is the argument with which the agent picked the tool."""
    is_mcp = isinstance(tool, McpTools)
    return {
        "gen_ai.tool.name": request.get("name_on_server", request["name"]) if is_mcp else tool.name,
        "gen_ai.tool.type": "extension" if is_mcp else "function",
        "gen_ai.tool.call.id": request.get("id"),
        "gen_ai.tool.call.arguments": captures and json.dumps(request["arguments"]),
        "mcp.method.name": is_mcp and "tools/call",
    }


def of_call_without_step(asked: ToolCall, captures: bool) -> Attributes:
    return {
        "gen_ai.tool.name": asked.name,
        "gen_ai.tool.call.id": asked.id,
        "gen_ai.tool.call.arguments": captures and asked.arguments,
    }


def of_model_call(call: ModelCall, error_type: str | None, captures: bool) -> Attributes:
    reply, address = call.reply, urlsplit(call.address)
    finished = "tool_call" if reply.tool_calls else "stop"
    finish_reason = _FINISH_REASONS.get(error_type, "error") if error_type else finished
    hosts = (name for domain, name in _PROVIDERS_BY_DOMAIN.items() if f".{address.hostname}".endswith(domain))
    attributes = {
        "gen_ai.provider.name": next(hosts, call.provider) if call.provider == "openai" else call.provider,
        "gen_ai.request.model": call.model,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": [finish_reason],
        "gen_ai.usage.input_tokens": reply.usage.input_tokens,
        "gen_ai.usage.output_tokens": reply.usage.output_tokens,
        "server.address": address.hostname,
        "server.port": address.port or {"http": 80, "https": 443}.get(address.scheme),
    }
    if captures:
        said = {"role": "assistant", "content": reply.text, "tool_calls": list(map(asdict, reply.tool_calls))}
        content = {
            "gen_ai.input.messages": list(map(_message, call.messages)),
            "gen_ai.output.messages": [] if error_type else [_message(said) | {"finish_reason": finish_reason}],
            "gen_ai.tool.definitions": [{"type": "function", **tool} for tool in call.tools],
        }
        attributes |= {name: json.dumps(value, default=str) for name, value in content.items() if value}
    return attributes


def _message(message: dict[str, Any]) -> dict[str, Any]:
    content = message["content"]
    parts = [_part(part) for part in ([content] if isinstance(content, str) else content) if part]
    if message["role"] == "tool":
        response = content if isinstance(content, str) else parts
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": response}]
    return {"role": message["role"], "parts": parts + list(map(_tool_call, message.get("tool_calls") or ()))}


def _part(part: str | Attachment | dict[str, Any]) -> dict[str, Any]:
    """The bytes of an image or a document are left out, since every round's span would repeat them."""
    if isinstance(part, Attachment):
        kind = part.media_type.partition("/")[0]
        modality = kind if kind in ("image", "audio", "video") else "document"
        # A `blob` part has to have its content, so this is a generic one.
        return {"type": "attachment", "modality": modality, "mime_type": part.media_type}
    if isinstance(part, str) or "text" in part:
        return {"type": "text", "content": part if isinstance(part, str) else part["text"]}
    return {"type": part["type"]}


def _tool_call(call: dict[str, Any]) -> dict[str, Any]:
    try:
        arguments = json.loads(call.get("arguments", ""))
    except (ValueError, TypeError, RecursionError):
        arguments = call.get("arguments")
    return {"type": "tool_call", "id": call.get("id"), "name": call.get("name"), "arguments": arguments}
