"""The threads and private event loops on which user code runs when it cannot have the caller's."""

from __future__ import annotations

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

_IDLE_SECONDS = 2.0
_level = contextvars.ContextVar("perdure_blocked_loops", default=0)


class _Pool:
    """Grows without a limit, since a queued agent would use up its timeout, and a timed-out one keeps its thread.

    The threads are daemons: `ThreadPoolExecutor` would hold the interpreter's exit for an agent that hangs.
    """

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, work: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="perdure-agent", daemon=True).start()
        self._work.put(work)

    def _serve(self) -> None:
        while True:
            try:
                self._work.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


class _Threads:
    def __init__(self) -> None:
        self.pool = _Pool()
        self.loops: list[asyncio.AbstractEventLoop] = []
        self.lock = threading.Lock()
        self.local = threading.local()


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_threads=_Threads(), _inherited=_threads))


def on_thread(work: Callable[[], None]) -> None:
    _threads.pool.submit(work)


def blocked_loops() -> int:
    """How many private loops are waiting, inside a blocking call, for the code that asks."""
    return max(_level.get(), getattr(_threads.local, "level", 0))


def context_for_agents() -> contextvars.Context:
    context = contextvars.copy_context()
    context.run(_level.set, blocked_loops())
    return context


def private_loop(level: int | None = None) -> asyncio.AbstractEventLoop:
    """A loop on another thread, for async code under a blocking call.

    It lasts as long as the process, so that async clients work across runs. A blocking call made from this loop
    gets the next one, or it would wait for the thread that it blocks.
    """
    import asyncio

    threads = _threads
    level = blocked_loops() if level is None else level

    def serve(loop: asyncio.AbstractEventLoop, own_level: int) -> None:
        threads.local.level = own_level + 1
        while True:
            # asyncio lets these out of the loop as well as handing them to whoever awaits the task.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    with threads.lock:
        while (count := len(threads.loops)) <= level:
            threads.loops.append(loop := asyncio.new_event_loop())
            threading.Thread(target=serve, args=(loop, count), name="perdure-loop", daemon=True).start()
    return threads.loops[level]
