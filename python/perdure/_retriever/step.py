"""A retriever as a step of a workflow."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._base.checks import text
from .._base.retrievals import Retrieval
from .._calls.call import Call
from .._calls.callback import Callback, missing_argument
from .._models.recording import recording
from .._steps.agent import Agent
from .follow_ups import as_history, query_of, recall_queries, remember_query
from .protocols import Retriever


class RetrievalAgent(Agent[..., Retrieval]):
    _can_wait_on_loop = True

    def __init__(
        self,
        retriever: Retriever,
        input_key: str,
        output_key: str,
        params: Callable[..., Any] | None,
        options: Mapping[str, Any],
    ) -> None:
        defaults: dict[str, Any] = {
            "name": text("output_key", output_key),
            "description": "Answers a question from the database.",
        }
        super().__init__(retriever.retrieve, output_key=output_key, **{**defaults, **options})
        self._retriever, self._input_key = retriever, text("input_key", input_key)
        self._params = None if params is None else Callback("params=", params, offers_scope=True)

    @property
    def input_keys(self) -> list[str]:
        return [self._input_key, *(self._params.required_keys if self._params else ())]

    async def _work(self, call: Call) -> Retrieval:
        if self._input_key not in call.scope:
            raise missing_argument(call, self._input_key)
        params = await self._params(call) if self._params else None
        question, history = call.scope[self._input_key], as_history(await recall_queries(call, params))
        found = await self._retriever._retrieve(call.waiter, question, params, recording(call, "sql"), history)
        await remember_query(call, params, query_of(question, found))
        return found
