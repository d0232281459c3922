"""One entry into a step's code, from its ticket to its reply."""

from __future__ import annotations

import inspect
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, cast

from .. import _core, _errors
from .._checks import printable
from .._context import Context
from .._events import Event, tell
from .._log import log, log_exception
from .._scope import Scope
from .._values import ErrorInfo, Misfit, decode
from .pauses import Pause, Pauses
from .waiters import LoopWaiter, Waiter

if TYPE_CHECKING:
    from .host import Host


class CannotRead(BaseException):
    """A stored value does not fit today's code. That is no failure of the step, so nothing may handle it as one."""


class Crash(BaseException):
    """Stands for the death of the process, in a test."""


#: The call whose code is running.
current: ContextVar[Call | None] = ContextVar("perdure_call", default=None)


class _Stopped(Exception):
    """Carries a step's StopIteration, which would pass for the end of a coroutine."""


class Call:
    waiter: Waiter

    def __init__(self, host: Host, ticket: _core.Ticket) -> None:
        plan, node = ticket.node
        self.host = host
        self.ticket = ticket
        self.program = host.programs[plan]
        self.step, self.deps = self.program.steps[node]
        self.task, self._arguments = ticket.task
        callbacks = self.step._callbacks_for(self.task)
        self.is_async = any(callback.is_async for callback in callbacks)
        self.is_async |= self.task in ("run", "plan") and self.step._can_wait_on_loop and host.caller_loop is not None
        # None of the user's code runs, so the call can be made wherever it arrives.
        self.is_instant = not callbacks
        self.has_ended = self.has_committed = False
        timeout = self.step._settings.get("timeout")
        self.pauses = Pauses(self._is_abandoned, timeout and timeout / 1000)
        #: How often `ctx.ask` has come to each earlier question in this call.
        self.questions_met: dict[str, int] = {}
        self.tx: Any = None
        self.tokens_used = 0
        self.listeners = host.listeners[plan]
        self.scope = Scope(ticket.take_scope(), self.decode, self.check_live)
        self.context = Context(self)

    @property
    def label(self) -> str:
        """The step and its run, for messages."""
        return f"{self.ticket.path!r} of run {self.ticket.run_id!r}"

    def start_over(self) -> None:
        """For another run of the same code, after the database has rolled the last one back."""
        self.check_live()
        self.scope = Scope(self.scope._stored, self.decode, self.check_live)

    def decode(self, blob: _core.Blob) -> Any:
        try:
            return decode(blob, self.program.classes, strict=True, lenient=self.ticket.opaque)
        except Misfit as misfit:
            raise CannotRead(misfit) from None

    def check_live(self) -> None:
        if self.has_ended or self.ticket.is_revoked:
            raise self.ticket.revoked_error()

    def _is_abandoned(self) -> bool:
        return self.host.is_stopping or self.ticket.is_revoked

    async def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.pauses.thread = threading.get_ident()
        try:
            result = function(*args, **kwargs)
        except StopIteration as stop:
            raise _Stopped from stop
        if inspect.isawaitable(result):
            return await self.waiter.resolve(self.pauses.watch(result), self.host.caller_loop)
        return result

    async def perform(self, waiter: Waiter, lends_thread: bool = False) -> None:
        self.waiter = waiter
        current.set(self)
        if self.listeners and (
            self.task == "run" or (self.task == "plan" and (self.ticket.is_repeat or not self._arguments[0]))
        ):
            self.publish("started")
        try:
            reply = await (self._probed_reply() if self.host.probe else self._reply())
        except Crash:
            self.ticket.reply(_core.Reply.again())
            self.host.job.stop(0)
        except CannotRead as unreadable:
            run_id = self.ticket.run_id
            self.ticket.refuse(
                printable(
                    f"{self.label} cannot go on: {unreadable}. Import or restore the class, "
                    f"or call resume({run_id!r}, accept_changes=True) to read it as Opaque"
                )
            )
        except BaseException as fatal:
            self.host.abort(fatal)
            if isinstance(fatal, GeneratorExit):
                raise
        else:
            self.scope._end()
            if lends_thread:
                self.host.job.lend()
                self.ticket.reply(reply)
                self.host.job.work()
            else:
                waiter.send(self.ticket, reply)
        finally:
            self.has_ended = True
            self.pauses.abandon()

    def publish(self, kind: str, data: Any = None) -> None:
        ticket = self.ticket
        if self.listeners and not ticket.is_revoked:
            # A planner's rounds are one step to whoever listens.
            path = ticket.path.rpartition("[")[0] if self.task == "plan" else ticket.path
            place = ticket.run_id, self.program.name, ticket.nonce, path
            tell(self.listeners, Event(kind, *place, data, ticket.attempt, ticket.is_repeat))

    def passing(self, when: str, what: str) -> None:
        if self.host.probe:
            self.host.probe.passing(when, [(what, self.ticket.step)])

    async def _probed_reply(self) -> _core.Reply:
        assert self.host.probe
        with self.host.probe.busy():
            self.passing("before", self.task)
            reply = await self._reply()
            if not self.has_committed:
                self.passing("inside", self.task)
            return reply

    async def _perform_task(self) -> _core.Reply:
        try:
            reply: _core.Reply = await getattr(self.step, f"_{self.task}")(self, *self._arguments)
        except BaseException as error:
            leaves = _leaves(error)
            if not all(isinstance(leaf, Exception | Pause) for leaf in leaves):
                raise
            # The agent will be entered again, and must then find the effects that are under way now.
            await self.pauses.finish(self.waiter)
            if not self.pauses.asks:
                raise
            if any(isinstance(leaf, Exception) for leaf in leaves):
                log_exception(f"{self.label} raised while it was pausing for a question", error)
        else:
            # An agent that swallowed the pause is paused all the same.
            if not self.pauses.asks:
                self._report_dropped_writes()
                return reply
            await self.pauses.finish(self.waiter)
        return _core.Reply.paused(self.pauses.asks)

    def _report_dropped_writes(self) -> None:
        if self.task not in ("run", "plan", "recover") and (writes := self.scope._writes()):
            log(
                "WARNING",
                f"a callback of {self.ticket.path!r} wrote {writes[0][0]!r} to ctx.scope, which keeps only the writes "
                "of agents and of on_error; move that write into an agent",
            )

    async def _reply(self) -> _core.Reply:
        try:
            return await self._perform_task()
        except BaseException as error:
            if _is_cancellation(error):
                if isinstance(self.waiter, LoopWaiter):
                    # A loop that shuts down cancels the agent and its run together; let the run hear of it first.
                    await sys.modules["asyncio"].sleep(0)
                if self._is_abandoned():
                    return _core.Reply.again()
            elif not isinstance(error, Exception) and not self.host.survives(error):
                raise
            return self._failure(error.__cause__ or error if isinstance(error, _Stopped) else error)

    def _failure(self, error: BaseException) -> _core.Reply:
        if self.ticket.is_revoked:
            # A revoked context is expected to raise, but it may have cut short the handling of another error.
            cause: BaseException | None = error
            while isinstance(cause, _errors.ContextRevoked):
                cause = cause.__context__
            if isinstance(cause, Exception | SystemExit):
                log_exception(f"{self.label} raised after it had timed out or been stopped", cause)
        else:
            self.host.errors.setdefault(self.ticket.run_id, {})[self.ticket.step] = error
        return _core.Reply.failed(asdict(ErrorInfo.of(error)), self.step._fault(error), self._expiries_behind(error))

    def _expiries_behind(self, error: BaseException) -> list[str]:
        """The ids of the questions whose `QuestionExpired` led to this error, or was being handled when it came."""
        found, waiting = {}, [error]
        while waiting:
            if id(each := waiting.pop()) not in found:
                found[id(each)] = each
                waiting += filter(None, (each.__cause__, each.__context__, *_leaves(each)))
        return [vars(each)["_question"] for each in found.values() if "_question" in vars(each)]


def _leaves(error: BaseException) -> list[BaseException]:
    """The exceptions in a group, or else the exception itself. On Python 3.10 a library supplies the groups."""
    if any(cls.__name__ == "BaseExceptionGroup" for cls in type(error).__mro__):
        return [leaf for member in cast(Any, error).exceptions for leaf in _leaves(member)]
    return [error]


def _is_cancellation(error: BaseException) -> bool:
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and isinstance(error, asyncio.CancelledError)


def revive(info: ErrorInfo, live: BaseException | None) -> BaseException:
    """The exception that `info` records: itself if this process raised it, or else a stand-in."""
    if live is not None and type(live).__name__ == info.type:
        return live
    cls = getattr(_errors, info.type, None)
    if isinstance(cls, type) and issubclass(cls, _errors.PerdureError) and "__init__" not in vars(cls):
        return cls(info.message)
    return _errors.RecordedError(info)
