"""The two ways to wait for a job: blocking a thread, or on an event loop."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar

from .. import _core
from .tasks import as_coroutine
from .threads import private_loop

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
P = ParamSpec("P")

# How long a wait lasts before it looks for Ctrl-C.
_SLICE, _TICK = 0.05, 0.5
# How long an interrupted call stays to see its run released.
_PARTING = 5.0

atexit.register(_core.close_gate)


class Handler(Protocol):
    """Takes the letters that Rust sends about a job."""

    def deliver(self, kind: str, content: Any) -> None: ...

    def interrupt(self) -> None:
        """The caller has stopped waiting."""


class Waiter:
    def __init__(self) -> None:
        self.port = _core.Port()
        self._handlers: dict[int, Handler] = {}

    def job(self) -> _core.Job:
        return _core.Job(self.port)

    async def wait(self, job: _core.Job, handler: Handler | None = None) -> Any:
        """The job's result. If the wait is interrupted, a job with a handler is stopped and seen to its end."""
        if handler:
            self._handlers[job.id] = handler
        try:
            await self._until_finished(job, None)
        except BaseException as interruption:
            self._send_replies()
            job.stop(0)
            if handler and not isinstance(interruption, GeneratorExit):
                handler.interrupt()
                await self._until_finished(job, _PARTING)
            raise
        finally:
            self._handlers.pop(job.id, None)
        return job.result()

    async def call(self, start: Callable[Concatenate[_core.Job, P], None], *args: P.args, **kwargs: P.kwargs) -> Any:
        """Starts a job that needs nothing from Python, and waits for it."""
        job = self.job()
        start(job, *args, **kwargs)
        return await self.wait(job)

    def send(self, ticket: _core.Ticket, reply: _core.Reply) -> None:
        ticket.reply(reply)

    def _send_replies(self) -> None:
        """Those that `send` has held back."""

    def _deliver(self, job_id: int, kind: str, content: Any) -> None:
        if kind != "finished" and (handler := self._handlers.get(job_id)):
            handler.deliver(kind, content)

    async def _until_finished(self, job: _core.Job, timeout: float | None) -> None:
        raise NotImplementedError

    async def resolve(self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
        """Awaits what a user's function returned. A blocked thread has it run on `loop`, or on a private one."""
        raise NotImplementedError


class ThreadWaiter(Waiter):
    """Re-entrant: an agent called from a wait on this thread may wait in turn."""

    def __init__(self) -> None:
        super().__init__()
        self._backlog: deque[tuple[int, str, Any]] = deque()

    def _pump(self, is_done: Callable[[], bool], timeout: float | None = None) -> None:
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._backlog or not (is_done() or (deadline and time.monotonic() > deadline)):
            if self._backlog:
                self._deliver(*self._backlog.popleft())
            else:
                self._backlog.extend(self.port.take(_SLICE))
        # Letters sent just before the end, such as revocations.
        self._backlog.extend(self.port.take(0))
        while self._backlog:
            self._deliver(*self._backlog.popleft())

    async def _until_finished(self, job: _core.Job, timeout: float | None) -> None:
        self._pump(job.is_finished, timeout)

    async def resolve(self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
        import asyncio

        future = asyncio.run_coroutine_threadsafe(as_coroutine(awaitable), loop or private_loop())
        future.add_done_callback(lambda _: self.port.nudge())
        try:
            self._pump(future.done)
        finally:
            future.cancel()
        return future.result()


class LoopWaiter(Waiter):
    """Serves all jobs of one loop, with one wake-up for each batch of letters.

    It runs in callbacks, not in a task, so it outlasts the cancellation of all tasks that ends `asyncio.run`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._futures: dict[int, asyncio.Future[None]] = {}
        self._is_armed = self._is_ticking = False
        self._ready: asyncio.Future[None] | None = None
        self._replies: list[tuple[_core.Ticket, _core.Reply]] = []

    def send(self, ticket: _core.Ticket, reply: _core.Reply) -> None:
        """The replies of one turn of the loop go together, and so wake Rust once and share a commit."""
        if not self._replies:
            sys.modules["asyncio"].get_running_loop().call_soon(self._send_replies)
        self._replies.append((ticket, reply))

    def _send_replies(self) -> None:
        replies, self._replies = self._replies, []
        for ticket, reply in replies:
            ticket.reply(reply)

    async def _until_finished(self, job: _core.Job, timeout: float | None) -> None:
        import asyncio

        if timeout is not None and job.is_finished():
            return
        future = self._futures[job.id] = asyncio.get_running_loop().create_future()
        self._arm()
        if not self._is_ticking:
            self._tick()
        try:
            await (future if timeout is None else asyncio.wait([future], timeout=timeout))
        finally:
            del self._futures[job.id]
            # Left armed, a late letter would try to wake a loop that may have closed, and print a traceback.
            if self._ready and not self._futures:
                self._ready.cancel()

    def _tick(self) -> None:
        """Python notices a Ctrl-C that came just before the loop blocked, or to another thread, only when it wakes."""
        self._is_ticking = bool(self._futures)
        if self._is_ticking:
            sys.modules["asyncio"].get_running_loop().call_later(_TICK, self._tick)

    def _arm(self) -> None:
        import asyncio

        if self._is_armed:
            return
        self._is_armed = True
        self._ready = self.port.ready()
        if self._ready:
            self._ready.add_done_callback(self._drain)
        else:
            asyncio.get_running_loop().call_later(0.001, self._drain)

    def _drain(self, _: object = None) -> None:
        self._is_armed, self._ready = False, None
        try:
            for job_id, kind, content in self.port.take(0):
                self._deliver(job_id, kind, content)
                if kind == "finished" and (future := self._futures.get(job_id)) and not future.done():
                    future.set_result(None)
        finally:
            if any(not future.done() for future in self._futures.values()):
                self._arm()

    async def resolve(self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
        return await awaitable


_local = threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_local=threading.local()))


def thread_waiter() -> ThreadWaiter:
    with contextlib.suppress(AttributeError):
        waiter: ThreadWaiter = _local.waiter
        return waiter
    waiter = _local.waiter = ThreadWaiter()
    return waiter


def loop_waiter() -> LoopWaiter:
    import asyncio

    waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, LoopWaiter] | None = getattr(_local, "loops", None)
    if waiters is None:
        waiters = _local.loops = weakref.WeakKeyDictionary()
    loop = asyncio.get_running_loop()
    return waiters.get(loop) or waiters.setdefault(loop, LoopWaiter())


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through a `ThreadWaiter`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call tried to suspend")


def blocking(logic: Callable[Concatenate[Waiter, P], Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> T:
    return finish(logic(thread_waiter(), *args, **kwargs))
