"""A retriever as a tool."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._errors import RetrievalFailed, ToolError
from .._steps.callback import Callback
from .asking import recording
from .tools import Approval, Tool

if TYPE_CHECKING:
    from .._driver.call import Call
    from .._retriever.retriever import SqlRetriever


class SqlTool(Tool):
    _can_wait_on_loop = True

    def __init__(
        self, retriever: SqlRetriever, params: Callable[..., Any] | None, approval: Approval = False, **options: Any
    ) -> None:
        def ask_database(question: str) -> Any:
            """Answers a question from the database, with rows.

            Args:
                question: In plain language, not SQL.
            """
            return retriever.retrieve(question)

        super().__init__(ask_database, **options)
        self._retriever, self._approval = retriever, approval
        self._params = None if params is None else Callback("params=", params, offers_scope=True)

    async def _use(self, call: Call, name: str, arguments: dict[str, Any]) -> Any:
        params = await self._params(call) if self._params else None
        try:
            return await self._retriever._retrieve(
                call.waiter, arguments["question"] or "?", params, recording(call, "sql")
            )
        except RetrievalFailed as failed:
            raise ToolError(str(failed)) from failed
