"""A workflow's steps, laid out for Rust."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

from .. import _core
from .._base.callables import layers
from .._base.errors import InvalidWorkflow
from .._base.log import log
from .._calls.host import ForEachKeys, Procedure
from .._runs.events import Event
from .._values import classes_in
from .._values.registry import step_modules
from .limits import check_limits
from .nesting import WorkflowStep, with_nested_listeners
from .step import Step

_ids = itertools.count(1)
_MOST_WORKFLOWS = 1000
_NO_MOST_FAILURES = 2**31


class Program:
    """Rust gets plain descriptions and refers to steps by index, so it holds none of the user's objects."""

    def __init__(self, root: WorkflowStep) -> None:
        self.name, self.token_budget = root.name, root._token_budget
        self.id, self.root, self.published = next(_ids), root, root._published
        steps: list[Step] = []
        self.steps: Sequence[Step] = steps
        #: For each step, how it answers each kind of call.
        self.procedures: list[dict[str, Procedure]] = []
        specs = []
        waiting: list[tuple[int, str | None, Step, Any, tuple[ForEachKeys, ...]]] = [(0, None, root, None, ())]
        while waiting:
            depth, arm, step, deps, for_each_keys = waiting.pop()
            deps = deps if step._deps is None else step._deps
            if depth and getattr(step, "_token_budget", None) is not None:
                raise InvalidWorkflow(
                    f"a budget is for a whole run: move token_budget= from {step.name!r} to {root.name!r}"
                )
            if (
                depth
                and isinstance(step, WorkflowStep)
                and (step._settings["limits"] or step._published - self.published)
            ):
                option = "limits" if step._settings["limits"] else "publish"
                raise InvalidWorkflow(
                    f"{option}= is for a whole run: move it from {step.name!r} to {root.name!r}, or use child()"
                )
            steps.append(step)
            self.procedures.append(
                {kind: self._procedure(step, kind, deps, for_each_keys) for kind in step._call_kinds}
            )
            naming = {"name": step.name, "renamed_from": step._renamed_from, "output_key": step.output_key}
            specs.append({"kind": step._kind, "depth": depth, "arm": arm, **naming, **step._settings})
            if step._kind == "for_each":
                for_each_keys = (ForEachKeys(*(step._settings[key] for key in ForEachKeys._fields)), *for_each_keys)
            waiting += [(depth + 1, arm, child, deps, for_each_keys) for arm, child in reversed(step._children)]
        _name_sleeps(specs, steps)
        _add_wrapper_names(specs, steps)
        if self.token_budget is not None:
            _pace_children(specs)
        self.plan = _core.Plan(self.id, specs)
        self.limited_specs = [specs[0], *(spec for spec in specs[1:] if spec.get("limits"))]
        self.has_limits = any(spec.get("limits") for spec in specs)
        check_limits([self.limited_specs])
        self.nested = [step for step in steps[1:] if isinstance(step, WorkflowStep)]
        paths = [node["name"] for node in self.plan.outline() if node["kind"] == "workflow"] if self.nested else []
        self.listeners = with_nested_listeners(root._listeners, zip(paths, self.nested, strict=True))
        if any(step._has_meanwhile for step in steps):
            nodes = zip(self.plan.outline(), steps[1:], strict=True)
            prefixes = tuple(f"{node['name']}/" for node, step in nodes if step._has_meanwhile)
            self.listeners = [*self.listeners, partial(_report_failed_meanwhile, prefixes)]
        if any(spec.get("progress") for spec in specs):
            from .._runs.views.progress import ProgressListener

            names = {
                node["name"] for node, spec in zip(self.plan.outline(), specs[1:], strict=True) if spec.get("progress")
            }
            self.listeners = [*self.listeners, ProgressListener(names)]

    def _procedure(self, step: Step, kind: str, deps: Any, for_each_keys: tuple[ForEachKeys, ...]) -> Procedure:
        """`deps` are those of the innermost workflow around the step that has any."""
        callbacks, timeout = step._callbacks.get(kind, ()), step._settings.get("timeout")
        is_async = any(callback.is_async for callback in callbacks)
        procedure = Procedure(
            self,
            step,
            kind,
            getattr(step, f"_{kind}"),
            deps,
            for_each_keys,
            timeout=timeout and timeout / 1000,
            runs_user_code=bool(callbacks),
            is_async=is_async,
            prefers_loop=is_async or (kind in ("run", "plan") and step._can_wait_on_loop),
        )
        if all(callback.prepare() for callback in callbacks):
            procedure.plain  # noqa: B018
        return procedure

    @cached_property
    def descendants(self) -> list[Program]:
        """The programs of its children, of theirs, and so on. Reading this links each `child` step to its plan."""
        found = [self]
        for program in found:
            for node, step in enumerate(program.steps):
                if workflow := step._child_workflow():
                    program.plan.link(node, workflow._program.plan)
                    found += [workflow._program] * (workflow._program not in found)
            if len(found) > _MOST_WORKFLOWS:
                raise InvalidWorkflow(
                    f"the children of {self.name!r} come to over {_MOST_WORKFLOWS} workflows; a function that is given "
                    "to child() must return an existing Workflow, and not build a new one each time"
                )
        check_limits(program.limited_specs for program in found)
        check_distinct(found)
        return found[1:]

    @cached_property
    def gate_keys(self) -> set[str]:
        gates = [step for step in self.steps if step._kind in ("human", "wait_for")]
        return {key for gate in gates for key in (gate.output_key, gate._settings.get("by_key")) if key}

    @cached_property
    def classes(self) -> dict[str, type]:
        """The classes that the annotations of its steps and of its children's steps name."""
        steps = [step for program in (*self.descendants, self) for step in program.steps]
        types = [hint for step in steps for hint in step._types]
        callbacks = [callback for step in steps for group in step._callbacks.values() for callback in group]
        step_modules.update(getattr(layers(each.function)[-1], "__module__", None) or "" for each in callbacks)
        return classes_in(types + [hint for callback in callbacks for hint in callback.annotations.values()])


def _report_failed_meanwhile(prefixes: tuple[str, ...], event: Event) -> None:
    """Logs a failure that fails no run, and that nobody would otherwise hear of."""
    if event.kind == "failed" and event.path.startswith(prefixes):
        where = f"attempt {event.attempt} of {event.path!r} in run {event.run_id!r}"
        log("WARNING", f"{where} failed, and its question stays open: {event.data.error!s:.1000}")


def _pace_children(specs: list[dict[str, Any]]) -> None:
    """A budget is checked as each child starts, so a batch must start them gradually, as under `max_failures`."""
    around: list[dict[str, Any]] = []
    for spec in specs:
        around[spec["depth"] :] = [spec]
        for batch in (each for each in around if each["kind"] == "for_each" and spec["kind"] == "child"):
            batch["max_failures"] = batch["max_failures"] or _NO_MOST_FAILURES


def check_distinct(programs: Iterable[Program]) -> None:
    """Refuses two workflows that a worker could not tell apart, unless they are made of the very same objects."""

    def makeup(root: WorkflowStep) -> tuple[Any, ...]:
        objects = [root._deps, *root._listeners, *(step for _, step in root._children)]
        return list(map(id, objects)), root._settings, root.output_key, root._published, root._token_budget

    known: dict[tuple[str, str | None], Program] = {}
    for program in programs:
        other = known.setdefault((program.name, program.root.version), program)
        if other is not program and makeup(other.root) != makeup(program.root):
            raise InvalidWorkflow(
                f"two different workflows are named {program.name!r}, and a worker would take one for the other; "
                "use the same Workflow object for both, or give each its own name or version="
            )


def _namespaces(specs: list[dict[str, Any]], steps: list[Step]) -> list[int]:
    """The position of the step within which each step is named: a workflow, an LLM agent, or one with a meanwhile."""
    owners: list[int] = []
    found = []
    for position, (spec, step) in enumerate(zip(specs, steps, strict=True)):
        owners = [owner for owner in owners if specs[owner]["depth"] < spec["depth"]]
        found.append(owners[-1] if owners else -1)
        owners += [position] * (spec["kind"] in ("workflow", "llm_agent") or step._has_meanwhile)
    return found


def _name_sleeps(specs: list[dict[str, Any]], steps: list[Step]) -> None:
    """Names each later sleep that has the default name after the step before it, as in `sleep:remind`.

    A number would pass to another sleep when one is removed. One that follows a sleep keeps its name, and is refused.
    """
    sleeping, previous = set[int](), dict[int, dict[str, Any]]()
    for spec, owner in zip(specs, _namespaces(specs, steps), strict=True):
        if spec["kind"] == spec["name"] == "sleep":
            if owner in sleeping and (before := previous[owner])["kind"] != "sleep":
                names = [name for name in (before["name"], *before["renamed_from"]) if not name.startswith("/")]
                spec["name"], *former = (f"sleep:{name}" for name in names)
                spec["renamed_from"] = [*spec["renamed_from"], *former]
            sleeping.add(owner)
        if spec["name"]:
            previous[owner] = spec


def _add_wrapper_names(specs: list[dict[str, Any]], steps: list[Step]) -> None:
    """Lets a wrapper's name lead to its agent as a former name, unless another step could mean it too."""
    if not any(step._wrapper_name for step in steps):
        return
    keys, uses = [], Counter[tuple[int, str | None]]()
    for owner, step in zip(_namespaces(specs, steps), steps, strict=True):
        keys.append((owner, step._wrapper_name))
        uses.update((owner, name) for name in (step.name, step._wrapper_name, *step._renamed_from))
    for spec, key in zip(specs, keys, strict=True):
        if key[1] and uses[key] == 1:
            spec["renamed_from"] = [*spec["renamed_from"], key[1]]
