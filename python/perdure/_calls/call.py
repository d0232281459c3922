"""One entry into a step's code, from the task that Rust sends to the reply."""

from __future__ import annotations

import inspect
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import asdict
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base.error_info import ErrorInfo
from .._base.errors import BudgetExceeded
from .._base.escaping import printable
from .._base.log import log, log_exception
from .._bridge import LoopWaiter, Waiter, django_connections
from .._bridge.loop_waiters import is_cancellation
from .._runs.events import Event, EventKind, Listener, notify
from .._runs.questions import PendingResponse
from .._runs.run import Run
from .._runs.scope import ENDED, Scope
from .._values import SchemaMismatch, decode, encode
from .._values.decoding import Restorer, damaged
from .._values.limits import limits
from . import failures
from .failures import CannotRead, Mismatch, StopIterationRaised
from .host import Crash, ForEachKeys, Host, Procedure, StepInfo, WorkflowInfo
from .pauses import Pause, Pauses

if TYPE_CHECKING:
    import asyncio

#: The call whose code is running.
current_call: ContextVar[Call | None] = ContextVar("perdure_call", default=None)

Route = _core.ReplyBatch | _core.Job | None


class Call:
    """What a step's code sees of its run.

    The dispatcher sets the first five attributes itself, because an `__init__` would add to the cost of every step.
    The scope, the context and the pauses are made only if the step asks for them.
    """

    host: Host
    procedure: Procedure
    task: _core.Task
    #: The task's number, under which the host keeps the call while it runs.
    number: int
    #: What this kind of call is given, such as the error for `on_error`.
    arguments: Sequence[Any]

    waiter: Waiter
    has_ended = has_committed = False
    tx: Any = None
    #: What to raise if the step's code is async, while it has a transaction that async code cannot reach.
    async_refusal: Exception | None = None
    tokens_used = 0
    #: The `Context`, once `context_of` has made it.
    context: Any = None
    _scope: Scope | None = None
    _pauses: Pauses | None = None
    _deadline: float | None = None

    async def perform(self, waiter: Waiter, route: Route) -> None:
        """Runs the step's code and replies. A plain agent takes a short path, with one crossing each way."""
        self.waiter = waiter
        current_call.set(self)
        host, procedure, task = self.host, self.procedure, self.task
        try:
            if procedure.timeout:
                self._deadline = time.monotonic() + procedure.timeout
            if host.listeners:
                self._publish_start()
            plain, reply = None if host.probe else procedure.plain, None
            try:
                values = plain.defaults | self.read(plain.keys) if plain and plain.keys else {}
                if plain and len(values) == len(plain.keys):
                    result = plain.function(**values)
                    if was_awaited := type(result) is CoroutineType and isinstance(waiter, LoopWaiter):
                        result = await result
                else:
                    reply = await (self._probed_reply() if host.probe else self._reply())
            except BaseException as error:
                reply = await self._reply_to(error)
            # Replies are sent outside that `try`, since a signal handler may raise once the step is recorded.
            if reply is None:
                if task.finish(result, limits.max_bytes, limits.max_depth, route):
                    return
                reply = await self._reply_with(result, was_awaited)
            if self._scope is not None:
                self._scope._end()
            task.reply(reply, route)
        except BaseException as error:
            self._give_up(error)
        finally:
            self.has_ended = True
            if self._pauses:
                self._pauses.abandon()
            # Each of these refers to the call, and would make it cyclic garbage.
            self.context = self._scope = self._pauses = None
            host.running.pop(self.number, None)

    @property
    def kind(self) -> str:
        return self.procedure.kind

    @property
    def workflow(self) -> WorkflowInfo:
        return self.procedure.workflow

    @property
    def label(self) -> str:
        """The step and its run, for messages."""
        return f"{self.task.path!r} of run {self.task.run_id!r}"

    @property
    def conversation_id(self) -> str | None:
        return dict(self.task.labels).get("conversation_id")

    @property
    def step(self) -> StepInfo:
        return self.procedure.step

    @property
    def deps(self) -> Any:
        return self.procedure.deps

    @property
    def for_each_keys(self) -> tuple[ForEachKeys, ...]:
        """The keys of each `for_each` that the step is inside, innermost first."""
        return self.procedure.for_each_keys

    @property
    def store_name(self) -> str:
        """The store's repr, for messages."""
        return repr(self.host.store)

    @property
    def has_async_store(self) -> bool:
        return self.host.store._is_async()

    @property
    def caller_loop(self) -> asyncio.AbstractEventLoop | None:
        return self.host.caller_loop

    @property
    def streams(self) -> bool:
        """Whether someone wants a model's tokens as they come."""
        return self.host.streams or "token" in self.workflow.published

    @property
    def last_error(self) -> BaseException | None:
        """The exception of this step's last attempt, if that was made in this process."""
        return self.host.last_error(self.task)

    @property
    def scope(self) -> Scope:
        if (scope := self._scope) is None:
            scope = self._scope = self._new_scope()
        return scope

    @property
    def pauses(self) -> Pauses:
        if (pauses := self._pauses) is None:
            pauses = self._pauses = Pauses(self.is_abandoned, self._deadline)
        return pauses

    def share_with(self, context: object) -> None:
        """Makes the scope and the pauses now, because the agent's threads could otherwise each make their own."""
        self.context, self._scope, self._pauses = context, self.scope, self.pauses

    def writes(self) -> list[tuple[str, _core.Blob | None, bool]]:
        return [] if self._scope is None else self._scope._writes()

    def read(self, keys: tuple[str, ...]) -> dict[str, Any]:
        """The values of those keys that the scope has."""
        if (scope := self._scope) is not None:
            return {key: scope[key] for key in keys if key in scope}
        try:
            return self.task.read(keys, partial(Restorer, self.procedure.workflow.classes, True))
        except SchemaMismatch as mismatch:
            raise CannotRead(mismatch) from None
        except (ValueError, TypeError) as error:
            raise damaged(error) from error

    def decode(self, blob: _core.Blob) -> Any:
        try:
            return decode(blob, self.workflow.classes, strict=True, lenient=self.task.opaque)
        except SchemaMismatch as mismatch:
            raise CannotRead(mismatch) from None

    def open_question(self) -> PendingResponse | None:
        """The question in whose `meanwhile=` the step runs."""
        fields = self.task.open_question()
        return None if fields is None else PendingResponse._stored(self.host.store, fields)

    async def load_run(self) -> Run:
        """Reads the run that this call belongs to from the store, with its history."""
        return await (await self.host.store._get(self.waiter, self.task.run_id))._read_past(self.waiter)

    async def last_events(self, run_id: str, event: str, count: int) -> tuple[int, list[_core.Blob]]:
        """Returns how many events a conversation has before its last `count`, and those."""
        before, values = await self.host.store._call(self.waiter, _core.StoreClient.last_events, run_id, event, count)
        return before, values

    async def act_on(self, run_id: str, action: _core.Action) -> None:
        await self.host.store._act(self.waiter, run_id, action, None)

    def external_transaction(self) -> _core.ExternalTransaction:
        """What the store needs to record the step on the agent's own connection."""
        return self.host.store._external_transaction(f"transaction= of {self.task.path!r}")

    async def invoke(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a user's function, and awaits its result if it is async."""
        if self.context:
            self.pauses.thread = threading.get_ident()
        try:
            result = function(*args, **kwargs)
        except StopIteration as stop:
            raise StopIterationRaised from stop
        return await self._awaited(result)

    def discard_writes(self) -> None:
        """Prepares for another run of the same code, after the database has rolled the last one back."""
        self.check_live()
        self._scope = self._new_scope()

    def is_abandoned(self) -> bool:
        """Whether no reply is wanted any more."""
        return self.host.is_stopping or self.task.is_revoked

    def check_live(self) -> None:
        if self.has_ended or self.task.is_revoked:
            raise self.task.revoked_error()

    def publish(self, kind: EventKind, data: Any = None) -> None:
        self._store_event(kind, data)
        self._notify(self.host.listeners.get(self.workflow.id, ()), kind, data)

    def _store_event(self, kind: EventKind, data: Any) -> None:
        if kind in self.workflow.published:
            self.task.publish(kind, self._event_path, encode(data, f"the event that {self._event_path} emits"))

    def tell_tracers(self, kind: str, data: Any) -> None:
        """Publishes an event of a private kind, which only Perdure's own tracing gets."""
        listeners = self.host.listeners.get(self.workflow.id, ())
        self._notify([each for each in listeners if getattr(type(each), "_is_tracer", False)], kind, data)

    @property
    def _event_path(self) -> str:
        """A planner's rounds are one step to whoever listens."""
        return self.task.path.rpartition("[")[0] if self.kind == "plan" else self.task.path

    def _notify(self, listeners: Sequence[Listener], kind: Any, data: Any) -> None:
        task, workflow = self.task, self.workflow
        if listeners and not task.is_revoked:
            place = task.run_id, workflow.name, task.nonce, self._event_path
            notify(listeners, Event(kind, *place, data, task.attempt, task.is_repeat))

    def check_budget(self) -> None:
        budget, used = self.workflow.token_budget, self.task.tokens_used + self.tokens_used
        if budget is not None and used >= budget:
            raise BudgetExceeded(f"the run has used {used} tokens of its {budget}; raise token_budget= and resume it")

    def crash_point(self, when: str, what: str) -> None:
        """Marks a place at which a test may crash the run."""
        if probe := self.host.probe:
            probe.on_crash_point(when, [(what, self.task.crash_step)])

    def _new_scope(self) -> Scope:
        return Scope(ENDED if self.has_ended else self.task.scope(), self.decode, self.check_live)

    def _publish_start(self) -> None:
        if self.kind == "run" or (self.kind == "plan" and (self.task.is_repeat or not self.arguments[0])):
            self.publish("started")
        elif self.kind == "plan":
            # A follower must know where a round's tokens begin, since only that round would be repeated.
            self._store_event("started", None)
            self.tell_tracers("continued", None)

    async def _awaited(self, result: Any) -> Any:
        if not inspect.isawaitable(result):
            return result
        if self.async_refusal:
            if inspect.iscoroutine(result):
                result.close()
            raise self.async_refusal
        # Only code that has a context can pause.
        return await self.waiter.resolve(self.pauses.watch(result) if self.context else result, self.caller_loop)

    async def _reply_with(self, result: Any, was_awaited: bool) -> _core.Reply:
        """The reply of a plain agent whose result is not plain data."""
        assert self.procedure.plain
        try:
            return self.procedure.plain.finish(self, result if was_awaited else await self._awaited(result))
        except BaseException as error:
            return await self._reply_to(error)

    async def _probed_reply(self) -> _core.Reply:
        assert self.host.probe
        with self.host.probe.busy():
            self.crash_point("before", self.kind)
            try:
                reply = await self._reply()
            except BaseException as error:
                reply = await self._reply_to(error)
            if not self.has_committed:
                self.crash_point("inside", self.kind)
            return reply

    async def _reply(self) -> _core.Reply:
        """The procedure's reply, or the questions at which it has paused."""
        try:
            reply = await self.procedure.perform(self, *self.arguments)
        except BaseException as error:
            leaves = failures.leaves(error)
            if not (pauses := self._pauses) or not all(isinstance(leaf, Exception | Pause) for leaf in leaves):
                raise
            # The agent will be entered again, and must then find the effects that are under way now.
            await pauses.finish(self.waiter)
            if not pauses.asks:
                raise
            if any(isinstance(leaf, Exception) for leaf in leaves):
                log_exception(f"{self.label} raised while it was pausing for a question", error)
        else:
            # An agent that swallowed the pause is paused all the same.
            if not (pauses := self._pauses) or not pauses.asks:
                self._warn_of_dropped_writes()
                return reply
            await pauses.finish(self.waiter)
        return _core.Reply.paused(pauses.asks)

    def _warn_of_dropped_writes(self) -> None:
        if self.kind not in ("run", "plan", "recover") and (writes := self.writes()):
            log(
                "WARNING",
                f"a callback of {self.task.path!r} wrote {writes[0][0]!r} to ctx.scope, which keeps only the writes "
                "of agents and of on_error; move that write into an agent",
            )

    async def _reply_to(self, error: BaseException) -> _core.Reply:
        """The reply of a step that raised. An exception that is not the step's own failure is raised again."""
        if is_cancellation(error):
            if isinstance(self.waiter, LoopWaiter):
                # A loop that shuts down cancels the agent and its run together, and the run must hear of it first.
                await sys.modules["asyncio"].sleep(0)
            if self.is_abandoned():
                return _core.Reply.again()
        elif not isinstance(error, Exception) and not self.host.is_step_failure(error):
            raise error
        error = failures.as_the_user_raised_it(error)
        django_connections.close_broken_after_failure()
        if not self.task.is_revoked:
            self.host.keep_error(self.task, error)
        elif cause := failures.cause_other_than_revocation(error):
            log_exception(f"{self.label} raised after it had timed out or been stopped", cause)
        fault = self.step._fault(error)
        return _core.Reply.failed(asdict(ErrorInfo.of(error)), fault, failures.expired_questions(error))

    def _give_up(self, error: BaseException) -> None:
        """Ends the call without recording anything of it."""
        if isinstance(error, Crash):
            self.task.reply(_core.Reply.again(), None)
            self.host.abort(None)
        elif isinstance(error, CannotRead):
            fix = f"or call resume({self.task.run_id!r}, accept_changes=True) to read it as Opaque"
            self.task.refuse(printable(f"{self.label} cannot go on: {error}. Import or restore the class, {fix}"))
        elif isinstance(error, Mismatch):
            self.task.refuse(str(error))
        else:
            self.host.abort(error)
            if isinstance(error, GeneratorExit):
                raise error
