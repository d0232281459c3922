"""Drives runs in the background."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.checks import Duration
from .._base.errors import InvalidArgument, RunBusy, WorkflowChanged
from .._base.log import log
from .._base.public import public
from .._bridge import Waiter, blocking, loop_waiter, run_sync, thread_waiter
from .._bridge.private_loops import context_for_agents
from .._bridge.threads import ThreadLimit
from .._runs.run import Run, RunFailed
from .._stores.builtin import checked_store
from .._stores.store import Store
from .dispatcher import Dispatcher
from .workflow import Workflow

if TYPE_CHECKING:
    from typing_extensions import Self


class _WorkerDispatcher(Dispatcher):
    # The thread has the other runs' messages to deliver.
    _uses_callers_thread = False
    changed: dict[str, str]

    def is_step_failure(self, error: BaseException) -> bool:
        # Or one `sys.exit()` would end each worker in turn. On the main thread it may come from a signal handler.
        return isinstance(error, SystemExit) and threading.current_thread() is not threading.main_thread()

    def on_report(self, message: tuple[str | None, _core.Snapshot | Exception]) -> None:
        """Hears how the work on a run ended. Without a run's id, the store could not be searched."""
        run_id, outcome = message
        if run_id is None:
            return log("WARNING", f"the worker cannot reach its store, and keeps trying: {outcome}")
        errors = self.take_errors(run_id, None if isinstance(outcome, Exception) else outcome)
        if isinstance(outcome, Exception):
            if isinstance(outcome, WorkflowChanged):
                self.changed[run_id] = str(outcome)
            # Losing a race for a run is the normal course of things.
            log(
                "DEBUG" if isinstance(outcome, RunBusy) else "WARNING",
                f"the worker passes over run {run_id!r}: {outcome}",
            )
        else:
            self.changed.pop(run_id, None)
            try:
                if outcome.has_failed():
                    Run(outcome, self.store)._raise_if_failed(errors)
            except RunFailed as failed:
                log("ERROR", str(failed), failed.__cause__)


@public
class Worker:
    """Takes up the queued, answered, due and orphaned runs of these workflows, up to `concurrency` at a time.

    When it stops, steps in flight get `grace` to finish, and its runs are handed back for other workers. A run
    that loses its owner again after `max_recoveries` recoveries without progress is failed.
    """

    def __init__(
        self,
        store: Store,
        workflows: Workflow | Iterable[Workflow],
        concurrency: int = 16,
        *,
        grace: Duration = 10,
        max_recoveries: int = 5,
    ) -> None:
        self.store = checked_store(store)
        self.workflows = list(dict.fromkeys(workflows if isinstance(workflows, Iterable) else [workflows]))
        if not self.workflows or not all(isinstance(workflow, Workflow) for workflow in self.workflows):
            raise InvalidArgument(f"a worker needs a list of one or more workflows, not {workflows!r}")
        kinds = [(workflow.name, workflow.version) for workflow in self.workflows]
        if twice := next((kind for kind in kinds if kinds.count(kind) > 1), None):
            raise InvalidArgument(f"two workflows are named {twice[0]!r}; give each its own version=")
        for workflow in self.workflows:
            workflow._warn_of_unused_options(self.store)
        self.concurrency = checks.count("concurrency", concurrency)
        self.max_recoveries = checks.count("max_recoveries", max_recoveries, 0)
        #: The runs that this worker's code no longer fits, by id, each with the reason.
        self.changed: dict[str, str] = {}
        self._grace = checks.millis("grace", grace) / 1000
        self._dispatcher: Dispatcher | None = None
        self._stops_before_start = False
        self._has_started = False
        self._is_stopping = False

    def run(self) -> None:
        """Works until `stop()` or SIGTERM."""
        with _on_sigterm(self.stop):
            blocking(self._work, False)

    async def arun(self) -> None:
        with _on_sigterm(self.stop):
            await self._work(loop_waiter(), False)

    def run_until_idle(self) -> int:
        """Works until no run has anything to do now. Returns how many times it took one up."""
        with _on_sigterm(self.stop):
            return blocking(self._work, True)

    async def arun_until_idle(self) -> int:
        with _on_sigterm(self.stop):
            return await self._work(loop_waiter(), True)

    def stop(self, grace: Duration | None = None) -> None:
        """Asks the worker to stop, and returns at once. It can be called from any thread."""
        seconds = self._grace if grace is None else checks.millis("grace", grace) / 1000
        self._stops_before_start = not self._has_started
        if dispatcher := self._dispatcher:
            self._is_stopping = True
            dispatcher.job.stop(seconds)

    def _stop_for_exit(self) -> None:
        """Another stop would cut short the grace that an earlier one has given."""
        if not self._is_stopping:
            self.stop()

    def __enter__(self) -> Self:
        def work() -> None:
            try:
                dispatcher = self._begin(thread_waiter())
                has_begun.set()
                run_sync(self._serve(dispatcher, False))
            except BaseException as error:
                errors.append(error)
            has_begun.set()

        self._check_idle()
        has_begun = threading.Event()
        errors: list[BaseException] = []
        self._errors = errors
        self._thread = threading.Thread(
            target=context_for_agents().run, args=[work], name="perdure-worker", daemon=True
        )
        self._thread.start()
        has_begun.wait()
        self._exits = contextlib.ExitStack()
        self._exits.enter_context(_on_sigterm(None))
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self._stop_for_exit()
            self._thread.join()
        if self._errors:
            raise self._errors.pop()

    async def __aenter__(self) -> Self:
        import asyncio

        self._task = asyncio.ensure_future(self._serve(self._begin(loop_waiter()), False))
        self._exits = contextlib.ExitStack()
        self._exits.enter_context(_on_sigterm(None))
        return self

    async def __aexit__(self, *_: object) -> None:
        with self._exits:
            self._stop_for_exit()
            await self._task

    def _check_idle(self) -> None:
        if self._dispatcher:
            raise InvalidArgument("this worker is already running; raise its concurrency, or make another")

    def _begin(self, waiter: Waiter) -> Dispatcher:
        self._check_idle()
        self._is_stopping = False
        programs, threads = [workflow._program for workflow in self.workflows], ThreadLimit(self.concurrency)
        dispatcher = self._dispatcher = _WorkerDispatcher(waiter, self.store, programs, thread_limit=threads)
        dispatcher.changed, self._has_started = self.changed, True
        # A thread that has just been told to call run() may be overtaken by stop().
        if self._stops_before_start:
            self.stop()
        return dispatcher

    async def _work(self, waiter: Waiter, until_idle: bool) -> int:
        return await self._serve(self._begin(waiter), until_idle)

    async def _serve(self, dispatcher: Dispatcher, until_idle: bool) -> int:
        plans = [workflow._program.plan for workflow in self.workflows]
        limits = self.concurrency, self.max_recoveries
        try:
            return int(await dispatcher.serve(_core.StoreClient.work, plans, *limits, until_idle))
        except Exception as error:
            # In a `with` block nobody would hear of it until the block ends.
            log("ERROR", f"the worker has stopped: {error}")
            raise
        finally:
            self._dispatcher = None


@contextlib.contextmanager
def _on_sigterm(stop: Callable[[], None] | None) -> Iterator[None]:
    """Without `stop`, the signal leaves the `with` block, unless the application has a handler of its own."""
    previous = signal.getsignal(signal.SIGTERM)

    def handle(number: int, frame: Any) -> None:
        if stop is None:
            raise SystemExit(128 + number)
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
