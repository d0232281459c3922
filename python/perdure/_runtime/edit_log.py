"""Logs a worker's runs that keep results from before their `LlmAgent` was edited."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from .. import _core
from .._base.errors import PerdureError
from .._base.log import log
from .._bridge import LoopWaiter, Waiter, blocking
from .._steps.program import Program
from .._stores.store import Store
from .edits import EditCheck, RecentRuns

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


class EditLog:
    """Checks each run once. A check that reads the store is made on a thread, so that it holds up no other run."""

    def __init__(self, store: Store, programs: Iterable[Program], checked: RecentRuns) -> None:
        self._store, self._began = store, _core.now()
        self._checks = [(it.root.version, check) for it in programs if (check := EditCheck.of(it))]
        self._checked, self._logged = checked, RecentRuns()
        self._reader: ThreadPoolExecutor | None = None
        self._last_read: Future[None] | None = None

    def check(self, run: _core.RunState) -> None:
        check = next((check for version, check in self._checks if version == run.version and check.covers(run)), None)
        if check is None or run.cursor in self._checked:
            return
        self._checked.add(run.cursor)
        # A run that began after this worker is taken to have today's code, and is not worth a read. An async store
        # belongs to its own loop.
        may_read = (run.times[0] <= self._began or run.origin is not None) and not self._store._is_async()
        if may_read and (check.reads_children or not run.has_history()):
            from concurrent.futures import ThreadPoolExecutor

            self._reader = self._reader or ThreadPoolExecutor(1, "perdure-edits")
            # The process may be unable to start a thread.
            with suppress(RuntimeError):
                self._last_read = self._reader.submit(lambda: self._log(run, blocking(check.warning, self._store, run)))
        else:
            with suppress(PerdureError):
                self._log(run, check.warning_without_reading(run))

    def _log(self, run: _core.RunState, warning: str | None) -> None:
        # The children of one run, such as a batch's items, share one warning.
        if warning and (key := run.parent or run.cursor) not in self._logged:
            self._logged.add(key)
            log("WARNING", warning)

    async def finish(self, waiter: Waiter) -> None:
        """Waits for the checks that are under way."""
        if self._last_read:
            with suppress(PerdureError):
                if isinstance(waiter, LoopWaiter):
                    await sys.modules["asyncio"].wrap_future(self._last_read)
                self._last_read.result()

    def close(self) -> None:
        if self._reader:
            self._reader.shutdown(wait=False, cancel_futures=True)
