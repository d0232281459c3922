"""What runs, questions and their views need of the modules above them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from .._bridge import Waiter


class RunStore(Protocol):
    """The store that a run or a question was read from."""

    def complete(self, run_id: str, pending_id: str, value: Any, by: str | None = None, *, tx: Any = None) -> None: ...

    async def acomplete(
        self, run_id: str, pending_id: str, value: Any, by: str | None = None, *, tx: Any = None
    ) -> None: ...

    async def _call(self, waiter: Waiter, method: Callable[..., None], *arguments: Any) -> Any:
        """Runs a method of `_core.StoreClient` as a job, and returns its result."""


class Question(Protocol):
    """What a view shows of a `PendingResponse`."""

    @property
    def id(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def prompt(self) -> str: ...
    @property
    def data(self) -> Mapping[str, Any]: ...


class WorkflowClasses(Protocol):
    """The workflow of a run, in a process that has its code."""

    @property
    def classes(self) -> dict[str, type]:
        """The classes that its steps' annotations name."""
