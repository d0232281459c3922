"""The messages that every kind of model is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._base.attachments import Attachment
from .._base.checks import one_of, text
from .._base.errors import InvalidArgument

Messages: TypeAlias = str | Sequence[Mapping[str, Any]]
Tools: TypeAlias = Sequence[Mapping[str, Any]]


def checked(messages: Messages) -> list[dict[str, Any]]:
    """Validates the messages, and returns a copy that shares no list or dict with them."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not isinstance(messages, Sequence) or not messages or not all(isinstance(one, Mapping) for one in messages):
        raise InvalidArgument('messages must be a str or a non-empty list of {"role", "content"} dicts')
    copies: list[dict[str, Any]] = [copied(message) for message in messages]
    for message in copies:
        role = one_of("a message's role", message.get("role", ""), "system", "user", "assistant", "tool")
        message["content"] = _content(message.get("content"))
        if role == "tool":
            text("a tool message's tool_call_id", message.get("tool_call_id"))
    return copies


def _content(given: Any) -> str | list[Any]:
    if isinstance(given, str):
        return given
    parts = [given] if isinstance(given, Attachment) else given
    if not isinstance(parts, list) or not parts:
        raise InvalidArgument(f"a message's content must be a str or a non-empty list, not {type(given).__name__}")
    for part in parts:
        if not isinstance(part, str | Attachment) and not (isinstance(part, dict) and "type" in part):
            raise InvalidArgument(
                'a part of a message must be a str, an Attachment(data, media_type) or a dict with a "type", '
                f"not {type(part).__name__}"
            )
    return parts


def copied(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: copied(value) for key, value in data.items()}
    return [copied(item) for item in data] if isinstance(data, list | tuple) else data
