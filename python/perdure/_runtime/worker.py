"""Drives runs in the background."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.checks import Duration
from .._base.errors import InvalidArgument, RunBusy, WorkflowChanged
from .._base.log import log
from .._base.public import public
from .._bridge import Waiter, blocking, greenlets, loop_waiter, run_sync, thread_waiter
from .._bridge.private_loops import context_for_agents
from .._bridge.threads import ThreadLimit, own_thread
from .._runs.run import Run, RunFailed
from .._steps.limits import check_limits
from .._steps.program import check_distinct
from .._stores.builtin import checked_store
from .._stores.store import Store
from .dispatcher import Dispatcher, TaskMessage
from .edit_log import EditLog
from .edits import RecentRuns
from .health import Health
from .schedules import Schedule
from .workflow import Workflow

if TYPE_CHECKING:
    from typing_extensions import Self

_SHORTAGE_WARNING_SECONDS = 60
# A stopped worker may have missed a scheduled time that is this recent, so its next start looks back this far.
_SCHEDULE_POLL_MILLIS = 1000


class _WorkerDispatcher(Dispatcher):
    # No agent runs on the worker's own thread, because that thread must go on delivering the other runs' messages.
    _uses_callers_thread = False
    changed: dict[str, str]
    edit_log: EditLog
    _next_shortage_warning = 0.0

    def on_task(self, message: TaskMessage) -> None:
        """A call that cannot get a thread or an event loop waits for one, with its attempts and timeout untouched."""
        try:
            super().on_task(message)
        except (RuntimeError, OSError) as error:
            task, number, *_ = message
            self.running.pop(number, None)
            task.set_queued(True)
            self._waiter.postpone(self.job, "on_postponed_task", message)
            if (now := time.monotonic()) >= self._next_shortage_warning:
                self._next_shortage_warning = now + _SHORTAGE_WARNING_SECONDS
                log(
                    "WARNING",
                    f"the worker cannot start {task.path!r} of run {task.run_id!r}, and keeps trying: {error}; "
                    "check the process's limits on threads, memory and open files",
                )

    def on_postponed_task(self, message: TaskMessage) -> None:
        if not message[0].is_revoked:
            self.on_task(message)

    def is_step_failure(self, error: BaseException) -> bool:
        # An agent's `sys.exit()` fails only its step, or else it would end each worker that takes up the run. The main
        # thread is excepted, because there the exit may come from a signal handler.
        return not greenlets.may_get_signals() if isinstance(error, SystemExit) else super().is_step_failure(error)

    def on_report(self, message: tuple[str | None, _core.RunState | Exception]) -> None:
        """Logs how the work on a run ended. A message without a run's id means that the store could not be searched."""
        run_id, outcome = message
        if run_id is None:
            return log("WARNING", f"the worker cannot reach its store, and keeps trying: {outcome}")
        errors = self.take_errors(run_id, None if isinstance(outcome, Exception) else outcome)
        if isinstance(outcome, Exception):
            if isinstance(outcome, WorkflowChanged):
                self.changed[run_id] = str(outcome)
            # It is normal for another worker to claim a run first, so that is no warning.
            log(
                "DEBUG" if isinstance(outcome, RunBusy) else "WARNING",
                f"the worker passes over run {run_id!r}: {outcome}",
            )
        else:
            self.changed.pop(run_id, None)
            self.edit_log.check(outcome)
            try:
                if outcome.has_failed():
                    Run(outcome, self.store)._raise_if_failed(errors)
            except RunFailed as failed:
                log("ERROR", str(failed), failed.__cause__)


@public
class Worker:
    """Runs workflows in the background. It takes up runs that are queued, answered, due or have lost their owner.

    Call `run`, or use the worker in a `with` or `async with` block. When it stops, it hands its runs back for other
    workers.

    Args:
        store: The store in which it looks for runs.
        workflows: The workflow or workflows whose runs it takes up, matched by name and version. It also takes up
            the runs of their children's workflows.
        concurrency: The most runs that it works on at once.
        grace: How long running steps get to finish when it stops, in seconds or as a `timedelta`.
        max_recoveries: How often a run may be recovered without progress. If it then loses its owner again, it fails
            with `TooManyRecoveries`.
        schedules: A `Schedule`, or several, whose runs it starts and takes up.

    Attributes:
        changed: The ids of the runs that this worker's code does not fit, each with the reason.

    Raises:
        InvalidArgument: An argument cannot be used, or two workflows have the same name and version.
    """

    def __init__(
        self,
        store: Store,
        workflows: Workflow | Iterable[Workflow] = (),
        concurrency: int = 16,
        *,
        grace: Duration = 10,
        max_recoveries: int = 5,
        schedules: Schedule | Iterable[Schedule] = (),
    ) -> None:
        self.store = checked_store(store)
        self.schedules = list(dict.fromkeys(schedules if isinstance(schedules, Iterable) else [schedules]))
        if not all(isinstance(schedule, Schedule) for schedule in self.schedules):
            raise InvalidArgument(f"schedules= takes a Schedule or a list of them, not {schedules!r}")
        names = Counter(schedule.name for schedule in self.schedules)
        if same := next((name for name, count in names.items() if count > 1), None):
            raise InvalidArgument(
                f"two schedules are both {same!r}, and would share their runs; give each its own name="
            )
        given = workflows if isinstance(workflows, Iterable) else [workflows]
        self.workflows = list(dict.fromkeys([*given, *(schedule.workflow for schedule in self.schedules)]))
        if not self.workflows or not all(isinstance(workflow, Workflow) for workflow in self.workflows):
            raise InvalidArgument(f"a worker needs a list of one or more workflows, not {workflows!r}")
        kinds = Counter((workflow.name, workflow.version) for workflow in self.workflows)
        if twice := next((kind for kind, count in kinds.items() if count > 1), None):
            raise InvalidArgument(f"two workflows are named {twice[0]!r}; give each its own version=")
        for workflow in self.workflows:
            workflow._check_against(self.store)
        programs = [each for it in self.workflows for each in (it._program, *it._program.descendants)]
        check_limits(program.limited_specs for program in programs)
        check_distinct(programs)
        self.concurrency = checks.count("concurrency", concurrency)
        self.max_recoveries = checks.count("max_recoveries", max_recoveries, 0)
        self.changed: dict[str, str] = {}
        self._grace = checks.millis("grace", grace) / 1000
        self._dispatcher: _WorkerDispatcher | None = None
        self._stops_before_start = False
        self._has_started = False
        self._is_stopping = False
        self._health = _core.Health()
        self._checked_runs = RecentRuns()
        # Scheduled times after this moment are still to be started.
        self._scheduled_until = _core.now()

    def run(self) -> None:
        """Works until `stop` is called or, on the main thread, until the process gets SIGTERM.

        Raises:
            InvalidArgument: This worker is already running.
        """
        with _on_sigterm(self.stop):
            blocking(self._work, False)

    async def arun(self) -> None:
        """The async form of `run`."""
        with _on_sigterm(self.stop):
            await self._work(loop_waiter(), False)

    def run_until_idle(self) -> int:
        """Works until no run has anything to do at present. It does not wait for timers.

        Returns:
            How many times it took up a run.

        Raises:
            InvalidArgument: This worker is already running.
        """
        with _on_sigterm(self.stop):
            return blocking(self._work, True)

    async def arun_until_idle(self) -> int:
        """The async form of `run_until_idle`."""
        with _on_sigterm(self.stop):
            return await self._work(loop_waiter(), True)

    def stop(self, grace: Duration | None = None) -> None:
        """Asks the worker to stop, and returns at once. It can be called from any thread.

        Args:
            grace: How long running steps get to finish, in seconds or as a `timedelta`. The default is the worker's.

        Raises:
            InvalidArgument: `grace` is not a duration.
        """
        seconds = self._grace if grace is None else checks.millis("grace", grace) / 1000
        self._stops_before_start = not self._has_started
        if dispatcher := self._dispatcher:
            self._is_stopping = True
            dispatcher.job.stop(seconds)

    def health(self) -> Health:
        """Says whether the worker is running and reaches its store, and how busy it is. It makes no request.

        Returns:
            A `Health`, which is true in a condition if the worker is running and reaches its store.
        """
        (error, running), is_running = self._health.read(), self._dispatcher is not None and not self._is_stopping
        return Health(
            is_running, error is None, running, self.concurrency, error if is_running else "the worker is not running"
        )

    def _stop_for_exit(self) -> None:
        """Stops the worker unless it is already stopping, since a second stop could cut short the first's grace."""
        if not self._is_stopping:
            self.stop()

    def __enter__(self) -> Self:
        """Starts the worker on a thread of its own."""

        def work() -> None:
            try:
                dispatcher = self._begin(thread_waiter())
                has_begun.set()
                run_sync(self._serve(dispatcher, False))
            except BaseException as error:
                errors.append(error)
                if not isinstance(error, Exception):
                    log("ERROR", f"the worker has stopped: {error!r}")
            has_begun.set()

        self._check_idle()
        has_begun = threading.Event()
        errors: list[BaseException] = []
        self._errors = errors
        self._thread = own_thread(partial(context_for_agents().run, work), "perdure-worker")
        self._thread.start()
        has_begun.wait()
        self._exits = contextlib.ExitStack()
        self._exits.enter_context(_on_sigterm(None))
        return self

    def __exit__(self, *_: object) -> None:
        """Stops the worker, waits for it to end, and raises the error that ended it, if one did."""
        with self._exits:
            self._stop_for_exit()
            self._thread.join()
        if self._errors:
            raise self._errors.pop()

    async def __aenter__(self) -> Self:
        """Starts the worker as a task on the running event loop."""
        import asyncio

        self._task = asyncio.ensure_future(self._serve(self._begin(loop_waiter()), False))
        self._exits = contextlib.ExitStack()
        self._exits.enter_context(_on_sigterm(None))
        return self

    async def __aexit__(self, *_: object) -> None:
        """The async form of `__exit__`."""
        with self._exits:
            self._stop_for_exit()
            await self._task

    def _check_idle(self) -> None:
        if self._dispatcher:
            raise InvalidArgument("this worker is already running; raise its concurrency, or make another")

    def _begin(self, waiter: Waiter) -> _WorkerDispatcher:
        # A process that has run out of file descriptors could not import `logging` later to report that.
        import logging  # noqa: F401

        self._check_idle()
        self._is_stopping = False
        programs, threads = [workflow._program for workflow in self.workflows], ThreadLimit(self.concurrency)
        dispatcher = self._dispatcher = _WorkerDispatcher(waiter, self.store, programs, thread_limit=threads)
        dispatcher.changed, self._has_started = self.changed, True
        dispatcher.edit_log = EditLog(self.store, dispatcher._programs.values(), self._checked_runs)
        # A `stop()` may arrive before the thread that calls `run()` gets here, and it must still take effect.
        if self._stops_before_start:
            self.stop()
        return dispatcher

    async def _work(self, waiter: Waiter, until_idle: bool) -> int:
        return await self._serve(self._begin(waiter), until_idle)

    async def _serve(self, dispatcher: _WorkerDispatcher, until_idle: bool) -> int:
        plans = [workflow._program.plan for workflow in self.workflows]
        limits = self.concurrency, self.max_recoveries
        timetable, began = ([schedule._core for schedule in self.schedules], self._scheduled_until), _core.now()
        try:
            executed = int(
                await dispatcher.serve(_core.StoreClient.work, plans, limits, timetable, self._health, until_idle)
            )
            self._scheduled_until = began if until_idle else _core.now() - _SCHEDULE_POLL_MILLIS
            if until_idle:
                await dispatcher.edit_log.finish(dispatcher._waiter)
            return executed
        except Exception as error:
            # The error is logged as well, because a `with` block raises it only when the block ends.
            log("ERROR", f"the worker has stopped: {error}")
            raise
        finally:
            dispatcher.edit_log.close()
            self._dispatcher = None


@contextlib.contextmanager
def _on_sigterm(stop: Callable[[], None] | None) -> Iterator[None]:
    """Handles SIGTERM inside the block, by calling `stop` and then the application's own handler.

    Without `stop`, the signal raises `SystemExit` to leave the block, unless the application has a handler.
    """
    previous, owner = signal.getsignal(signal.SIGTERM), greenlets.current_thread()

    def handle(number: int, frame: Any) -> None:
        if stop is None:
            return greenlets.raise_in(owner, SystemExit(128 + number))
        stop()
        if callable(previous):
            previous(number, frame)

    is_ours = previous is signal.SIG_DFL or (stop is not None and callable(previous))
    if is_ours and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is handle:
            signal.signal(signal.SIGTERM, previous)
