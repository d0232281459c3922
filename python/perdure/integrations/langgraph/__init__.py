"""Makes a LangGraph graph a durable step. It needs `pip install 'perdure[langgraph]'`."""

from .._versions import require

require("langgraph", (1, 3), "langgraph")

from ._step import durable  # noqa: E402

__all__ = ["durable"]
