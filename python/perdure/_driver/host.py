"""Takes the calls that Rust makes for a run, and decides where each one runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from .. import _core
from .._checks import printable
from .._events import Event, Listener, logging_listeners, tell
from .._log import log_exception
from .._values import ErrorInfo, Misfit, decode
from .call import Call, Crash
from .threads import context_for_agents, on_thread, private_loop
from .waiters import LoopWaiter, Waiter, finish, loop_waiter, thread_waiter

if TYPE_CHECKING:
    import asyncio

    from .._steps.program import Program
    from .._store import Store


class Probe(Protocol):
    """Hears of each place where a crash could matter, and may raise `Crash` there."""

    nonce: bytes | None

    def passing(self, when: str, labels: list[tuple[str, str]]) -> None: ...

    def busy(self) -> AbstractContextManager[None]:
        """Encloses each call of a step."""


class Host:
    probe: Probe | None = None
    # Someone is reading along, so models are asked to stream.
    streams = False

    def __init__(
        self,
        waiter: Waiter,
        store: Store,
        programs: Iterable[Program],
        *,
        accepts: bool = False,
        listeners: Iterable[Listener] = (),
    ) -> None:
        self.job = waiter.job()
        self.store = store
        self.programs = {program.id: program for program in programs}
        # The latest exception of each step of each run, for `on_error` and for `RunFailed.__cause__`.
        self.errors: dict[str, dict[str, BaseException]] = {}
        self.is_stopping = False
        # SystemExit and its like, raised off the caller's thread.
        self.fatal: BaseException | None = None
        self.caller_loop: asyncio.AbstractEventLoop | None = None
        self.lends_thread = True
        self._accepts = accepts
        shared = [*listeners, *logging_listeners()]
        self.listeners = {id: [*program.listeners, *shared] for id, program in self.programs.items()}
        if any(self.listeners.values()):
            self.job.listen()
        self._context = context_for_agents()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._cancelled: set[int] = set()
        self._loop_waiter = waiter if isinstance(waiter, LoopWaiter) else None
        if self._loop_waiter:
            self.caller_loop, self.lends_thread = sys.modules["asyncio"].get_running_loop(), False

    async def serve(self, waiter: Waiter, method: Callable[..., None], *arguments: Any) -> Any:
        """Starts the job, makes the calls that it asks for, and returns its result."""

        def start(ledger: _core.Ledger, job: _core.Job, *arguments: Any) -> None:
            if self.lends_thread:
                job.lend()
            method(ledger.watched(job, self.probe.nonce) if self.probe else ledger, job, *arguments)
            if self.lends_thread:
                job.work()

        try:
            result = await self.store._perform(waiter, self.job, self, start, *arguments)
        finally:
            # Cancelled agents get a moment to clean up before the caller goes on.
            if self.is_stopping and (tasks := list(self._tasks.values())):
                import asyncio

                await waiter.resolve(asyncio.wait(tasks, timeout=1), tasks[0].get_loop())
            if self.fatal:
                raise self.fatal
        return result

    def deliver(self, kind: str, content: Any) -> None:
        if kind == "call":
            self._start(content)
        elif kind == "revoke":
            self._cancel(content)
        elif kind == "news":
            self._context.copy().run(self._spread_news, *content)
        elif kind == "report":
            self.on_report(*content)
        elif content.store:
            self.store._serve(content)
        elif claimed := content.claim():
            (self._tell_probe if claimed[0] == "write" else self._find_misfits)(content, *claimed[1])

    def _spread_news(self, plan: int, run_id: str, trace_id: str, content: Any) -> None:
        from .._run import Run, step_record

        program = self.programs[plan]
        event = partial(Event, run_id=run_id, workflow=program.name, trace_id=trace_id)
        if isinstance(content, list):
            records = (step_record(fields, partial(decode, classes=program.classes)) for fields in content)
            events = [event(record.status, path=record.path, data=record, attempt=record.attempt) for record in records]
        elif isinstance(content, dict):
            events = [event("progress", path=path, data=counts) for path, counts in content.items()]
        else:
            events = [event("run_ended", data=Run(content, self.store, program)) if content else event("run_started")]
        for each in events:
            tell(self.listeners[plan], each)

    def _tell_probe(self, request: _core.Request, when: str, labels: list[tuple[str, str]]) -> None:
        assert self.probe
        try:
            self.probe.passing(when, labels)
        except Crash:
            request.fail("a crash was simulated", False)
        else:
            request.answer(None)

    def take_errors(self, run_id: str, outcome: _core.Snapshot | None) -> dict[str, BaseException]:
        """The exceptions of a run whose turn has ended. It logs those that the run's history does not show.

        A step's failure is not recorded if the run was cancelled, stopped or taken over meanwhile.
        """
        errors = self.errors.pop(run_id, {})
        failures = (line.get("error") for line in outcome.history()) if errors and outcome else ()
        recorded = {(failure["type"], failure["message"]) for failure in failures if failure}
        for step, error in list(errors.items()):
            info = ErrorInfo.of(error)
            if (info.type, info.message) not in recorded:
                log_exception(f"{step!r} of run {run_id!r} raised, and the run's history may not show it", error)
        return errors

    def survives(self, error: BaseException) -> bool:
        """Whether this, though no `Exception`, is only the step's failure."""
        return False

    def on_report(self, run_id: str | None, outcome: _core.Snapshot | Exception) -> None:
        """Only a worker's job makes reports."""

    def interrupt(self) -> None:
        self.is_stopping = True
        for number in list(self._tasks):
            self._cancel(number)

    def abort(self, fatal: BaseException) -> None:
        if isinstance(fatal, Exception | SystemExit) and (self.fatal or self.job.is_finished()):
            log_exception("a step raised after its run had been stopped", fatal)
        self.fatal, self.is_stopping = self.fatal or fatal, True
        self.job.stop(0)

    def _start(self, ticket: _core.Ticket) -> None:
        if self.is_stopping:
            return
        call = Call(self, ticket)
        context = self._context.copy()
        if call.is_async and self.caller_loop:
            context.run(self._start_task, call)
        elif call.is_async:
            context.run(private_loop).call_soon_threadsafe(self._start_task, call, context=context)
        elif call.is_instant or (self.lends_thread and not ticket.needs_thread):
            context.run(finish, call.perform(thread_waiter(), self.lends_thread))
        else:
            on_thread(lambda: context.run(finish, call.perform(thread_waiter())))

    def _start_task(self, call: Call) -> None:
        waiter, number = self._loop_waiter or loop_waiter(), call.ticket.number
        loop = self.caller_loop or sys.modules["asyncio"].get_running_loop()
        self._tasks[number] = loop.create_task(self._perform(call, waiter, number))
        if call.ticket.is_revoked or self.is_stopping:
            self._cancel(number)

    async def _perform(self, call: Call, waiter: Waiter, number: int) -> None:
        try:
            await call.perform(waiter)
        finally:
            if number not in self._cancelled:
                del self._tasks[number]

    def _cancel(self, number: int) -> None:
        def forget(_: object) -> None:
            self._tasks.pop(number, None)
            self._cancelled.discard(number)

        def cancel() -> None:
            assert task
            # It may not have begun, and then never reaches its own clean-up.
            task.add_done_callback(forget)
            task.cancel()

        # Once only: a second cancellation would interrupt the agent's own clean-up.
        if (task := self._tasks.get(number)) and number not in self._cancelled:
            self._cancelled.add(number)
            task.get_loop().call_soon_threadsafe(cancel)

    def _find_misfits(self, request: _core.Request, plan: int, values: list[Any], accepted: list[str]) -> None:
        lenient, misfits = set(accepted), []
        try:
            for key, value in values:
                while misfit := _first_misfit(value, self.programs[plan], lenient):
                    lenient.add(misfit.type_name)
                    # A class that is not loaded matters only if a step reads its value.
                    if misfit.loaded or self._accepts:
                        misfits.append({"key": key, "class": misfit.type_name, "reason": printable(misfit.reason)})
            request.answer(misfits)
        except Exception as error:
            request.fail(printable(str(error)), False)


def _first_misfit(value: _core.Blob, program: Program, lenient: set[str]) -> Misfit | None:
    try:
        decode(value, program.classes, strict=True, lenient=lenient)
    except Misfit as misfit:
        return misfit
    return None
