"""What a run lists, and what its trace shows, of another library's calls."""

from __future__ import annotations

import contextlib
import json
from dataclasses import asdict
from typing import Any

from .._base.error_info import ErrorInfo
from .._base.errors import UnstorableValue
from .._base.log import log
from .._calls.call import Call
from .._models import ChatReply, ToolCall
from .._values import encode


def summary_of(reply: ChatReply) -> dict[str, Any]:
    return {"text": reply.text, "tool_calls": [call.name for call in reply.tool_calls], **asdict(reply.usage)}


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """A tool that takes plain text, and a model that writes broken JSON, give no object."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(call.arguments or "{}"), dict):
            return arguments
    return {"input": call.arguments}


def storable(result: Any, tool: str) -> Any:
    """The tool has had its effect, so its result must be recorded in some form."""
    try:
        encode(result, tool, 1)
    except UnstorableValue as error:
        log("WARNING", f"the result of the tool {tool!r} is kept as text. {error}")
        return str(result)
    return result


def trace_tool(call: Call, asked: ToolCall, result: Any, seconds: float, error: BaseException | None) -> None:
    call.tell_tracers("tool_called", (asked, error and ErrorInfo.of(error), result, seconds))
