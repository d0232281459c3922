"""What a model answers."""

from dataclasses import dataclass
from typing import Any

from .._base.public import public
from .._base.usage import Usage

_NOTHING = Usage()


@public
@dataclass(frozen=True)
class ToolCall:
    """A model's request for a tool. `arguments` is JSON text as the model wrote it, so it may not parse."""

    id: str
    name: str
    arguments: str


@public
@dataclass(frozen=True)
class ChatReply:
    """A whole reply. `model` is the name that the server reported."""

    text: str
    usage: Usage = _NOTHING
    tool_calls: tuple[ToolCall, ...] = ()
    model: str = ""


@public
@dataclass(frozen=True)
class ModelCall:
    """The data of a `model_call` event. `provider` is `openai` or `anthropic` for those APIs, and else empty."""

    provider: str
    model: str
    messages: list[dict[str, Any]]
    reply: ChatReply
    seconds: float
