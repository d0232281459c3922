"""What becomes of a workflow's own options when it is a step of another, or when a worker drives it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from .._runs.events import Event, Listener
from .._stores.store import Store
from .composition import Composite


class WorkflowStep(Composite):
    """A workflow as a step, with the options that apply to a whole run. `Workflow` adds the means to run it."""

    _kind = "workflow"
    name: str
    version: str | None
    _store: Store | None
    _listeners: list[Listener]
    _token_budget: int | None
    #: The kinds of event that are stored for followers.
    _published: frozenset[str]
    #: The `Program` that lays it out when it is run by itself.
    _program: Any


class _Within:
    """Passes on the events of the steps inside some nested workflows."""

    def __init__(self, listener: Listener) -> None:
        self.func = listener
        self.prefixes: tuple[str, ...] = ()

    def __call__(self, event: Event) -> object:
        return self.func(event) if f"{event.path.partition('[')[0]}/".startswith(self.prefixes) else None


def with_nested_listeners(own: Iterable[Listener], nested: Iterable[tuple[str, WorkflowStep]]) -> list[Listener]:
    """`nested` has each workflow with its path. A listener that is given to several hears each event once."""
    listeners = list(own)
    partial: list[_Within] = []
    for path, workflow in nested:
        for listener in (listener for listener in workflow._listeners if listener not in listeners):
            if getattr(listener, "_hears_whole_run", False) is True:
                listeners.append(listener)
                continue
            if not (within := next((within for within in partial if within.func == listener), None)):
                partial.append(within := _Within(listener))
            within.prefixes += (f"{path}/",)
    return [*listeners, *partial]


def unused_options(
    root: WorkflowStep, nested: Iterable[WorkflowStep], children: Iterable[WorkflowStep], stores: list[Store]
) -> Iterator[str]:
    """A warning for each option that cannot apply to the runs of `root`, which are kept in the first of `stores`."""
    if root._store is not None and not root._store._is_like(stores[0]):
        yield (
            f"the worker looks for runs of {root.name!r} in its own store, not in the workflow's, where start() puts "
            "them; give both the same store"
        )
    for workflow in children:
        if workflow._store is not None and not any(map(workflow._store._is_like, stores)):
            yield (
                f"store= of {workflow.name!r} is not used for the children of {root.name!r}, which are kept with their "
                "parent; give both the same one"
            )
    for workflow in nested:
        if workflow._store is not None and not any(map(workflow._store._is_like, stores)):
            yield (
                f"store= of {workflow.name!r} is not used inside {root.name!r}, since a run has one store; "
                "give both the same one"
            )
        version = workflow.version
        if version is not None and not re.search(rf"(?<!\w){re.escape(version)}(?!\w)", root.version or ""):
            yield (
                f"version= of {workflow.name!r} does not pin the runs of {root.name!r}, since a run has one version; "
                f"make it part of the outer one, as in version={(root.version or '1') + '+' + version!r}"
            )
