"""Takes the tasks that Rust sends for a run, and starts each on the thread or loop where it belongs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextvars import Context
from functools import partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base.error_info import ErrorInfo
from .._base.errors import ChildFailed
from .._base.escaping import printable
from .._base.log import log, log_exception
from .._bridge import Handler, LoopWaiter, ThreadWaiter, Waiter, django_connections, greenlets, loop_waiter, run_sync
from .._bridge.loop_waiters import wait_through_cancellation
from .._bridge.private_loops import context_for_agents, private_loop
from .._bridge.threads import ThreadLimit, ThreadWork, enclosing_limit, hold_place
from .._calls.call import Call
from .._calls.host import Crash, Probe
from .._runs.events import Listener, logging_listeners, notify
from .._steps.program import Program
from .._stores.store import Store
from .lifecycle import lifecycle_events
from .mismatches import find_mismatches

if TYPE_CHECKING:
    import asyncio

# How long cancelled agents get to clean up before their caller goes on.
_CLEAN_UP_SECONDS = 1.0
_AGENT_KINDS = ("run", "plan", "recover", "undo")

TaskMessage = tuple[_core.Task, int, int, int, str, tuple[Any, ...], bool]


class Dispatcher(Handler):
    """Handles one job: a run, or a worker with all of its runs. It is the `Host` of their calls."""

    #: Whether a sync agent that runs alone may have the thread of a blocking call.
    _uses_callers_thread = True

    def __init__(
        self,
        waiter: Waiter,
        store: Store,
        programs: Iterable[Program],
        *,
        accepts_changes: bool = False,
        stream: Listener | None = None,
        probe: Probe | None = None,
        thread_limit: ThreadLimit | None = None,
    ) -> None:
        self.job = waiter.job()
        self.store = store
        self.probe = probe
        self.streams = stream is not None
        self.is_stopping = False
        self._waiter, self._caller = waiter, greenlets.current_thread()
        self._accepts_changes = accepts_changes
        self._programs: dict[int, Program] = {}
        self.listeners: dict[int, Sequence[Listener]] = {}
        shared = [stream, *logging_listeners()] if stream else logging_listeners()
        for parent in programs:
            for program in (parent, *parent.descendants):
                self._programs[program.id] = program
                # A call publishes its start only if there is an entry here, so followers need one even if it is empty.
                if program.listeners or shared or program.published:
                    self.listeners[program.id] = [*program.listeners, *shared]
        if any(self.listeners.values()):
            self.job.listen()
        self._errors: dict[str, dict[str, BaseException]] = {}
        # SystemExit or the like, which an agent has raised and the caller is to get.
        self._fatal: BaseException | None = None
        self._thread_limit = thread_limit or waiter.thread_limit()
        self._context = context_for_agents()
        self._context.run(enclosing_limit.set, self._thread_limit)
        # The calls that are under way elsewhere, by their numbers, and the cancelled ones that are still cleaning up.
        self.running: dict[int, asyncio.Task[None] | ThreadWork] = {}
        self._cancelled: set[asyncio.Task[None]] = set()
        self.caller_loop = waiter.loop if isinstance(waiter, LoopWaiter) else None
        self._new_asyncio_task = _task_shortcut(self.caller_loop) if self.caller_loop else None
        self._has_thread = self._uses_callers_thread and isinstance(waiter, ThreadWaiter)
        # The caller's thread makes the commit that follows its own agent, which spares two wake-ups.
        self._commits_here = self._has_thread and isinstance(waiter, ThreadWaiter) and waiter.can_block

    async def serve(self, method: Callable[..., None], *arguments: Any) -> Any:
        """Starts a method of `_core.StoreClient` as the job, makes the calls it asks for, and returns its result."""

        def start(client: _core.StoreClient, job: _core.Job) -> None:
            if self._commits_here:
                job.reserve_for_caller()
            method(client.with_probe(job, self.probe.nonce) if self.probe else client, job, *arguments)
            if self._commits_here:
                job.run_on_caller()

        try:
            return await self.store._perform(self._waiter, self.job, self, start)
        finally:
            try:
                if self.is_stopping and (tasks := list(self._cancelled)):
                    clean_up = wait_through_cancellation(tasks, _CLEAN_UP_SECONDS)
                    await self._waiter.resolve(clean_up, tasks[0].get_loop())
            finally:
                if self._fatal:
                    raise self._fatal

    def on_task(self, message: TaskMessage) -> None:
        if self.is_stopping:
            return
        call = Call()
        call.task, call.number, plan, node, kind, call.arguments, needs_thread = message
        call.host, call.procedure = self, (procedure := self._programs[plan].procedures[node][kind])
        if procedure.timeout:
            call.task.set_queued(False)
        context, waiter = self._context.copy(), self._waiter
        if procedure.prefers_loop and (loop := self.caller_loop):
            has_factory = getattr(loop, "_task_factory", True)
            start = self._new_asyncio_task if self._new_asyncio_task and not has_factory else loop.create_task
            running = context.run(start, call.perform(waiter, waiter.reply_route))
            # A loop that starts its asyncio tasks eagerly may have finished this one.
            if not running.done():
                self.running[call.number] = running
        elif procedure.is_async:
            context.run(private_loop).call_soon_threadsafe(self._start_on_private_loop, call, context=context)
        elif self._has_thread and not (needs_thread and procedure.runs_user_code):
            context.run(run_sync, call.perform(waiter, self.job if self._commits_here else None))
        elif not procedure.runs_user_code:
            context.run(_perform_blocking, call)
        else:
            self._start_on_thread(call, context)

    def _start_on_thread(self, call: Call, context: Context) -> None:
        # A predicate or a prompt is quick, and must not queue behind agents that take minutes.
        limit = self._thread_limit if call.kind in _AGENT_KINDS else self._thread_limit.inner
        context.run(enclosing_limit.set, limit)
        context.run(hold_place, partial(self._give_up_place, call.number))
        work = self.running[call.number] = ThreadWork(partial(context.run, _perform_blocking, call), limit, call.task)
        work.start()

    def _give_up_place(self, number: int) -> None:
        if isinstance(work := self.running.get(number), ThreadWork):
            work.abandon()

    def _start_on_private_loop(self, call: Call) -> None:
        try:
            waiter = loop_waiter()
            self.running[call.number] = waiter.loop.create_task(call.perform(waiter, waiter.reply_route))
        except Exception as error:
            return self.abort(error)
        # The call may have been revoked while it was on its way to this loop.
        if call.is_abandoned():
            self.on_revoke(call.number)

    def on_revoke(self, number: int) -> None:
        """Cancels a call, once only: a second cancellation would interrupt the agent's own clean-up."""

        def cancel(task: asyncio.Task[None]) -> None:
            task.add_done_callback(self._cancelled.discard)
            task.cancel()

        running = self.running.pop(number, None)
        if isinstance(running, ThreadWork):
            running.abandon()
        elif running:
            self._cancelled.add(running)
            running.get_loop().call_soon_threadsafe(cancel, running)

    def on_event(self, message: tuple[int, str, str, Any]) -> None:
        plan, *details = message
        # A worker hears of all its runs if any of its workflows has a listener.
        if listeners := self.listeners.get(plan):
            context = self._context.copy()
            for event in lifecycle_events(self._programs[plan], self.store, *details):
                context.run(notify, listeners, event)
            django_connections.close_broken()

    def on_retry(self, message: tuple[str, str]) -> None:
        run_id, cause = message
        log("WARNING", f"run {run_id!r} cannot be recorded for now, and its owner keeps trying: {cause}")

    def on_request(self, request: _core.Request) -> None:
        if request.store:
            assert self.store._custom_handler
            self.store._custom_handler.on_request(request)
        elif claimed := request.claim():
            method, arguments = claimed
            if method == "write":
                self._tell_probe(request, *arguments)
            else:
                self._report_mismatches(request, *arguments)

    def _report_mismatches(self, request: _core.Request, plan: int, values: list[Any], accepted: list[str]) -> None:
        try:
            request.answer(find_mismatches(self._programs[plan], values, accepted, self._accepts_changes))
        except Exception as error:
            # A worker passes over this run, and goes on with the others.
            request.fail(printable(str(error)), False)

    def _tell_probe(self, request: _core.Request, when: str, labels: list[tuple[str, str]]) -> None:
        assert self.probe
        try:
            self.probe.on_crash_point(when, labels)
        except Crash:
            request.fail("a crash was simulated", False)
        else:
            request.answer(None)

    def interrupt(self) -> None:
        self.is_stopping = True
        # The latest go first, so that a place which an earlier call frees is not given to a later one.
        for number in reversed(list(self.running)):
            self.on_revoke(number)

    def abort(self, fatal: BaseException | None) -> None:
        if isinstance(fatal, Exception | SystemExit) and (self._fatal or self.job.is_finished()):
            log_exception("a step raised after its run had been stopped", fatal)
        if fatal:
            self._fatal, self.is_stopping = self._fatal or fatal, True
        self.job.stop(0)

    def is_step_failure(self, error: BaseException) -> bool:
        # On the caller's own greenlet, a `gevent.Timeout` may be the caller's.
        return greenlets.is_timeout(error) and greenlets.current_thread() != self._caller

    def keep_error(self, task: _core.Task, error: BaseException) -> None:
        self._errors.setdefault(task.run_id, {})[task.step] = error

    def last_error(self, task: _core.Task) -> BaseException | None:
        return self._errors.get(task.run_id, {}).get(task.step)

    def error_of_child(self, failed: _core.RunState) -> dict[str, BaseException]:
        """If the run has failed with a child that was executed here, gives its step a `ChildFailed` with the cause."""
        step, error = failed.failure() or ("", {})
        if error.get("type") != "ChildFailed":
            return {}
        named = (steps for run_id, steps in self._errors.items() if f'run "{run_id}"' in error["message"])
        errors = (each for steps in named for each in steps.values())
        outer = ChildFailed(error["message"])
        outer.__cause__ = next((each for each in errors if ErrorInfo.of(each).traceback == error["traceback"]), None)
        return {step: outer}

    def take_errors(self, run_id: str, outcome: _core.RunState | None) -> dict[str, BaseException]:
        """The exceptions of a run that this dispatcher has stopped driving. It logs those that the history lacks.

        A step's failure is not recorded if the run was cancelled, stopped or taken over meanwhile.
        """
        errors = self._errors.pop(run_id, {})
        recorded = set(outcome.recent_errors() if errors and outcome else ())
        for step, error in list(errors.items()):
            info = ErrorInfo.of(error)
            if (info.type, info.message) not in recorded and not (outcome and outcome.has_forgotten(step)):
                log_exception(f"{step!r} of run {run_id!r} raised, and the run's history may not show it", error)
        return errors


def _perform_blocking(call: Call) -> None:
    """Makes a sync call on this thread, unless it was revoked while it waited for the thread."""
    if call.is_abandoned():
        call.host.running.pop(call.number, None)
    else:
        run_sync(call.perform(ThreadWaiter(), None))


def _task_shortcut(loop: asyncio.AbstractEventLoop) -> Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]] | None:
    """Does what `loop.create_task` does without a task factory, in three Python calls fewer.

    It is None if the loop or a tracing library has replaced that method.
    """
    asyncio, method = sys.modules["asyncio"], getattr(loop.create_task, "__func__", None)
    is_stock = type(method) is FunctionType and method.__globals__ is vars(asyncio.base_events)
    return partial(asyncio.Task, loop=loop) if is_stock else None
