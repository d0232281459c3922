"""Pydantic AI's requests and replies, as Perdure's listeners and traces describe them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelResponse,
    RetryPromptPart,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from perdure import ChatReply, ToolCall, Usage


def tool_call(part: ToolCallPart) -> ToolCall:
    return ToolCall(part.tool_call_id, part.tool_name, part.args_as_json_str())


def reply_of(response: ModelResponse) -> ChatReply:
    usage = Usage(response.usage.input_tokens, response.usage.output_tokens)
    return ChatReply(response.text or "", usage, tuple(map(tool_call, response.tool_calls)), response.model_name or "")


def messages_of(history: Sequence[ModelMessage]) -> Iterator[dict[str, Any]]:
    """Only text is described, without images and documents."""
    if instructions := getattr(history[-1], "instructions", None):
        yield {"role": "system", "content": instructions}
    for message in history:
        if isinstance(message, ModelResponse):
            calls = [asdict(tool_call(call)) for call in message.tool_calls]
            yield {"role": "assistant", "content": message.text or "", "tool_calls": calls}
            continue
        for part in message.parts:
            if isinstance(part, ToolReturnPart):
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": part.model_response_str()}
            elif isinstance(part, RetryPromptPart):
                yield {"role": "user", "content": part.model_response()}
            elif isinstance(part, SystemPromptPart | UserPromptPart):
                pieces = [part.content] if isinstance(part.content, str) else part.content
                role = "user" if isinstance(part, UserPromptPart) else "system"
                yield {"role": role, "content": "\n".join(piece for piece in pieces if isinstance(piece, str))}
