"""Makes a Pydantic AI agent a durable step. It needs `pip install 'perdure[pydantic-ai]'`."""

from .._versions import require

require("pydantic-ai-slim", (2, 85), "pydantic-ai")

from ._step import durable  # noqa: E402

__all__ = ["durable"]
