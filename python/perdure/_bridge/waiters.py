"""Waits for a job in Rust, and delivers the messages that it sends meanwhile.

Two rules hold on threads and on loops. A job's handler gets no message while it is still handling the last one, so
steps never start inside one another. An exception during a delivery ends that message's job, and no other.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from .. import _core
from .._base.log import log_exception
from .threads import ThreadLimit, enclosing_limit

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
P = ParamSpec("P")

#: How long an interrupted caller stays to see its run released.
RELEASE_SECONDS = 5.0
_POSTPONE_SECONDS = 0.25


class Handler:
    """Takes a job's messages. Each kind of message is the name of the method that gets its content."""

    def on_request(self, request: _core.Request) -> None:
        """Rust is blocked until it has the answer, so this is called even while another method is running."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """Starts no more work, because the caller has stopped waiting or a delivery has failed."""


class Mailbox:
    """The undelivered messages of one job, and how far that job has come."""

    is_delivering = False
    #: The job has finished, a delivery has failed, or the caller has been interrupted.
    has_ended = False
    error: BaseException | None = None
    #: On a loop, this future ends when `has_ended` becomes true.
    ended: asyncio.Future[None] | None = None

    def __init__(self, job: _core.Job, handler: Handler | None) -> None:
        self.job = job
        self.handler = handler
        self.messages: deque[tuple[int, str, Any]] = deque()

    def end(self) -> None:
        self.has_ended = True
        if self.ended and not self.ended.done():
            self.ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        """Stops the job, and keeps the error for whoever waits for it."""
        if self.has_ended:
            return log_exception("a call raised while its run was being stopped", error)
        self.error = error
        self.end()
        self.job.stop(0)
        if self.handler:
            self.handler.interrupt()


class Waiter:
    """Starts jobs and waits for them. Only the thread or loop that made it may use it."""

    channel: _core.Channel
    #: How the replies of steps that wait through this go back to Rust. None sends each at once.
    reply_route: _core.ReplyBatch | None = None

    def __init__(self) -> None:
        self._mailboxes: dict[int, Mailbox] = {}
        self._requests: deque[tuple[Mailbox, _core.Request]] = deque()
        self._thread_limit: ThreadLimit | None = None
        # The messages to deliver again, each with its time.
        self._postponed: deque[tuple[float, tuple[int, str, Any]]] = deque()

    def thread_limit(self) -> ThreadLimit:
        """The limit for new work. Inside an agent it is the next level's, and otherwise this waiter's own."""
        if enclosing := enclosing_limit.get():
            return enclosing.inner
        self._thread_limit = self._thread_limit or ThreadLimit()
        return self._thread_limit

    def job(self) -> _core.Job:
        return _core.Job(self.channel)

    def postpone(self, job: _core.Job, kind: str, content: Any) -> None:
        """Delivers a message to the job's handler in a moment. This needs no thread or descriptor of its own."""
        self._postponed.append((time.monotonic() + _POSTPONE_SECONDS, (job.id, kind, content)))

    async def call(self, start: Callable[Concatenate[_core.Job, P], None], *args: P.args, **kwargs: P.kwargs) -> Any:
        """Starts a job that needs nothing from Python, and returns its result."""
        job = self.job()
        start(job, *args, **kwargs)
        return await self.wait(job)

    async def wait(self, job: _core.Job, handler: Handler | None = None) -> Any:
        """Returns the job's result. After an interruption, a job with a handler is stopped and seen to its end."""
        mailbox = self._mailboxes[job.id] = Mailbox(job, handler)
        try:
            await self._until_ended(mailbox)
            if mailbox.error is not None:
                raise mailbox.error
        except BaseException as interruption:
            # A step that has finished is recorded before the run is released.
            if self.reply_route:
                self.reply_route.flush()
            job.stop(0)
            # A coroutine that is being closed cannot wait, and its loop may have gone.
            if handler and not isinstance(interruption, GeneratorExit):
                mailbox.has_ended = True
                handler.interrupt()
                await self._until_released(mailbox)
            raise
        finally:
            del self._mailboxes[job.id]
        return job.result()

    async def resolve(self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> T:
        """Awaits what a user's function returned. A blocked thread has it run on `loop`, or on a private one."""
        raise NotImplementedError

    async def _until_ended(self, mailbox: Mailbox) -> None:
        raise NotImplementedError

    async def _until_released(self, mailbox: Mailbox) -> None:
        """Waits for a stopped job to finish, for `RELEASE_SECONDS` at most."""
        raise NotImplementedError

    def _route_postponed(self) -> dict[Mailbox, None]:
        now, due = time.monotonic(), []
        while self._postponed and self._postponed[0][0] <= now:
            due.append(self._postponed.popleft()[1])
        return self._route(due)

    def _route(self, messages: Iterable[tuple[int, str, Any]]) -> dict[Mailbox, None]:
        """Puts each message where it waits for delivery, and returns the mailboxes that got any."""
        filled: dict[Mailbox, None] = {}
        for message in messages:
            job_id, kind, content = message
            if mailbox := self._mailboxes.get(job_id):
                if kind == "on_request":
                    self._requests.append((mailbox, content))
                else:
                    mailbox.messages.append(message)
                    filled[mailbox] = None
        return filled

    def _deliver(self, mailboxes: Iterable[Mailbox]) -> None:
        """Serves all requests, and then empties those of the mailboxes whose handlers are idle."""
        while self._requests:
            self._serve(*self._requests.popleft())
        for mailbox in mailboxes:
            if mailbox.is_delivering:
                continue
            mailbox.is_delivering = True
            try:
                while mailbox.messages:
                    _, kind, content = mailbox.messages.popleft()
                    try:
                        if kind == "finished":
                            mailbox.end()
                        elif kind == "error":
                            raise content
                        else:
                            getattr(mailbox.handler, kind)(content)
                    except BaseException as error:
                        mailbox.fail(error)
            finally:
                mailbox.is_delivering = False

    def _serve(self, mailbox: Mailbox, request: _core.Request) -> None:
        assert mailbox.handler
        try:
            mailbox.handler.on_request(request)
        except BaseException as error:
            request.fail(f"the call into Python raised {type(error).__name__}", False)
            mailbox.fail(error)
