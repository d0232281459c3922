"""Chat models: the HTTP clients, and any function that stands in for one."""

from .._base.usage import Usage
from .asking import Model, ask, check_model
from .clients import AnthropicChat, OpenAIChat
from .replies import ChatReply, ModelCall, ToolCall

__all__ = ["AnthropicChat", "ChatReply", "Model", "ModelCall", "OpenAIChat", "ToolCall", "Usage", "ask", "check_model"]
