"""Waits for jobs on an event loop."""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
import time
import weakref
from collections.abc import Awaitable, Collection
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _core
from .waiters import RELEASE_SECONDS, Mailbox, Waiter

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_TICK_SECONDS = 0.5

# The references to the waiters are weak too. A loop's own callbacks hold its waiter, and so closing the loop frees
# the waiter's descriptor.
_waiters: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, weakref.ref[LoopWaiter]] = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_waiters.clear)


class LoopWaiter(Waiter):
    """Serves all jobs of one loop, with one wake-up for each batch of messages.

    It runs in callbacks, not in a task, so it outlasts the cancellation of all tasks that ends `asyncio.run`.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.loop = loop
        self.reply_route = _core.ReplyBatch()
        self._is_ticking = False
        self._wake_up: asyncio.Future[None] | asyncio.TimerHandle | None = None
        self.channel = _core.Channel()
        self._has_reader = self._add_reader()
        if not self._has_reader:
            # A channel that has a descriptor announces its messages in no other way.
            self.channel = _core.Channel()

    def _add_reader(self) -> bool:
        # The loop may be unable to watch a descriptor, or the process may have none left.
        with contextlib.suppress(NotImplementedError, OSError):
            if (descriptor := self.channel.descriptor()) is not None:
                # The callback would otherwise keep its first caller's context variables alive.
                contextvars.Context().run(self.loop.add_reader, descriptor, self._receive)
                return True
        return False

    async def resolve(self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
        return await awaitable

    async def _until_ended(self, mailbox: Mailbox) -> None:
        ended = self._watch(mailbox)
        try:
            await ended
        finally:
            self._unwatch(mailbox)

    async def _until_released(self, mailbox: Mailbox) -> None:
        if not mailbox.job.is_finished():
            try:
                await wait_through_cancellation([self._watch(mailbox)], RELEASE_SECONDS)
            finally:
                self._unwatch(mailbox)

    def _watch(self, mailbox: Mailbox) -> asyncio.Future[None]:
        mailbox.ended = self.loop.create_future()
        if not self._has_reader:
            self._request_wake_up()
        if not self._is_ticking:
            self._tick()
        return mailbox.ended

    def _unwatch(self, mailbox: Mailbox) -> None:
        mailbox.ended = None
        # A late message would otherwise try to wake a loop that may have closed, and print a traceback.
        if self._wake_up and len(self._mailboxes) == 1:
            self._wake_up.cancel()
            self._wake_up = None

    def _receive(self) -> None:
        self._deliver(self._route(self.channel.take(0)))

    def _tick(self) -> None:
        """Wakes the loop now and then, since only then does Python notice a Ctrl-C that went to another thread."""
        self._is_ticking = bool(self._mailboxes)
        if self._is_ticking:
            self.loop.call_later(_TICK_SECONDS, self._tick, context=contextvars.Context())
        if self._postponed:
            self.loop.call_soon(lambda: self._deliver(self._route_postponed()), context=contextvars.Context())

    def _request_wake_up(self) -> None:
        """Where the loop cannot watch a descriptor, one of Rust's threads takes the GIL to end a future."""
        if self._wake_up:
            return
        if ready := self.channel.ready():
            ready.add_done_callback(self._on_wake_up)
        # Once the interpreter is exiting no such thread may enter it, and the loop polls.
        self._wake_up = ready or self.loop.call_later(0.001, self._on_wake_up)

    def _on_wake_up(self, ready: asyncio.Future[None] | None = None) -> None:
        if ready and ready.cancelled():
            return
        self._wake_up = None
        try:
            self._receive()
        finally:
            if any(mailbox.ended and not mailbox.ended.done() for mailbox in self._mailboxes.values()):
                self._request_wake_up()


def loop_waiter() -> LoopWaiter:
    """The waiter of the running loop."""
    import asyncio

    loop = asyncio.get_running_loop()
    if not ((reference := _waiters.get(loop)) and (waiter := reference())):
        _waiters[loop] = weakref.ref(waiter := LoopWaiter(loop))
    return waiter


async def wait_through_cancellation(futures: Collection[asyncio.Future[Any]], timeout: float) -> None:
    """Waits for clean-up work. A cancellation is held back, and raised when the work or the time is over.

    An anyio scope cancels its task again at every `await`, and would otherwise cut the clean-up short.
    """
    asyncio, deadline, cancellation = sys.modules["asyncio"], time.monotonic() + timeout, None
    while not all(future.done() for future in futures) and (left := deadline - time.monotonic()) > 0:
        try:
            await asyncio.wait(futures, timeout=left)
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation


def is_cancellation(error: BaseException) -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and isinstance(error, asyncio.CancelledError)
