"""Waits for jobs by blocking a thread, or under gevent a greenlet."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from .. import _core
from . import greenlets
from .private_loops import as_coroutine, private_loop
from .waiters import RELEASE_SECONDS, Mailbox, Waiter

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
P = ParamSpec("P")

# A blocked thread wakes this often to look for Ctrl-C. A greenlet need not, since gevent's hub does.
_THREAD_SLICE, _GREENLET_SLICE = 0.05, 0.5

# The waiter of each thread or greenlet that is inside a blocking call.
_active: dict[object, ThreadWaiter] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_active.clear)


class ThreadWaiter(Waiter):
    """An agent on the caller's thread may wait in turn, as `ctx.once` does.

    Such an inner wait delivers only the messages of its own job. It also serves the outer job's requests to a custom
    store, because it may be waiting for one of them.
    """

    def __init__(self, *, for_new_thread: bool = False) -> None:
        super().__init__()
        #: Whether Rust may run its commits on this thread, which under gevent would hold up every greenlet.
        self.can_block = not (greenlets.threads_are_greenlets() if for_new_thread else greenlets.must_cooperate())
        if self.can_block:
            self.channel = _core.Channel()
            self._take, self._slice = self.channel.take, _THREAD_SLICE
        else:
            cooperative = greenlets.CooperativeChannel()
            self.channel, self._take, self._slice = cooperative.channel, cooperative.take, _GREENLET_SLICE

    def receive(self) -> list[tuple[int, str, Any]]:
        """The next messages, for a caller that has no job of its own. It blocks until there are some."""
        return self._take(3600)

    async def resolve(self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
        import asyncio

        future = asyncio.run_coroutine_threadsafe(as_coroutine(awaitable), loop or private_loop())
        future.add_done_callback(lambda _: self.channel.wake())
        try:
            self.block_until(future.done)
        finally:
            future.cancel()
        return future.result()

    async def _until_ended(self, mailbox: Mailbox) -> None:
        self.block_until(lambda: mailbox.has_ended, mailbox)

    async def _until_released(self, mailbox: Mailbox) -> None:
        deadline = time.monotonic() + RELEASE_SECONDS
        self.block_until(lambda: mailbox.job.is_finished() or time.monotonic() > deadline, mailbox)
        # The revocations and events that were sent just before the end are still to be delivered.
        self._route(self._take(0))
        self._deliver([mailbox])

    def block_until(self, is_done: Callable[[], bool], *own: Mailbox) -> None:
        """Delivers the messages of `own` until `is_done()`. Another thread can end the sleep with `channel.wake()`."""
        thread = greenlets.current_thread()
        is_outermost = thread not in _active
        _active.setdefault(thread, self)
        try:
            while not is_done():
                self._route(self._take(self._slice))
                if self._postponed:
                    self._route_postponed()
                self._deliver(own)
        finally:
            if is_outermost:
                _active.pop(thread, None)

    def _serve(self, mailbox: Mailbox, request: _core.Request) -> None:
        """A blocking call inside a store's method gets a waiter of its own, so that the store is not entered twice."""
        outer = _active.pop(thread := greenlets.current_thread(), None)
        try:
            super()._serve(mailbox, request)
        finally:
            if outer:
                _active[thread] = outer


def thread_waiter() -> ThreadWaiter:
    """The waiter of the blocking call that this thread is inside, or else a new one."""
    return _active.get(greenlets.current_thread()) or ThreadWaiter()


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that waits only through a `ThreadWaiter`."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking call tried to suspend")


def blocking(logic: Callable[Concatenate[Waiter, P], Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> T:
    """Runs `logic(waiter, ...)` to its end on this thread."""
    return run_sync(logic(thread_waiter(), *args, **kwargs))
