"""Chat models: the HTTP clients, and any function that stands in for one."""

from .asking import Model, ask, check_model
from .clients import AnthropicChat, OpenAIChat
from .replies import ChatReply, ToolCall, Usage

__all__ = ["AnthropicChat", "ChatReply", "Model", "OpenAIChat", "ToolCall", "Usage", "ask", "check_model"]
