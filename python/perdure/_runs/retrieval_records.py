"""The queries behind an `LlmAgent`'s result: how its first round records one, and how a run reads them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from .. import _core
from .._base.errors import UnstorableValue
from .._values import encode
from .._values.limits import limits

if TYPE_CHECKING:
    from .._base.retrievals import Retrieval

# The agent's messages hold the rows too, as text, so a large result is not stored whole a second time.
_MOST_BYTES = 64_000


class RecordedRun(Protocol):
    @property
    def _past(self) -> _core.RunState: ...

    def _decode(self, blob: _core.Blob) -> Any: ...


def recorded_form(found: Retrieval) -> bytes | None:
    """Encodes a retrieval with as many rows as fit. As bytes, it is not decoded anew in each of the agent's rounds."""
    while True:
        with contextlib.suppress(UnstorableValue):
            if len(blob := encode(found, "the retrieval")) <= min(_MOST_BYTES, limits.max_bytes // 8):
                return bytes(blob)
        if not found.rows:
            return None
        found = replace(found, rows=found.rows[: len(found.rows) // 2], truncated=True)


class RetrievalReader:
    """Reads the retrievals of a run's agents. It gets the run only when it is first asked."""

    def __init__(self, get_run: Callable[[], RecordedRun]) -> None:
        self._get_run = get_run

    def __call__(self, path: str) -> list[Retrieval]:
        from .._base.retrievals import Retrieval

        run = self._run
        first: dict[str, Any] = next(map(run._decode, run._past.memos(path)), {})
        found = [run._decode(result) for _, result in sorted(self._tool_results.get(path, {}).items())]
        if first.get("retrieval"):
            found.insert(0, run._decode(_core.Blob(first["retrieval"])))
        elif first.get("sql"):
            found.insert(0, Retrieval(first["sql"], [], [], truncated=True, question=first.get("question")))
        return [each for each in found if isinstance(each, Retrieval)]

    @cached_property
    def _run(self) -> RecordedRun:
        return self._get_run()

    @cached_property
    def _tool_results(self) -> dict[str, dict[int, _core.Blob]]:
        """The results of each agent's calls by their numbers. `clerk/refund[3][0]` is call 0 of `clerk[3]`."""
        results: dict[str, dict[int, _core.Blob]] = {}
        for fields in self._run._past.history():
            call = re.fullmatch(r"(.+)/[^/\[]+((?:\[\d+\])*)\[(\d+)\]", fields["path"])
            if call and fields["status"] == "completed" and (result := fields["result"].get("result")) is not None:
                results.setdefault(call[1] + call[2], {})[int(call[3])] = result
        return results
