"""One run from start to end, through at most one crash."""

from __future__ import annotations

import contextlib
import inspect
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _core
from .._base.callables import interface_of
from .._base.errors import InvalidArgument, NoSuchRun, RunBusy
from .._bridge import blocking
from .._runs.records import Status
from .._runs.run import Run, RunFailed
from .._runtime.workflow import Inputs, Workflow
from .._stores.builtin import MemoryStore, SqlStore
from .._stores.store import Store
from ._answers import give_answers
from ._awaiting import awaited
from ._clock import Clock
from ._crashes import CrashPoint, CrashProbe

RUN_ID = "check-recovery"
_MOST_WAITS = 1000


@dataclass
class Scenario:
    build: Callable[..., Workflow] | Workflow
    inputs: Inputs
    setup: Callable[..., Any] | None
    answers: Mapping[str, Any]
    events: Sequence[tuple[str, Any]]
    observe: Callable[..., Any] | None
    nonce: bytes
    needs_file: bool


def _call_with_optional(function: Callable[..., Any], value: Any, is_users: bool = False) -> Any:
    """Calls a function with the value if it needs one. A value that the user made is passed if it can be taken."""
    signature, takes_value = interface_of(function).signature, is_users
    try:
        signature.bind(*[value] * is_users)
    except TypeError:
        takes_value = not is_users
    result = function(value) if takes_value else function()
    return awaited(result) if inspect.iscoroutine(result) else result


def _family(store: Store) -> list[Run]:
    """The trial's run if it exists, and then all runs that descend from it."""
    runs, ids = [], [RUN_ID]
    for run_id in ids:
        with contextlib.suppress(NoSuchRun):
            runs.append(store.get(run_id))
            ids += runs[-1].children
    return runs


class Trial:
    """One run in a fresh world, which is whatever `setup` makes. The `with` block sets it up and cleans it up."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._exits = contextlib.ExitStack()
        self._own_store: Store | None = None

    def __enter__(self) -> Trial:
        with self._exits as exits:
            self._folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="perdure-trial-")))
            setup = self.scenario.setup
            world: Any = _call_with_optional(setup, self._folder) if setup else self._spare_store()
            if inspect.isgenerator(generator := world):
                world = next(generator)
                exits.callback(next, generator, None)
            elif setup and inspect.isgeneratorfunction(inspect.unwrap(setup)):  # It is a `contextmanager`.
                world = exits.enter_context(world)
            elif setup and inspect.isasyncgenfunction(inspect.unwrap(setup)):
                raise InvalidArgument("setup= cannot both be async and yield; make it a plain generator")
            self.world = world
            self.store = self.workflow().store
            # A store that outlasts the trial may hold the run of an earlier one.
            self._delete_run()
            exits.callback(self._delete_run)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _delete_run(self) -> None:
        for run in _family(self.store):
            blocking(self.store._call, _core.StoreClient.delete, run.id)

    def _spare_store(self) -> Store:
        if self._own_store is None:
            self._own_store = SqlStore(self._folder / "runs.db") if self.scenario.needs_file else MemoryStore()
        return self._own_store

    def _with_world(self, function: Callable[..., Any]) -> Any:
        return _call_with_optional(function, self.world, self.scenario.setup is not None)

    def workflow(self) -> Workflow:
        """Builds the workflow anew, as a new process would."""
        build = self.scenario.build
        workflow = build if isinstance(build, Workflow) else self._with_world(build)
        if not isinstance(workflow, Workflow):
            raise InvalidArgument(f"build must return a Workflow, not a {type(workflow).__name__}")
        return workflow._on(self._spare_store()) if type(workflow.store) is MemoryStore else workflow

    def observe(self) -> Any:
        return self._with_world(self.scenario.observe) if self.scenario.observe else None

    def probe(self, target: CrashPoint | None, die: Callable[[], None] | None = None) -> CrashProbe:
        return CrashProbe(lambda point: point == target, self.scenario.nonce, die)

    def run_incarnation(self, probe: CrashProbe) -> None:
        """Does what one process would: drives the run, and gives its answers and events, until it ends or crashes."""
        workflow = self.workflow()
        with Clock() as clock:
            for _ in range(_MOST_WAITS):
                try:
                    run = probe.drive(workflow, RUN_ID, self.scenario.inputs)
                except RunFailed:
                    return
                except RunBusy:
                    # Where the last process's death cannot be proved, its lease has to run out.
                    clock.advance(workflow.store.lease)
                    continue
                if run is None or run.status is not Status.WAITING:
                    return
                self._end_wait(workflow.store, run, clock)
        raise InvalidArgument(f"the run still waits after {_MOST_WAITS} answers and timers; give it a way to end")

    def _end_wait(self, store: Store, run: Run, clock: Clock) -> None:
        waiting = [each for each in _family(store) if each.status is Status.WAITING]
        for number, (event, value) in enumerate(self.scenario.events):
            awaiting = [
                each for each in waiting[1:] if any((it.kind, it.name) == ("event", event) for it in each.waiting_for)
            ]
            for each in [run, *awaiting]:
                store.send(each.id, event, value, key=str(number))
        questions = [question for each in waiting for question in each.pending]
        later = [give_answers(question, self.scenario.answers, clock.now()) for question in questions]
        if None not in later:
            if not (wake_at := min(filter(None, [*later, *(each.wake_at for each in _family(store))]), default=None)):
                raise InvalidArgument("the run waits for an event; give it in events=")
            clock.advance_to(wake_at)

    def children(self) -> list[tuple[str, str]]:
        """The workflow and the status of each run that descends from the trial's."""
        return sorted((run.workflow, str(run.status)) for run in _family(self.workflow().store)[1:])

    def run(self) -> Run:
        workflow = self.workflow()
        try:
            return Run(workflow.store.get(RUN_ID)._past, workflow.store, workflow._program)
        except NoSuchRun:
            raise InvalidArgument(
                "the store lost the run in a restart; make the store in setup=, and keep its data outside the process "
                "if the mode is 'kill'"
            ) from None
