"""What a retriever's step and tool need of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from .._base.retrievals import Retrieval
from .._bridge import Waiter


class Retriever(Protocol):
    def retrieve(self, question: str) -> Retrieval: ...

    async def _retrieve(
        self, waiter: Waiter, question: str, params: Any, ask: Any, history: Sequence[Retrieval]
    ) -> Retrieval:
        """Answers the question, and makes each model call through `ask(waiter, model, messages)`."""
