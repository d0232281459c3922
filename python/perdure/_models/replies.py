"""What a model answers."""

from dataclasses import dataclass, field
from typing import Any

from .._base.later_fields import LATER_FIELD
from .._base.public import public
from .._base.usage import Usage

_NOTHING = Usage()


@public
@dataclass(frozen=True)
class ToolCall:
    """A model's request to call a tool.

    Args:
        id: The id by which the tool's result is matched to this request.
        name: The tool's name.
        arguments: The arguments as JSON text. The model wrote it, so it may not parse.
    """

    id: str
    name: str
    arguments: str


@public
@dataclass(frozen=True)
class ChatReply:
    """A model's whole reply.

    Args:
        text: What the model said.
        usage: The tokens that the call used.
        tool_calls: The tools that the model asks to call.
        model: The model's name, as the server reported it.
        provider_data: What the provider wants back with this turn, such as thinking blocks, signatures and reasoning
            items, or None. Put it under "provider_data" in the assistant's message; an `LlmAgent` does so. Replies are
            compared without it.
    """

    text: str
    usage: Usage = _NOTHING
    tool_calls: tuple[ToolCall, ...] = ()
    model: str = ""
    provider_data: Any = field(default=None, compare=False, repr=False, metadata=LATER_FIELD)


@public
@dataclass(frozen=True)
class ModelCall:
    """One finished call of a model. It is the data of a "model_call" event.

    Args:
        provider: "openai" or "anthropic" for those APIs, and empty for a function.
        model: The name of the model that was asked, or of the function.
        messages: The messages that were sent.
        reply: The model's reply.
        seconds: How long the call took.
        tools: The tools that were offered, as `{"name", "description", "parameters"}` dicts.
        address: The URL that was asked, without its query. It is empty for a function.
    """

    provider: str
    model: str
    messages: list[dict[str, Any]]
    reply: ChatReply
    seconds: float
    tools: list[dict[str, Any]] = field(default_factory=list, metadata=LATER_FIELD)
    address: str = field(default="", metadata=LATER_FIELD)
