"""Workflows, and running them."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _checks, _core
from ._checks import Names, text
from ._driver import Waiter, blocking, loop_waiter
from ._driver.host import Host, Probe
from ._errors import InvalidArgument
from ._run import Run, Status
from ._steps.composition import Composite
from ._steps.program import Program
from ._steps.step import StepLike
from ._store import Labels, Store
from ._stores import INITIAL_STORE, checked_store, default_store
from ._values import encode

if TYPE_CHECKING:
    from typing_extensions import Self

Inputs = Mapping[str, Any] | None


@dataclass(frozen=True)
class ChangedRun:
    """A run that resuming would refuse, and why."""

    run_id: str
    problems: list[str]


class Workflow(Composite):
    """Steps that run in order over a shared scope, with a checkpoint after each.

    It can be a step of another workflow, and then shares that one's scope and store.
    """

    _kind = "workflow"
    name: str

    def __init__(
        self,
        name: str,
        *steps: StepLike,
        output_key: str | None = None,
        store: Store | None = None,
        deps: Any = None,
        version: str | int | None = None,
        compensate_on_failure: bool = False,
        renamed_from: Names = None,
    ) -> None:
        super().__init__(steps, text("a workflow's name, its first argument,", name), renamed_from, output_key)
        self._deps = deps
        self.version = _checks.optional_text("version", str(version) if isinstance(version, int) else version)
        self._store = None if store is None else checked_store(store)
        self._settings = {"version": self.version, "compensate_on_failure": bool(compensate_on_failure)}
        self._program = Program(self)

    def named(self, name: str, *, renamed_from: Names = None) -> Self:
        other = super().named(name, renamed_from=renamed_from)
        other._program = Program(other)
        return other

    def _on(self, store: Store) -> Self:
        other = copy.copy(self)
        other._store = store
        return other

    @property
    def deps(self) -> Any:
        return self._deps

    @property
    def store(self) -> Store:
        return default_store() if self._store is None else self._store

    def run(self, inputs: Inputs = None, *, run_id: str | None = None, labels: Labels = None) -> Run:
        """Runs until the workflow completes or waits. With a known id it goes on with that run, never starting over.

        Raises `RunFailed` if a step fails, `RunConflict` if the id has other inputs, and `RunBusy` if it has an owner.
        """
        return blocking(self._drive, _core.Ledger.run, _id(run_id), _inputs(inputs), _checks.labels(labels))

    async def arun(self, inputs: Inputs = None, *, run_id: str | None = None, labels: Labels = None) -> Run:
        return await self._drive(loop_waiter(), _core.Ledger.run, _id(run_id), _inputs(inputs), _checks.labels(labels))

    def resume(self, run_id: str, *, accept_changes: bool = False) -> Run:
        """Goes on with a run, retrying the step that failed if one did.

        Raises `WorkflowChanged` if the code no longer fits what the run has recorded, unless `accept_changes`.
        """
        return blocking(self._drive, _core.Ledger.resume, text("run_id", run_id), bool(accept_changes))

    async def aresume(self, run_id: str, *, accept_changes: bool = False) -> Run:
        return await self._drive(loop_waiter(), _core.Ledger.resume, text("run_id", run_id), bool(accept_changes))

    def start(self, inputs: Inputs = None, *, run_id: str | None = None, labels: Labels = None, tx: Any = None) -> Run:
        """Only records the run, for a worker to take up. Repeating it changes nothing.

        With `tx`, an open connection or session, the run comes to exist when the caller commits that.
        """
        return blocking(self._start, inputs, run_id, labels, tx)

    async def astart(
        self, inputs: Inputs = None, *, run_id: str | None = None, labels: Labels = None, tx: Any = None
    ) -> Run:
        return await self._start(loop_waiter(), inputs, run_id, labels, tx)

    async def _start(self, waiter: Waiter, inputs: Inputs, run_id: str | None, labels: Labels, tx: Any) -> Run:
        store, action = self.store, _core.Action.start(self._program.plan, _inputs(inputs), _checks.labels(labels))
        return Run(await store._act(waiter, _id(run_id), action, tx), store, self._program)

    def check(self) -> list[ChangedRun]:
        """The unfinished runs of this workflow and version that this code no longer fits. It changes nothing."""
        return blocking(self._check)

    async def acheck(self) -> list[ChangedRun]:
        return await self._check(loop_waiter())

    async def _check(self, waiter: Waiter) -> list[ChangedRun]:
        host = Host(waiter, self.store, [self._program])
        changed = await host.serve(waiter, _core.Ledger.check, self._program.plan)
        return [ChangedRun(**fields) for fields in changed]

    async def _drive(
        self, waiter: Waiter, method: Callable[..., None], run_id: str, *arguments: Any, probe: Probe | None = None
    ) -> Run:
        host = Host(waiter, self.store, [self._program], accepts=arguments[-1] is True)
        host.probe = probe
        run = Run(await host.serve(waiter, method, self._program.plan, run_id, *arguments), host.store, self._program)
        run._raise_if_failed(host.errors.get(run.id, {}))
        if run.status is Status.WAITING and host.store is INITIAL_STORE:
            warnings.warn(
                f"run {run.id!r} waits in memory and will be lost when this process ends; "
                "give the workflow store=SqlStore('sqlite:///runs.db'), or call set_default_store",
                stacklevel=3 if host.caller_loop else 5,
            )
        return run


def _id(run_id: str | None) -> str:
    return os.urandom(16).hex() if run_id is None else text("run_id", run_id)


def _inputs(inputs: Inputs) -> list[tuple[str, _core.Blob]] | None:
    if inputs is None:
        return None
    if not isinstance(inputs, Mapping):
        raise InvalidArgument(f"inputs must be a dict from keys to values, not a {type(inputs).__name__}")
    return [(text("a key of the inputs", key), encode(value, key)) for key, value in inputs.items()]
