"""The store as one request may see and change it. The pages reach the store only through this."""

from __future__ import annotations

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from .. import _core
from .._base.errors import InvalidArgument, NoSuchRun
from .._bridge import loop_waiter
from .._runs.questions import PendingResponse, Questions
from .._runs.run import Run, Runs
from .._stores.operations import Stats, count_runs, retry_runs
from .._stores.selection import Filter, list_pending, list_runs, run_filter
from .._stores.store import Store
from .._stores.unreadable import collecting_unreadable

T = TypeVar("T")


@dataclass(frozen=True)
class Selection:
    """The runs that a page asks for."""

    status: str | None = None
    workflow: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    id_part: str | None = None
    ids: tuple[str, ...] = ()


@dataclass
class Access:
    store: Store
    #: The verified name, or None for a holder of the token who has to type one.
    name: str | None
    labels: Mapping[str, str] = field(default_factory=dict)
    can_answer: bool = True
    can_operate: bool = True
    #: What is wrong with each run that a listing has left out.
    unreadable: list[str] = field(default_factory=list)

    @property
    def sees_causes(self) -> bool:
        """Whether the store's own errors may be shown. They may name a run that is outside the viewer's labels."""
        return not self.labels

    async def run(self, run_id: str, *, with_values: bool = False) -> Run:
        """Raises the same `NoSuchRun` for a run that is out of reach as for one that does not exist."""
        method = _core.StoreClient.get if with_values else _core.StoreClient.overview
        try:
            # The index has the labels, so a damaged run outside them raises no error that would show it exists.
            if not self.labels or await self._is_listed(run_id):
                run = Run(await self.store._call(loop_waiter(), method, run_id), self.store)
                if self.labels.items() <= run.labels.items():
                    return run
        except InvalidArgument:
            pass  # No run can have such an id.
        raise NoSuchRun(run_id)

    async def _is_listed(self, run_id: str) -> bool:
        if self.store._custom_handler or not run_id or "\0" in run_id:
            return True  # A custom store would have to read all its runs for the answer.
        with collecting_unreadable(logs=False) as unreadable:
            found = await list_runs(self.store, loop_waiter(), self._filter(Selection(ids=(run_id,))), 1, None)
        return bool(found or unreadable)

    async def question(self, run_id: str, question_id: str) -> PendingResponse | None:
        """Finds a question whether it is open or closed."""
        try:
            return await run_in_threadpool((await self.run(run_id))._question, question_id)
        except NoSuchRun:
            return None

    async def runs(self, selection: Selection, limit: int, after: str = "") -> Runs:
        last = await self.run(after) if after else None
        return await self._noting(list_runs(self.store, loop_waiter(), self._filter(selection, True), limit, last))

    async def pending(self, selection: Selection, limit: int, after: PendingResponse | None) -> Questions:
        return await self._noting(list_pending(self.store, loop_waiter(), self._filter(selection), limit, after))

    async def count(self, selection: Selection, wanted: Literal["runs", "questions"]) -> Stats:
        with collecting_unreadable(logs=True):
            return await count_runs(self.store, loop_waiter(), self._filter(selection), wanted)

    async def answer(self, question: PendingResponse, value: Any, by: str) -> None:
        """The question must have come from this object."""
        self.require("answer")
        await self.store.acomplete(question.run_id, question.id, value, by)

    async def cancel(self, run_id: str, by: str | None, reason: str | None) -> Run:
        self.require("operate")
        return await self.store.acancel((await self.run(run_id)).id, by=by, reason=reason)

    async def retry(self, run_id: str | None, selection: Selection) -> int:
        self.require("operate")
        run_id = None if run_id is None else (await self.run(run_id)).id
        return await retry_runs(self.store, loop_waiter(), run_id, self._filter(selection), None)

    def require(self, right: Literal["answer", "operate"]) -> None:
        if right == "answer" and not self.can_answer:
            raise HTTPException(403, "You may read questions, but not answer them.")
        if right == "operate" and not self.can_operate:
            raise HTTPException(403, "You may not cancel or retry runs.")

    def _filter(self, selection: Selection, newest_first: bool = False) -> Filter:
        if any(self.labels.get(name, value) != value for name, value in selection.labels.items()):
            return None
        which = run_filter(selection.status, selection.workflow, {**selection.labels, **self.labels}, newest_first)
        return which and which | {"id_part": selection.id_part, "ids": list(selection.ids)}

    async def _noting(self, listing: Awaitable[T]) -> T:
        with collecting_unreadable(logs=True) as unreadable:
            found = await listing
        self.unreadable += unreadable
        return found


def access_of(request: Request) -> Access:
    access: Access = request.scope["perdure.access"]
    return access
