"""A retriever as a tool."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.errors import RetrievalFailed, ToolError
from .._calls.call import Call
from .._calls.callback import Callback
from .._models.recording import recording
from .._steps.tools import Approval, Tool
from .follow_ups import as_history
from .protocols import Retriever


class SqlTool(Tool[..., Any]):
    _can_wait_on_loop = True

    def __init__(
        self, retriever: Retriever, params: Callable[..., Any] | None, approval: Approval | None = False, **options: Any
    ) -> None:
        # This function's name and docstring are sent to the model.
        def ask_database(question: str) -> Any:
            """Answers a question from the database, with rows.

            Args:
                question: In plain language, not SQL.
            """
            return retriever.retrieve(question)

        super().__init__(ask_database, approval=approval, **options)
        self._retriever = retriever
        self._params = None if params is None else Callback("params=", params, offers_scope=True)

    async def _invoke(self, call: Call, name: str, arguments: dict[str, Any]) -> Any:
        if not (question := arguments["question"]).strip():
            raise ToolError("The question is empty. Ask it in plain language.")
        params = await self._params(call) if self._params else None
        assert call.task.argument is not None
        history = as_history(call.decode(call.task.argument).get("history", ()))
        try:
            return await self._retriever._retrieve(call.waiter, question, params, recording(call, "sql"), history)
        except RetrievalFailed as failed:
            raise ToolError(str(failed)) from failed
