"""Workflows, and running them."""

import copy
import inspect
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from .. import _core
from .._base import checks
from .._base.checks import Names, flag, text
from .._base.errors import InvalidArgument, PerdureError, RunConflict
from .._base.log import warn
from .._base.public import public
from .._bridge import Waiter, blocking, loop_waiter
from .._calls.host import Probe
from .._runs.events import Event, Listener
from .._runs.records import Status
from .._runs.run import Run
from .._steps.limits import Limits, limit_specs
from .._steps.nesting import WorkflowStep, unused_options
from .._steps.program import Program
from .._steps.step import StepLike
from .._stores.builtin import INITIAL_STORE, checked_store, default_store
from .._stores.selection import Labels
from .._stores.store import Store, Updates, encoded, id_or_new
from .._values.encoding import earlier_form
from .dispatcher import Dispatcher
from .edits import EditCheck

if TYPE_CHECKING:
    from typing_extensions import Self

    from .._steps.tools import Approval, Tool

Inputs = Mapping[str, Any] | None
_HIGHEST_PRIORITY = 1_000_000


@public
@dataclass(frozen=True)
class ChangedRun:
    """A run that `resume` would refuse, because the workflow's code has changed. `Workflow.check` finds them.

    Args:
        run_id: The run's id.
        problems: Each way in which the code does not fit what the run has recorded.
    """

    run_id: str
    problems: list[str]


@public
class Workflow(WorkflowStep):
    """Steps that run in order over a shared scope, with a checkpoint after each.

    The scope is a run's values by key. It starts with the inputs, and each step reads its arguments from it and
    writes its result to it. A workflow can be a step of another, and then shares that one's scope and store.

    Args:
        name: The workflow's name, under which its runs are stored.
        *steps: The steps, or plain functions.
        output_key: The key of the scope that holds a run's output. The default output is the last step's result.
        store: Where runs are kept. The default is the store given to `set_default_store`, or else this process's
            memory.
        deps: Clients or settings that agents get as `ctx.deps`. They are never stored.
        version: The version of the code. A worker takes up only runs that were started with the same version.
        listeners: Functions that are called with each `Event`.
        compensate_on_failure: Whether a failure, like a cancellation, undoes the steps that have `compensate=`.
        token_budget: The most tokens for one run. It is checked before each model call, so the last may go past it.
        limits: A `Limit`, or several, on its runs in all processes.
        publish: The kinds of event, "token" and "emitted", that are stored so that `store.follow` yields them too.
        renamed_from: The workflow's earlier names, so that runs recorded under them can go on.

    Attributes:
        name: The workflow's name.
        output_key: The key of a run's output, or None.
        version: The version of the code, or None.

    Raises:
        InvalidArgument: An argument cannot be used.
        InvalidWorkflow: The steps do not form a workflow that can be recovered, as when two have the same name.
    """

    # This is the store for which unused options were last checked, so that each run does not check them again.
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
        limits: Limits = None,
        publish: Names = None,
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
            "limits": limit_specs(limits, "workflow", self.name),
        }
        kinds = [
            checks.one_of("a kind in publish=", kind, "token", "emitted") for kind in checks.texts("publish", publish)
        ]
        # A follower has to be told when a step starts over, so that it can discard what that step had sent.
        self._published = frozenset([*kinds, "started"] if kinds else [])
        self._program = Program(self)

    def named(self, name: str, *, renamed_from: Names = None) -> "Self":
        """Makes a copy under another name, so that an outer workflow can use this one twice.

        Args:
            name: The copy's name.
            renamed_from: The copy's earlier names, so that runs recorded under them can go on.

        Returns:
            The copy. This workflow is unchanged.

        Raises:
            InvalidArgument: A name cannot be used.
        """
        other = super().named(name, renamed_from=renamed_from)
        other._program = Program(other)
        vars(other).pop("_edit_check", None)
        return other

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        approval: "Approval | None" = None,
        meanwhile: StepLike | None = None,
    ) -> "Tool":
        """Makes a tool that runs this workflow as a child, and gives the model its output.

        A question inside the child pauses the caller. If the child fails, the call fails with `ChildFailed`.

        Args:
            name: The tool's name. The default is the workflow's.
            description: What the model is told about the tool.
            inputs: The type of each key that the model is to give. The default is the keys that the steps need, with
                the types of their parameters.
            approval: Whether a person is asked before each call, as in `tool`.
            meanwhile: A step that runs while an approval is open, as in `human`.

        Returns:
            The tool, for an `LlmAgent`'s `tools=`.

        Raises:
            InvalidArgument: An argument cannot be used, or an input's type cannot be described to a model.
        """
        from .._steps.children import workflow_as_tool

        return workflow_as_tool(self, name, description, inputs, approval, meanwhile)

    def _on(self, store: Store) -> "Self":
        """Makes a copy that keeps its runs in another store."""
        other = copy.copy(self)
        other._store = store
        return other

    def _check_against(self, store: Store) -> None:
        """Refuses what the store cannot offer, and warns of options that cannot apply.

        This waits for the first use, since a workflow that is being built may yet become a step of another.
        """
        if self._checked_on is store:
            return
        # If `_on` has replaced the store, nested workflows that have the original one need no warning.
        built_with = getattr(self._program.steps[0], "_store", None)
        stores = [store] if built_with is None else [store, built_with]
        children = self._program.descendants
        if store._custom_handler and (
            limited := next((it for it in (self._program, *children) if it.has_limits), None)
        ):
            raise InvalidArgument(
                f"limits= in {limited.name!r} cannot hold across processes in a {type(store).__name__}, since a custom "
                "store's four methods have no means for that; use a SqlStore, or leave the limits out"
            )
        for message in unused_options(self, self._program.nested, [program.root for program in children], stores):
            warn(message)
        self._checked_on = store

    @cached_property
    def _edit_check(self) -> EditCheck | None:
        return EditCheck.of(self._program)

    @property
    def deps(self) -> Any:
        """The clients or settings that agents get as `ctx.deps`."""
        return self._deps

    @property
    def store(self) -> Store:
        """The store that keeps the runs: the workflow's own, or else the default store."""
        return default_store() if self._store is None else self._store

    def run(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> Run:
        """Runs the workflow until it completes or has to wait.

        Given the id of an existing run, it goes on with that run and never starts over.

        Args:
            inputs: The first values of the scope, by key.
            run_id: The run's id. The default is a new one.
            labels: Names and values, both strings, by which the run can be found.
            conversation_id: The id of a conversation whose runs share chat memory.

        Returns:
            The run as it then stands.

        Raises:
            RunFailed: A step has failed. Its exception is the cause.
            RunBusy: Another caller or a worker is running this run.
            WorkflowChanged: The code does not fit what the run has recorded.
            RunConflict: The id belongs to a run with other inputs or labels, or of another workflow.
            UnstorableValue: An input cannot be stored.
            StoreError: The store could not be reached, read or written.
        """
        new_run = _new_run(inputs, run_id, labels, conversation_id)
        return blocking(self._drive, _core.StoreClient.run, *new_run, is_new=run_id is None)

    async def arun(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> Run:
        """The async form of `run`."""
        new_run = _new_run(inputs, run_id, labels, conversation_id)
        return await self._drive(loop_waiter(), _core.StoreClient.run, *new_run, is_new=run_id is None)

    def stream(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> Generator[Event, None, None]:
        """Runs the workflow as `run` does, and yields its events as they happen.

        Closing the iterator early releases the run, ready to resume. The errors of `run` are raised while iterating.

        Args:
            inputs: The first values of the scope, by key.
            run_id: The run's id. The default is a new one.
            labels: Names and values, both strings, by which the run can be found.
            conversation_id: The id of a conversation whose runs share chat memory.

        Returns:
            An iterator of events. The last has the kind "run_ended", and the `Run` as its data.

        Raises:
            UnstorableValue: An input cannot be stored.
        """
        from .streams import stream

        return stream(partial(self._begin_stream, _new_run(inputs, run_id, labels, conversation_id), run_id is None))

    def astream(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
    ) -> AsyncGenerator[Event, None]:
        """The async form of `stream`."""
        from .streams import astream

        return astream(partial(self._begin_stream, _new_run(inputs, run_id, labels, conversation_id), run_id is None))

    def _begin_stream(
        self, new_run: Any, is_new: bool, waiter: Waiter, listener: Listener
    ) -> tuple[_core.Job, Coroutine[Any, Any, Run]]:
        def own_events(event: Event) -> None:
            if event.run_id == new_run[0]:
                listener(event)

        dispatcher = Dispatcher(waiter, self.store, [self._program], stream=own_events)
        return dispatcher.job, self._serve(dispatcher, _core.StoreClient.run, *new_run, is_new=is_new)

    def resume(self, run_id: str, *, accept_changes: bool = False) -> Run:
        """Goes on with a run until it completes or has to wait. Steps that failed are tried again.

        Args:
            run_id: The run's id.
            accept_changes: Whether to go on even if the code does not fit what the run has recorded.

        Returns:
            The run as it then stands.

        Raises:
            NoSuchRun: The store has no run with this id.
            RunFailed: A step has failed. Its exception is the cause.
            RunBusy: Another caller or a worker is running this run.
            WorkflowChanged: The code does not fit what the run has recorded, and `accept_changes` is false.
            StoreError: The store could not be reached, read or written.
        """
        return blocking(self._resume, run_id, accept_changes)

    async def aresume(self, run_id: str, *, accept_changes: bool = False) -> Run:
        """The async form of `resume`."""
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
        priority: int = 0,
        at: datetime | None = None,
    ) -> Run:
        """Records a run for a worker to take up, and runs no step. Repeating it with the same id changes nothing.

        Args:
            inputs: The first values of the scope, by key.
            run_id: The run's id. The default is a new one.
            labels: Names and values, both strings, by which the run can be found.
            conversation_id: The id of a conversation whose runs share chat memory.
            tx: An open connection or session on the store's database. The run then exists once the caller commits that.
            priority: Workers take runs with a higher number first. It may be from -1,000,000 to 1,000,000.
            at: An aware `datetime` before which the run does not begin.

        Returns:
            The run as it was recorded.

        Raises:
            RunConflict: The id belongs to a run with other inputs or labels, or of another workflow.
            UnstorableValue: An input cannot be stored.
            TransactionError: `tx` cannot share a transaction with the store.
            StoreError: The store could not be reached, read or written.
        """
        return blocking(self._start, tx, priority, at, *_new_run(inputs, run_id, labels, conversation_id))

    async def astart(
        self,
        inputs: Inputs = None,
        *,
        run_id: str | None = None,
        labels: Labels = None,
        conversation_id: str | None = None,
        tx: Any = None,
        priority: int = 0,
        at: datetime | None = None,
    ) -> Run:
        """The async form of `start`."""
        return await self._start(loop_waiter(), tx, priority, at, *_new_run(inputs, run_id, labels, conversation_id))

    async def _start(
        self, waiter: Waiter, tx: Any, priority: int, at: datetime | None, run_id: str, inputs: Any, labels: Any
    ) -> Run:
        if not isinstance(priority, int) or isinstance(priority, bool) or abs(priority) > _HIGHEST_PRIORITY:
            raise InvalidArgument(f"priority must be a whole number within ±{_HIGHEST_PRIORITY:,}, not {priority!r}")
        not_before = None if at is None else checks.epoch_millis("at", at)
        store, plan = self.store, self._program.plan
        action = _core.Action.start(plan, inputs, labels, priority, not_before)
        self._check_against(store)
        try:
            state = await store._act(waiter, run_id, action, tx)
        except RunConflict:
            if (earlier := self._earlier_inputs(inputs)) is None:
                raise
            action = _core.Action.start(plan, earlier, labels, priority, not_before)
            state = await store._act(waiter, run_id, action, tx)
        return Run(state, store, self._program)

    def _earlier_inputs(self, inputs: Any) -> Any:
        """The inputs as an earlier release would have stored them, or None if that makes no difference."""
        earlier = [(key, earlier_form(blob, self._program.classes)) for key, blob in inputs or ()]
        return None if all(old is new for (_, old), (_, new) in zip(earlier, inputs or (), strict=True)) else earlier

    async def _inputs_as_started(self, dispatcher: Dispatcher, run_id: str, inputs: Any, labels: Any) -> Any:
        """The inputs in the form that the run has, since an earlier release may have started it."""
        if (earlier := self._earlier_inputs(inputs)) is not None:
            store, waiter = dispatcher.store, dispatcher._waiter
            with suppress(PerdureError):
                await store._get(waiter, run_id)
                # Starting a run that exists only compares the inputs.
                await store._act(waiter, run_id, _core.Action.start(self._program.plan, earlier, labels, 0, None), None)
                return earlier
        return inputs

    def fork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
        only_failed: bool = False,
    ) -> Run:
        """Copies a run as it stood before one of its steps, and runs the copy until it completes or has to wait.

        That step and all later ones run again, so their effects repeat. The original run is unchanged.

        Args:
            run_id: The id of the run to copy.
            from_step: The name or path, such as `draft[2]`, of the first step to run again.
            updates: Values to write to the new run's scope just before that step.
            new_id: The new run's id. The default is a new one.
            keep_answers: Whether a later answer is used again if the new run asks exactly the same question.
            only_failed: Whether `from_step` is a `for_each` whose finished items are kept, so that only the others run.

        Returns:
            The new run as it then stands.

        Raises:
            NoSuchRun: The store has no run with the id `run_id`.
            InvalidArgument: The run has no record of `from_step`.
            RunConflict: `new_id` belongs to a run that is not this same fork.
            RunFailed: A step of the new run has failed.
        """
        return self.resume(
            self.store.fork(
                run_id, from_step, updates, new_id=new_id, keep_answers=keep_answers, only_failed=only_failed
            ).id
        )

    async def afork(
        self,
        run_id: str,
        from_step: str,
        updates: Updates = None,
        *,
        new_id: str | None = None,
        keep_answers: bool = False,
        only_failed: bool = False,
    ) -> Run:
        """The async form of `fork`."""
        fork = await self.store.afork(
            run_id, from_step, updates, new_id=new_id, keep_answers=keep_answers, only_failed=only_failed
        )
        return await self.aresume(fork.id)

    def to_mermaid(self) -> str:
        """Draws the workflow's steps.

        Returns:
            The text of a Mermaid flowchart.
        """
        from .._runs.views.diagram import mermaid

        return mermaid(self._program.plan.outline())

    def _repr_html_(self) -> str:
        from .._runs.views.diagram import svg

        return svg(self._program.plan.outline())

    def check(self) -> list[ChangedRun]:
        """Finds the unfinished runs of this workflow and version that the code does not fit. It changes nothing.

        It covers the runs of its children's workflows too.

        Returns:
            Each such run, with its problems. A run that cannot be read, and may be one of them, is listed too.

        Raises:
            StoreError: The store could not be reached, read or written.
        """
        return blocking(self._check)

    async def acheck(self) -> list[ChangedRun]:
        """The async form of `check`."""
        return await self._check(loop_waiter())

    async def _check(self, waiter: Waiter) -> list[ChangedRun]:
        self._check_against(store := self.store)
        changed: dict[str, ChangedRun] = {}
        for program in (self._program, *self._program.descendants):
            found = await Dispatcher(waiter, store, [self._program]).serve(_core.StoreClient.check, program.plan)
            changed |= {fields["run_id"]: ChangedRun(**fields) for fields in found}
        return list(changed.values())

    def _drive(
        self,
        waiter: Waiter,
        method: Callable[..., None],
        run_id: str,
        *arguments: Any,
        probe: Probe | None = None,
        is_new: bool = False,
    ) -> Coroutine[Any, Any, Run]:
        dispatcher = Dispatcher(waiter, self.store, [self._program], probe=probe)
        return self._serve(dispatcher, method, run_id, *arguments, is_new=is_new)

    async def _serve(
        self, dispatcher: Dispatcher, method: Callable[..., None], run_id: str, *arguments: Any, is_new: bool = False
    ) -> Run:
        self._check_against(dispatcher.store)
        if method is _core.StoreClient.run and not is_new:
            arguments = await self._inputs_as_started(dispatcher, run_id, *arguments), *arguments[1:]
        # The warning comes first, so that the caller can stop before more is spent on a run that has to be redone.
        edits, edited = self._edit_check, None
        if (
            edits
            and not is_new
            and (edited := await edits.stored_warning(dispatcher._waiter, dispatcher.store, run_id))
        ):
            warn(edited)
        try:
            state = await dispatcher.serve(method, self._program.plan, run_id, *arguments)
        except Exception:
            dispatcher.take_errors(run_id, None)
            raise
        if edits and not edited:
            edits.mark_unedited(state)
        run = Run(state, dispatcher.store, self._program)
        errors = dispatcher.take_errors(run_id, state)
        if state.has_failed():
            run._raise_if_failed(errors | dispatcher.error_of_child(state))
        if dispatcher.store is INITIAL_STORE and run.status is Status.WAITING:
            warn(
                f"run {run.id!r} waits in memory and will be lost when this process ends; "
                "give the workflow store=SqlStore('sqlite:///runs.db'), or call set_default_store"
            )
        return run


def _new_run(inputs: Inputs, run_id: str | None, labels: Labels, conversation_id: str | None) -> tuple[str, Any, Any]:
    given = {} if labels is None else dict(checks.labels(labels))
    if conversation_id is not None:
        conversation_id = text("conversation_id", conversation_id)
        if given.setdefault("conversation_id", conversation_id) != conversation_id:
            raise InvalidArgument("conversation_id= and the label 'conversation_id' differ; give only one of them")
    return id_or_new(run_id), encoded("inputs", inputs), list(given.items())
