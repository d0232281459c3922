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
from . import django_connections, greenlets

_IDLE_SECONDS = 2.0
DEFAULT_THREADS = 256
_most_threads = DEFAULT_THREADS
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
    for limit in list(_limits_with_queues):
        limit._start_queued()


class ThreadWork:
    """A function to run on a thread. While it waits for one, the clock of `task`'s timeout stands still."""

    def __init__(self, function: Callable[[], object], limit: ThreadLimit, task: _core.Task | None = None) -> None:
        self.function = function
        self.limit = limit
        self.task = task

    @property
    def run_id(self) -> str | None:
        return self.task.run_id if self.task else None

    def start(self) -> None:
        """Runs the work as soon as its limit allows. Raises RuntimeError if the system cannot start a thread."""
        self.limit._submit(self)

    def abandon(self) -> None:
        """Drops the work if it has not begun. Otherwise it runs on, but it may hang, so it gives up its place."""
        self.limit._remove(self)
        self.limit._start_queued()


class ThreadLimit:
    """Runs work on a bounded number of threads. Runs take turns, so that a wide one does not hold up the others.

    Work that an agent starts, such as a workflow of its own, counts against `inner`. An agent therefore never waits
    for a thread that it, or an agent like it, is holding.
    """

    def __init__(self, at_least: int = 0) -> None:
        self._at_least = at_least
        self._lock = threading.Lock()
        self._running: set[ThreadWork] = set()
        # Each run has a queue of its own, and the run whose turn is next comes first.
        self._queues: OrderedDict[str | None, OrderedDict[ThreadWork, None]] = OrderedDict()
        self._inner: ThreadLimit | None = None

    @property
    def inner(self) -> ThreadLimit:
        with self._lock:
            self._inner = self._inner or ThreadLimit(self._at_least)
            return self._inner

    @property
    def _size(self) -> int:
        return max(_most_threads, self._at_least)

    def _submit(self, work: ThreadWork) -> None:
        with self._lock:
            if is_full := len(self._running) >= self._size:
                self._enqueue(work)
            else:
                self._running.add(work)
        if is_full:
            return _warn_once(self._size)
        try:
            _pool.run(partial(self._run_in_turn, work))
        except RuntimeError:
            self._remove(work)
            raise

    def _enqueue(self, work: ThreadWork) -> None:
        self._queues.setdefault(work.run_id, OrderedDict())[work] = None
        _limits_with_queues.add(self)
        if work.task:
            work.task.set_queued(True)

    def _dequeue(self, work: ThreadWork) -> None:
        del self._queues[work.run_id][work]
        if not self._queues[work.run_id]:
            del self._queues[work.run_id]
        if not self._queues:
            _limits_with_queues.discard(self)
        if work.task:
            work.task.set_queued(False)

    def _remove(self, work: ThreadWork) -> None:
        with self._lock:
            self._running.discard(work)
            if self._queues and work in self._queues.get(work.run_id, ()):
                self._dequeue(work)

    def _admit_next(self) -> ThreadWork | None:
        """Gives a free place to the work whose turn it is. The caller must see that this is run."""
        with self._lock:
            if not self._queues or len(self._running) >= self._size:
                return None
            run_id, works = next(iter(self._queues.items()))
            self._queues.move_to_end(run_id)
            self._dequeue(work := next(iter(works)))
            self._running.add(work)
            return work

    def _start_queued(self) -> None:
        while work := self._admit_next():
            try:
                _pool.run(partial(self._run_in_turn, work))
            except RuntimeError:
                # The system has no more threads, so the work waits for one that is running.
                with self._lock:
                    self._running.discard(work)
                    return self._enqueue(work)

    def _run_in_turn(self, work: ThreadWork | None) -> None:
        while work:
            try:
                django_connections.close_old()
                work.function()
            except BaseException:
                work.abandon()
                raise
            finally:
                django_connections.close_old()
            self._remove(work)
            work = self._admit_next()


_limits_with_queues: set[ThreadLimit] = set()
#: The limit of the run whose agent is running. Threads that the agent's own calls need count against its `inner`.
enclosing_limit: ContextVar[ThreadLimit | None] = ContextVar("perdure_thread_limit", default=None)
# For each enclosing agent that holds a place in a limit, the function that gives that place up.
_places: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("perdure_thread_places", default=())


def hold_place(give_up: Callable[[], None]) -> None:
    _places.set((*_places.get(), give_up))


def give_up_places() -> None:
    """Lets other work start, because the calling agent is about to wait for a run that may need its thread."""
    for give_up in _places.get():
        give_up()


def _warn_once(size: int) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        log(
            "WARNING",
            f"more than {size} sync calls are ready at once, so the rest wait for a thread; "
            "make them async, or call perdure.set_thread_limit",
        )


def own_thread(work: Callable[[], object], name: str) -> threading.Thread:
    """Makes a daemon thread on which the user's code may run. It leaves none of Django's connections open."""

    def run() -> None:
        try:
            work()
        finally:
            django_connections.close_all()

    return threading.Thread(target=run, name=name, daemon=True)


class _Pool:
    """Keeps idle threads for a moment, since starting one costs more than a step.

    The threads are daemons: `ThreadPoolExecutor` would hold the interpreter's exit for an agent that hangs.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = greenlets.unpatched(queue, "SimpleQueue")()
        self._idle = threading.Semaphore(0)

    def run(self, work: Callable[[], None]) -> None:
        if greenlets.threads_are_greenlets():
            # A greenlet is cheap to start, and could not wait on a queue that was made before the patching.
            return own_thread(work, "perdure-agent").start()
        if not self._idle.acquire(blocking=False):
            own_thread(self._serve, "perdure-agent").start()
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
    _places.set(())
    _limits_with_queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
