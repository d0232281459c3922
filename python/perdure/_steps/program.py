"""A workflow's steps, laid out for Rust."""

from __future__ import annotations

import itertools
from collections import Counter
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from .. import _core
from .._callables import layers
from .._errors import InvalidWorkflow
from .._values import classes_in
from .._values.registry import step_modules
from .nesting import with_nested_listeners
from .step import Step

if TYPE_CHECKING:
    from .._workflow import Workflow

_ids = itertools.count(1)


class Program:
    """Rust gets plain descriptions and refers to steps by index, so it holds none of the user's objects."""

    def __init__(self, root: Workflow) -> None:
        self.name, self.token_budget = root.name, root._token_budget
        self.id = next(_ids)
        # Each with the `deps` of the innermost workflow around it that has any.
        self.steps: list[tuple[Step, Any]] = []
        specs = []
        waiting: list[tuple[int, str | None, Step, Any]] = [(0, None, root, None)]
        while waiting:
            depth, arm, step, deps = waiting.pop()
            deps = deps if step._deps is None else step._deps
            if depth and getattr(step, "_token_budget", None) is not None:
                raise InvalidWorkflow(
                    f"a budget is for a whole run: move token_budget= from {step.name!r} to {root.name!r}"
                )
            self.steps.append((step, deps))
            naming = {"name": step.name, "renamed_from": step._renamed_from, "output_key": step.output_key}
            specs.append({"kind": step._kind, "depth": depth, "arm": arm, **naming, **step._settings})
            waiting += [(depth + 1, arm, child, deps) for arm, child in reversed(step._children)]
        _add_wrapper_names(specs, [step for step, _ in self.steps])
        self.plan = _core.Plan(self.id, specs)
        self.nested = [cast("Workflow", step) for step, _ in self.steps[1:] if step._kind == "workflow"]
        paths = [node["name"] for node in self.plan.outline() if node["kind"] == "workflow"] if self.nested else []
        self.listeners = with_nested_listeners(root._listeners, zip(paths, self.nested, strict=True))
        if any(spec.get("progress") for spec in specs):
            from .._views.progress import ProgressListener

            names = {
                node["name"] for node, spec in zip(self.plan.outline(), specs[1:], strict=True) if spec.get("progress")
            }
            self.listeners = [*self.listeners, ProgressListener(names)]

    @cached_property
    def gate_keys(self) -> set[str | None]:
        return {step.output_key for step, _ in self.steps if step._kind in ("human", "wait_for")}

    @cached_property
    def classes(self) -> dict[str, type]:
        """The classes that the steps' annotations name."""
        types = [hint for step, _ in self.steps for hint in step._types]
        callbacks = [callback for step, _ in self.steps for group in step._callbacks.values() for callback in group]
        step_modules.update(getattr(layers(each.function)[-1], "__module__", None) or "" for each in callbacks)
        return classes_in(types + [hint for callback in callbacks for hint in callback.annotations.values()])


def _add_wrapper_names(specs: list[dict[str, Any]], steps: list[Step]) -> None:
    """Lets a wrapper's name lead to its agent as a former name, unless another step could mean it too."""
    if not any(step._wrapper_name for step in steps):
        return
    # Workflows and LLM agents each have names of their own.
    owners: list[dict[str, Any]] = []
    keys, uses = [], Counter[tuple[int, str | None]]()
    for spec, step in zip(specs, steps, strict=True):
        owners = [owner for owner in owners if owner["depth"] < spec["depth"]]
        owner = id(owners[-1]) if owners else 0
        keys.append((owner, step._wrapper_name))
        uses.update((owner, name) for name in (step.name, step._wrapper_name, *step._renamed_from))
        owners += [spec] * (spec["kind"] in ("workflow", "llm_agent"))
    for spec, key in zip(specs, keys, strict=True):
        if key[1] and uses[key] == 1:
            spec["renamed_from"] = [*spec["renamed_from"], key[1]]
