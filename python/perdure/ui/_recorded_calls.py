"""One page of the calls that a run's steps have recorded, such as those of another library's agent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._base.errors import PerdureError
from .._runs.checkpoint_records import Checkpoint
from .._runs.run import Run
from ._showing import Shown, entries
from ._timeline import Window

PAGE = 50


def values_of(checkpoint: Checkpoint) -> Mapping[str, Any]:
    """A result that has named parts is shown part by part."""
    try:
        result = checkpoint.result
    except PerdureError as error:
        result = f"Cannot be read: {error}"
    has_parts = type(result) is dict and result and all(isinstance(key, str) for key in result)
    return result if has_parts else {} if result is None else {"result": result}


class RecordedCalls(Window):
    def __init__(self, run: Run, end: int | None) -> None:
        self._checkpoints = run.checkpoints
        super().__init__(len(self._checkpoints), end, PAGE)

    def __iter__(self) -> Iterator[tuple[int, Checkpoint, list[Shown]]]:
        for index, checkpoint in enumerate(self._checkpoints[self.start : self.end], self.start):
            yield index, checkpoint, entries(values_of(checkpoint))
