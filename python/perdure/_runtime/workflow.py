"""Workflows, and running them."""

import copy
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.checks import Names, flag, text
from .._base.errors import InvalidArgument
from .._base.log import warn
from .._base.public import public
from .._bridge import Waiter, blocking, loop_waiter
from .._calls.host import Probe
from .._runs.events import Event, Listener
from .._runs.records import Status
from .._runs.run import Run
from .._steps.nesting import WorkflowStep, unused_options
from .._steps.program import Program
from .._steps.step import StepLike
from .._stores.builtin import INITIAL_STORE, checked_store, default_store
from .._stores.store import Labels, Store, Updates, encoded, id_or_new
from .dispatcher import Dispatcher

if TYPE_CHECKING:
    from typing_extensions import Self

Inputs = Mapping[str, Any] | None


@public
@dataclass(frozen=True)
class ChangedRun:
    """A run that resuming would refuse, and why."""

    run_id: str
    problems: list[str]


@public
class Workflow(WorkflowStep):
    """Steps that run in order over a shared scope, with a checkpoint after each.

    It can be a step of another workflow, and then shares that one's scope and store.
    """

    # The store for which it has last warned of options that cannot apply.
    _checked_on: Store | None = None

    def __init__(
        self,
        name: str,
        *steps: StepLike,
        output_key: str | None = None,
        store: Store | None = None,
        deps: Any = None,
        version: str | int | None = None,
        listeners: Iterable[Listener] = (),
        compensate_on_failure: bool = False,
        token_budget: int | None = None,
        renamed_from: Names = None,
    ) -> None:
        super().__init__(steps, text("a workflow's name, its first argument,", name), renamed_from, output_key)
        self._deps = deps
        self._listeners = list(listeners) if isinstance(listeners, Iterable) else [listeners]
        if not all(map(callable, self._listeners)):
            raise InvalidArgument(f"listeners must be functions that take an Event, not {listeners!r}")
        if any(inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each) for each in self._listeners):
            raise InvalidArgument("a listener that yields would never run; remove the yield, or iterate over stream()")
        self._token_budget = None if token_budget is None else checks.count("token_budget", token_budget)
        self.version = checks.optional_text("version", str(version) if isinstance(version, int) else version)
        self._store = None if store is None else checked_store(store)
        self._settings = {
            "version": self.version,
            "compensate_on_failure": flag("compensate_on_failure", compensate_on_failure),
        }
        self._program = Program(self)

    def named(self, name: str, *, renamed_from: Names = None) -> "Self":
        other = super().named(name, renamed_from=renamed_from)
        other._program = Program(other)
        return other

    def _on(self, store: Store) -> "Self":
        other = copy.copy(self)
        other._store = store
        return other

    def _warn_of_unused_options(self, store: Store) -> None:
        """On first use, since a workflow that is being built may yet become a step of another."""
        if self._checked_on is store:
            return
        # A store that `_on` has replaced was replaced for the nested workflows too.
        built_with = getattr(self._program.steps[0], "_store", None)
        stores = [store] if built_with is None else [store, built_with]
        for message in unused_options(self, self._program.nested, stores):
            warn(message)
        self._checked_on = store

    @property
    def deps(self) -> Any:
        return self._deps

    @property
    def store(self) -> Store:
        return default_store() if self._store is None else self._store

    def run(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> Run:
        """Runs until the workflow completes or waits. With a known id it goes on with that run, never starting over.

        Raises `RunFailed` if a step fails, `RunConflict` if the id has other inputs or labels, and `RunBusy` if it has
        an owner.
        """
        return blocking(self._drive, _core.StoreClient.run, *_new_run(inputs, run_id, labels, conversation_id))

    async def arun(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> Run:
        return await self._drive(
            loop_waiter(), _core.StoreClient.run, *_new_run(inputs, run_id, labels, conversation_id)
        )

    def stream(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> Iterator[Event]:
        """`run`, as its events. The last holds the `Run`. Leaving early releases the run, ready to resume."""
        from .streams import stream

        return stream(partial(self._begin_stream, _new_run(inputs, run_id, labels, conversation_id)))

    def astream(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> AsyncIterator[Event]:
        from .streams import astream

        return astream(partial(self._begin_stream, _new_run(inputs, run_id, labels, conversation_id)))

    def _begin_stream(
        self, new_run: Any, waiter: Waiter, listener: Listener
    ) -> tuple[_core.Job, Coroutine[Any, Any, Run]]:
        dispatcher = Dispatcher(waiter, self.store, [self._program], stream=listener)
        return dispatcher.job, self._serve(dispatcher, _core.StoreClient.run, *new_run)

    def resume(self, run_id: str, *, accept_changes: bool = False) -> Run:
        """Goes on with a run, retrying the step that failed if one did.

        Raises `WorkflowChanged` if the code no longer fits what the run has recorded, unless `accept_changes`.
        """
        return blocking(self._resume, run_id, accept_changes)

    async def aresume(self, run_id: str, *, accept_changes: bool = False) -> Run:
        return await self._resume(loop_waiter(), run_id, accept_changes)

    async def _resume(self, waiter: Waiter, run_id: str, accept_changes: bool) -> Run:
        accepts = flag("accept_changes", accept_changes)
        dispatcher = Dispatcher(waiter, self.store, [self._program], accepts_changes=accepts)
        return await self._serve(dispatcher, _core.StoreClient.resume, text("run_id", run_id), accepts)

    def start(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
        tx: Any = None,
    ) -> Run:
        """Only records the run, for a worker to take up. Repeating it changes nothing.

        With `tx`, an open connection or session, the run comes to exist when the caller commits that.
        """
        return blocking(self._start, tx, *_new_run(inputs, run_id, labels, conversation_id))

    async def astart(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
        tx: Any = None,
    ) -> Run:
        return await self._start(loop_waiter(), tx, *_new_run(inputs, run_id, labels, conversation_id))

    async def _start(self, waiter: Waiter, tx: Any, run_id: str, *arguments: Any) -> Run:
        store, action = self.store, _core.Action.start(self._program.plan, *arguments)
        self._warn_of_unused_options(store)
        return Run(await store._act(waiter, run_id, action, tx), store, self._program)

    def fork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
    ) -> Run:
        """`store.fork`, and then the new run until it completes or waits."""
        return self.resume(self.store.fork(run_id, from_step, updates, new_id=new_id, keep_answers=keep_answers).id)

    async def afork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
    ) -> Run:
        fork = await self.store.afork(run_id, from_step, updates, new_id=new_id, keep_answers=keep_answers)
        return await self.aresume(fork.id)

    def to_mermaid(self) -> str:
        from .._runs.views.diagram import mermaid

        return mermaid(self._program.plan.outline())

    def _repr_html_(self) -> str:
        from .._runs.views.diagram import svg

        return svg(self._program.plan.outline())

    def check(self) -> list[ChangedRun]:
        """The unfinished runs of this workflow and version that this code no longer fits. It changes nothing."""
        return blocking(self._check)

    async def acheck(self) -> list[ChangedRun]:
        return await self._check(loop_waiter())

    async def _check(self, waiter: Waiter) -> list[ChangedRun]:
        dispatcher = Dispatcher(waiter, self.store, [self._program])
        self._warn_of_unused_options(dispatcher.store)
        changed = await dispatcher.serve(_core.StoreClient.check, self._program.plan)
        return [ChangedRun(**fields) for fields in changed]

    async def _drive(
        self, waiter: Waiter, method: Callable[..., None], run_id: str, *arguments: Any, probe: Probe | None = None
    ) -> Run:
        dispatcher = Dispatcher(waiter, self.store, [self._program], probe=probe)
        return await self._serve(dispatcher, method, run_id, *arguments)

    async def _serve(self, dispatcher: Dispatcher, method: Callable[..., None], run_id: str, *arguments: Any) -> Run:
        self._warn_of_unused_options(dispatcher.store)
        try:
            snapshot = await dispatcher.serve(method, self._program.plan, run_id, *arguments)
        except Exception:
            dispatcher.take_errors(run_id, None)
            raise
        run = Run(snapshot, dispatcher.store, self._program)
        run._raise_if_failed(dispatcher.take_errors(run_id, snapshot))
        if run.status is Status.WAITING and dispatcher.store is INITIAL_STORE:
            warn(
                f"run {run.id!r} waits in memory and will be lost when this process ends; "
                "give the workflow store=SqlStore('sqlite:///runs.db'), or call set_default_store"
            )
        return run


def _new_run(inputs: Inputs, run_id: str | None, labels: Labels, conversation_id: str | None) -> tuple[str, Any, Any]:
    given = dict(checks.labels(labels))
    if conversation_id is not None:
        conversation_id = text("conversation_id", conversation_id)
        if given.setdefault("conversation_id", conversation_id) != conversation_id:
            raise InvalidArgument("conversation_id= and the label 'conversation_id' differ; give only one of them")
    return id_or_new(run_id), encoded("inputs", inputs), list(given.items())
