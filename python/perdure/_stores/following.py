"""Reads a run's stored events, as they come."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from functools import partial
from typing import Any

from .. import _core
from .._base.checks import optional_text, text
from .._bridge import Waiter, blocking, loop_waiter
from .._bridge.threads import give_up_places
from .._runs.events import Event
from .._runs.protocols import RunStore
from .._runs.records import step_record
from .._runs.retrieval_records import RetrievalReader
from .._runs.run import Run
from .._values import decode


class Follower:
    def __init__(self, store: RunStore, run_id: str, after: str | None) -> None:
        self._store, self._run_id = store, text("run_id", run_id)
        # A client that has had no event sends an empty Last-Event-ID.
        self._position = _core.Follower(self._run_id, None if after == "" else optional_text("after", after))

    def events(self) -> Generator[Event, None, None]:
        while batch := blocking(self._next):
            yield from batch

    async def aevents(self) -> AsyncGenerator[Event, None]:
        while batch := await self._next(loop_waiter()):
            for event in batch:
                yield event

    async def _next(self, waiter: Waiter) -> list[Event]:
        give_up_places()
        (workflow, trace_id), events = await self._store._call(waiter, _core.StoreClient.follow, self._position)
        return [self._event(workflow, trace_id, id, content) for id, content in events]

    def _read_run(self) -> Run:
        return Run(blocking(self._store._call, _core.StoreClient.get, self._run_id), self._store)

    def _event(self, workflow: str, trace_id: str, id: str, content: Any) -> Event:
        """`content` is a flag at the start, a published event's fields, a history record, or the run at the end."""
        event = partial(Event, run_id=self._run_id, workflow=workflow, trace_id=trace_id, id=id)
        if isinstance(content, bool):
            return event("run_started", is_repeat=content)
        if isinstance(content, tuple):
            kind, path, data, attempt, is_repeat = content
            return event(kind, path=path, data=decode(data), attempt=attempt, is_repeat=is_repeat)
        if isinstance(content, dict):
            record = step_record(content, decode, RetrievalReader(self._read_run))
            return event(record.status, path=record.path, data=record, attempt=record.attempt)
        return event("run_ended", data=Run(content, self._store))
