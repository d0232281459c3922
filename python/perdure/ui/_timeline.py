"""One page of a run's history, ready to be shown."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from .._base.checks import moment
from .._base.errors import PerdureError
from .._runs.records import StepRecord, step_record
from .._runs.run import Run
from .._runs.views.batches import Fold, Progress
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


@dataclass
class FoldedItems:
    fold: Fold
    at: datetime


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
    """With `progress`, the records of a large `for_each`'s items take one row."""

    def __init__(self, run: Run, end: int | None, progress: Progress | None) -> None:
        self._run, self._records = run, run._past.history()
        paths = [fields["path"] for fields in self._records]
        self._rows: Sequence[int | Fold] = progress.folded(paths) if progress else range(len(paths))
        self.is_unfolded = progress is None
        super().__init__(len(self._rows), end, PAGE)

    def __iter__(self) -> Iterator[TimelineItem | FoldedItems]:
        earlier = (self._records[row] for row in self._rows[: self.start] if isinstance(row, int))
        asked_at = {fields["path"]: fields["at"] for fields in earlier if fields["status"] == "asked"}
        for index in self._rows[self.start : self.end]:
            if isinstance(index, Fold):
                yield FoldedItems(index, moment(self._records[index.last]["at"]))
                continue
            fields = self._records[index]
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
