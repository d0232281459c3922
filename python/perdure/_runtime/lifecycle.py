"""Turns what Rust reports about a run into events for its listeners."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._runs.events import Event
from .._runs.records import step_record
from .._runs.retrieval_records import RetrievalReader
from .._runs.run import Run
from .._steps.program import Program
from .._stores.store import Store
from .._values import decode


def lifecycle_events(program: Program, store: Store, run_id: str, trace_id: str, content: Any) -> list[Event]:
    """`content` is None at the start, the history's new records, progress by path, or the run at the end."""
    event = partial(Event, run_id=run_id, workflow=program.name, trace_id=trace_id)
    if isinstance(content, list):
        read, retrievals = partial(decode, classes=program.classes), RetrievalReader(partial(store.get, run_id))
        records = (step_record(fields, read, retrievals) for fields in content)
        return [event(record.status, path=record.path, data=record, attempt=record.attempt) for record in records]
    if isinstance(content, dict):
        return [event("progress", path=path, data=counts) for path, counts in content.items()]
    return [event("run_ended", data=Run(content, store, program)) if content else event("run_started")]
