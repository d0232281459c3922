"""Steps that run a workflow as a child: a run of its own, for which the parent waits."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from .. import _core
from .._base import checks
from .._base.checks import Names
from .._base.errors import InvalidArgument, InvalidWorkflow
from .._calls.call import Call
from .._calls.callback import Callback, read_required
from .._calls.template import Template
from .._stores.store import encoded
from .nesting import WorkflowStep
from .retry import Retry
from .step import Step, StepLike
from .tools import Approval, Tool


class _Child(Step):
    _kind = "child"
    _call_kinds = ("run",)
    _workflow: WorkflowStep | Callable[[], WorkflowStep]
    _inputs: Callback | list[str] | None
    _run_id: Callback | Template | None
    #: The keys that the workflow needs. One that is given as a function may be recursive, and is not asked.
    _declared_keys: list[str]

    def _child_workflow(self) -> WorkflowStep:
        workflow = self._workflow if isinstance(self._workflow, WorkflowStep) else self._workflow()
        if not isinstance(workflow, WorkflowStep):
            raise InvalidWorkflow(f"the function given to child() must return a Workflow, not {workflow!r:.100}")
        self._workflow = workflow
        return workflow

    @property
    def input_keys(self) -> list[str]:
        if self._inputs is None:
            return self._declared_keys
        return self._inputs.required_keys if isinstance(self._inputs, Callback) else self._inputs

    @property
    def _other_keys(self) -> list[str]:
        return self._run_id.keys if isinstance(self._run_id, Template) else []

    @cached_property
    def _default_keys(self) -> list[str]:
        return _keys_read(self._child_workflow())

    async def _values(self, call: Call) -> Any:
        if isinstance(self._inputs, Callback):
            return await self._inputs(call)
        if self._inputs is None:
            return {key: call.scope[key] for key in self._default_keys if key in call.scope}
        return read_required(call, self._inputs)

    async def _run(self, call: Call) -> _core.Reply:
        call.check_budget()
        if (inputs := encoded(f"inputs of {call.task.path!r}", await self._values(call))) is None:
            raise InvalidArgument(f"inputs= of {call.task.path!r} returned None; return a dict from keys to values")
        if self._run_id is None:
            return _core.Reply.spawn(call.task.idempotency_key, inputs)
        run_id = self._run_id.render(call) if isinstance(self._run_id, Template) else await self._run_id(call)
        return _core.Reply.spawn(checks.text(f"run_id= of {call.task.path!r}", run_id), inputs)


def _steps_in(step: Step) -> Iterator[Step]:
    yield step
    # A tool's arguments come from its model.
    for _, inner in step._children if step._kind != "llm_agent" else ():
        yield from _steps_in(inner)


def _callbacks_in(workflow: WorkflowStep) -> list[Callback]:
    return [callback for step in _steps_in(workflow) for group in step._callbacks.values() for callback in group]


def _keys_read(workflow: WorkflowStep) -> list[str]:
    """Every key that a step reads, also in a further child. An earlier step that writes it may not run."""
    keys, workflows = [], [workflow]
    for each in workflows:
        keys += [key for callback in _callbacks_in(each) for key in callback.keys]
        for step in _steps_in(each):
            keys += [*step.input_keys, *step._other_keys]
            if isinstance(step, _Child) and step._inputs is None and step._child_workflow() not in workflows:
                workflows.append(step._child_workflow())
    return list(dict.fromkeys(keys))


def child(
    workflow: WorkflowStep | Callable[[], WorkflowStep],
    inputs: Names | Callable[..., Any] = None,
    *,
    output_key: str | None = None,
    run_id: str | Callable[..., Any] | None = None,
    name: str | None = None,
    renamed_from: Names = None,
) -> Step:
    """Makes a step that starts a run of another workflow, exactly once, and waits for its output.

    The child has a scope of its own and its parent's labels and priority. Any worker takes it up, and `run` or
    `resume` of the parent executes it in place. If it fails or is cancelled, the step fails with `ChildFailed`.

    Args:
        workflow: The child's workflow. For one that starts itself, give a function that returns it.
        inputs: The keys of the scope that the child gets, or a function that returns its inputs as a dict and whose
            parameters are read from the scope. The default is the keys that the workflow's steps read.
        output_key: The key of the scope under which the child's output is written.
        run_id: The child's id, as a template over the scope or a function. By default it is a new one.
        name: The step's name. The default is the workflow's, or "child" if that is given as a function.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Returns:
        The step.

    Raises:
        InvalidArgument: An argument cannot be used.
        InvalidWorkflow: `workflow` is no workflow.
    """
    is_given = isinstance(workflow, WorkflowStep)
    if not is_given and (isinstance(workflow, Step) or not callable(workflow) or _needs_arguments(workflow)):
        raise InvalidWorkflow(f"child() takes a Workflow, not {workflow!r:.100}; wrap steps in Workflow(name, ...)")
    if isinstance(inputs, Mapping):
        raise InvalidArgument("child()'s inputs= takes keys or a function, not a dict; write inputs=lambda: {...}")
    step = _Child(name if name is not None else getattr(workflow, "name", "child"), renamed_from, output_key)
    step._workflow, step._declared_keys = workflow, getattr(workflow, "input_keys", [])
    if callable(inputs):
        step._inputs = Callback("child()'s inputs=", inputs, offers_scope=True)
    else:
        step._inputs = None if inputs is None else checks.texts("child()'s inputs=", inputs)
    if callable(run_id):
        step._run_id = Callback("child()'s run_id=", run_id, offers_scope=True)
    else:
        what = "child()'s run_id="
        step._run_id = None if run_id is None else Template(what, checks.text("run_id", run_id), reader=None)
    step._callbacks = {"run": [each for each in (step._inputs, step._run_id) if isinstance(each, Callback)]}
    step._settings = Retry(attempts=1)._settings() | {"retry_timeouts": False, "recovers": False, "undoable": False}
    return step


def _needs_arguments(function: Callable[..., Any]) -> bool:
    return bool(Callback("child()'s workflow", function).required_keys)


class _ChildTool(Tool):
    _kind = "child"
    _workflow: WorkflowStep

    def _child_workflow(self) -> WorkflowStep:
        return self._workflow

    def _finish(self, call: Call, result: Any) -> _core.Reply:
        call.check_budget()
        return _core.Reply.spawn(call.task.idempotency_key, encoded("inputs", result) or [])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise InvalidWorkflow(f"{self.name!r} starts a child run, which only an LlmAgent can do; give it in tools=")


def workflow_as_tool(
    workflow: WorkflowStep,
    name: str | None,
    description: str | None,
    inputs: Mapping[str, Any] | None,
    approval: Approval | None,
    meanwhile: StepLike | None,
) -> Tool:
    """The tool's function only hands the model's arguments on, and its signature describes them."""

    def arguments(**values: Any) -> dict[str, Any]:
        return values

    if not isinstance(inputs, Mapping | None):
        raise InvalidArgument(f"inputs must be a dict from keys to their types, not {inputs!r:.100}")
    types = dict(_input_types(workflow) if inputs is None else inputs)
    try:
        parameters = [inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, annotation=types[key]) for key in types]
    except (TypeError, ValueError) as error:
        raise InvalidWorkflow(
            f"{workflow.name!r} cannot be a tool, since {error}; name its inputs with inputs="
        ) from None
    vars(arguments)["__signature__"], arguments.__annotations__ = inspect.Signature(parameters), types
    description = description or f"Runs {workflow.name} and returns its result."
    made = _ChildTool(
        arguments,
        name=workflow.name if name is None else name,
        description=description,
        approval=approval,
        meanwhile=meanwhile,
    )
    made._workflow = workflow
    made._spec()
    return made


def _input_types(workflow: WorkflowStep) -> Iterator[tuple[str, Any]]:
    """Each key has the annotation of the first parameter that takes it. A key that only templates show is text."""
    lists = {step._settings.get("items_key") for step in _steps_in(workflow)}
    callbacks = _callbacks_in(workflow)
    for key in workflow.input_keys:
        readers = [callback for callback in callbacks if key in callback.keys]
        hints = (callback.annotations[key] for callback in readers if key in callback.annotations)
        yield key, next(hints, list if key in lists else Any if readers else str)
