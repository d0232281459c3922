"""Makes an agent of the OpenAI Agents SDK a durable step. It needs `pip install 'perdure[openai-agents]'`."""

from .._versions import require

require("openai-agents", (0, 30), "openai-agents")

from ._step import durable  # noqa: E402

__all__ = ["durable"]
