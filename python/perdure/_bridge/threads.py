"""The threads on which sync code runs when it cannot have its caller's, and the limit on their number."""

from __future__ import annotations

import os
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial

from .. import _core
from .._base import checks
from .._base.log import log
from . import greenlets

_IDLE_SECONDS = 2.0
_most_threads = 256
_has_warned = False


def set_thread_limit(threads: int) -> None:
    """Sets how many sync agents run at once for one blocking call, one event loop or one worker.

    The others wait for a thread, and that wait does not count against their `timeout`.

    Args:
        threads: The limit, which is 256 at first. A worker with a higher `concurrency` uses that instead.

    Raises:
        InvalidArgument: `threads` is not a whole number of at least 1.
    """
    global _most_threads
    _most_threads = checks.count("threads", threads)


class ThreadWork:
    """A function to run on a thread. While it waits for one, the clock of `task`'s timeout stands still."""

    def __init__(self, function: Callable[[], object], limit: ThreadLimit, task: _core.Task | None = None) -> None:
        self.function = function
        self.limit = limit
        self.task = task

    def start(self) -> None:
        self.limit.submit(self)

    def abandon(self) -> None:
        """Drops the work if it has not begun. Otherwise it runs on, but it may hang, so it gives up its place."""
        if successor := self.limit.release(self):
            self.limit.start_thread(successor)


class ThreadLimit:
    """Runs work on a bounded number of threads, in the order in which it came.

    Work that an agent starts, such as a workflow of its own, counts against `inner`. An agent therefore never waits
    for a thread that it, or an agent like it, is holding.
    """

    def __init__(self, at_least: int = 0) -> None:
        self._at_least = at_least
        self._lock = threading.Lock()
        self._running: set[ThreadWork] = set()
        self._queued: OrderedDict[ThreadWork, None] = OrderedDict()
        self._inner: ThreadLimit | None = None

    @property
    def inner(self) -> ThreadLimit:
        with self._lock:
            self._inner = self._inner or ThreadLimit(self._at_least)
            return self._inner

    def submit(self, work: ThreadWork) -> None:
        with self._lock:
            is_full = len(self._running) >= max(_most_threads, self._at_least)
            if not is_full:
                self._running.add(work)
            else:
                self._queued[work] = None
                if work.task:
                    work.task.set_queued(True)
        if is_full:
            _warn_once()
        else:
            self.start_thread(work)

    def release(self, work: ThreadWork) -> ThreadWork | None:
        """Frees the work's place, and returns the work that takes it. The caller must see that this is run."""
        with self._lock:
            self._queued.pop(work, None)
            if work not in self._running:
                return None
            self._running.remove(work)
            if not self._queued:
                return None
            successor, _ = self._queued.popitem(last=False)
            self._running.add(successor)
        if successor.task:
            successor.task.set_queued(False)
        return successor

    def start_thread(self, work: ThreadWork) -> None:
        try:
            _pool.run(partial(self._run_in_turn, work))
        except RuntimeError:
            # The system has no more threads. The work stays first in line if another thread will come to it.
            with self._lock:
                self._running.discard(work)
                if not self._running:
                    raise
                self._queued[work] = None
                self._queued.move_to_end(work, last=False)

    def _run_in_turn(self, work: ThreadWork | None) -> None:
        while work:
            try:
                work.function()
            except BaseException:
                work.abandon()
                raise
            work = self.release(work)


#: The limit of the run whose agent is running. Threads that the agent's own calls need count against its `inner`.
enclosing_limit: ContextVar[ThreadLimit | None] = ContextVar("perdure_thread_limit", default=None)


def _warn_once() -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        log(
            "WARNING",
            f"more than {_most_threads} sync calls are ready at once, so the rest wait for a thread; "
            "make them async, or call perdure.set_thread_limit",
        )


class _Pool:
    """Keeps idle threads for a moment, since starting one costs more than a step.

    The threads are daemons: `ThreadPoolExecutor` would hold the interpreter's exit for an agent that hangs.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def run(self, work: Callable[[], None]) -> None:
        if greenlets.is_patched():
            # A greenlet is cheap to start, and could not wait on a queue that was made before the patching.
            return threading.Thread(target=work, name="perdure-agent", daemon=True).start()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="perdure-agent", daemon=True).start()
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


_pool = _Pool()


def _after_fork() -> None:
    global _pool
    _pool = _Pool()
    enclosing_limit.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
