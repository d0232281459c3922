"""One page of a run's history, ready to be shown."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from .._base.errors import PerdureError
from .._runs.records import StepRecord, step_record
from .._runs.run import Run
from .._values import decode
from ._showing import Shown, entries

PAGE = 100
_STATUS_WORDS = {"tool_error": "failed", "rejected": "asked_again"}


@dataclass
class TimelineItem:
    index: int
    record: StepRecord
    writes: list[Shown]
    result: list[Shown]
    sql: str | None
    #: For an answer, how long its question had been open.
    waited: timedelta | None

    @property
    def status(self) -> str:
        """The record's status in the words of someone who has not read the code."""
        status = self.record.outcome or self.record.status
        return _STATUS_WORDS.get(status, status)


def _content(shown: Shown) -> tuple[object, ...]:
    return shown.text, shown.rows, shown.sql, shown.attachments


class Window:
    """The page of a list that comes before `end`. By default it is the latest, which shows where a run is stuck."""

    def __init__(self, total: int, end: int | None, size: int) -> None:
        self.total = total
        self.end = total if end is None else max(1, min(end, total))
        self.start = max(0, self.end - size)
        self.later = min(self.end + size, total)


class Timeline(Window):
    def __init__(self, run: Run, end: int | None) -> None:
        self._run, self._records = run, run._past.history()
        super().__init__(len(self._records), end, PAGE)

    def __iter__(self) -> Iterator[TimelineItem]:
        asked_at = {
            fields["path"]: fields["at"] for fields in self._records[: self.start] if fields["status"] == "asked"
        }
        for index, fields in enumerate(self._records[self.start : self.end], self.start):
            if fields["status"] == "asked":
                asked_at[fields["path"]] = fields["at"]
            is_answer = fields["status"] in ("voted", "answered") and fields["path"] in asked_at
            waited = timedelta(milliseconds=max(fields["at"] - asked_at[fields["path"]], 0)) if is_answer else None
            record = step_record(dict(fields), self._run._decode)
            writes = entries(record.writes)
            # A result is usually one of the writes too.
            known = [_content(shown) for shown in [*writes, Shown("result", "None")]]
            result = [shown for shown in entries(record._result) if _content(shown) not in known]
            yield TimelineItem(index, record, writes, result, self._sql(record), waited)

    def _sql(self, record: StepRecord) -> str | None:
        """The query that grounded a model's reply."""
        if record.kind == "llm_agent" and record.status in ("completed", "failed"):
            with suppress(PerdureError, IndexError):
                sql: str | None = decode(self._run._past.memos(record.path)[0]).get("sql")
                return sql
        return None
