"""Tools: agents whose arguments come from a model."""

import functools
import json
import re
import threading
import typing
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, overload

from .. import _core
from .._answers import build, schema_of
from .._answers.defaults import with_defaults
from .._base.error_info import ErrorInfo
from .._base.errors import InvalidAnswer, InvalidWorkflow, ToolError, UnstorableValue
from .._base.escaping import printable
from .._base.log import log, warn
from .._base.public import public
from .._calls.asking import answer_to
from .._calls.call import Call, current_call
from .._runs.approvals import Approve, Reject, decision_of
from .._runs.drafts import approval_draft
from .._text import as_text, shortened
from .._values import encode
from .._values.limits import limits
from .._values.pydantic_fields import default_value
from .agent import Agent, P, Q, R, T, as_step
from .options import AgentOptions, Unpack, check_options
from .step import StepLike
from .wrapping import INHERITED, descriptions_of, hidden_steps

if TYPE_CHECKING:
    from typing_extensions import Self

    from .agent import Method

Spec = dict[str, Any]
Approval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]

_SECTION = re.compile(r"^\s*(Args:|Arguments:|Parameters|Returns:|Raises:|:param|:return)", re.MULTILINE)
# These are the running calls of tools that were given no `approval=`. They may not call a tool that needs approval.
_unapproved: dict[Call, "Tool"] = {}


class ToolOptions(AgentOptions, total=False):
    """All the options of `tool`."""

    approval: Approval | None
    meanwhile: StepLike | None


@public
class Tool(Agent[P, R]):
    """A function that a model can call. Make one with `tool`, and give it to an `LlmAgent` in `tools=`.

    Args:
        fn: The function, sync or async. The model sees its name, its docstring and the types of its parameters.
        approval: Whether a person is asked before each call. It may be a function, sync or async, that gets the
            arguments as a dict and returns a bool.
        meanwhile: A step that runs while an approval is open, as in `human`.
        **options: The options of `agent`.

    Raises:
        InvalidArgument: An option is unknown or cannot be used.
        InvalidWorkflow: `fn` cannot be a tool, or it calls a tool whose approval would be bypassed.
    """

    #: It is None if no `approval=` was given, here or to a tool that this one wraps.
    _approval: Approval | None

    def __init__(
        self,
        fn: Callable[P, R],
        *,
        approval: Approval | None = None,
        meanwhile: StepLike | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        check_options(Tool.__init__, options, AgentOptions)
        self._approval, self._meanwhile = approval, meanwhile
        super().__init__(fn, **options)
        if options.get("optional"):
            warn(f"optional= does nothing for the tool {self.name!r}, which runs when a model calls it; leave it out")

    def _merge_options(self, **options: Any) -> dict[str, Any]:
        own = {"approval": self._approval, "meanwhile": self._meanwhile}
        return super()._merge_options(**{key: INHERITED if own[key] is None else own[key] for key in own}, **options)

    def _apply_options(self, *args: Any, approval: Any = None, meanwhile: Any = None, **options: Any) -> None:
        super()._apply_options(*args, **options)
        if meanwhile is not None and approval is None:
            raise InvalidWorkflow(f"the meanwhile= of {self.name!r} would never run; give it approval=True too")
        self._approval, self._children = approval, [] if meanwhile is None else [(None, as_step(meanwhile))]
        for _, step in hidden_steps(self._body.function) if approval is None else ():
            if step._options.get("approval"):
                raise self._approval_lost(step)

    def _approval_lost(self, inner: "Tool") -> InvalidWorkflow:
        return InvalidWorkflow(
            f"the tool {self.name!r} calls {inner.name!r}, whose approval nobody would be asked for; give "
            f"{self.name!r} an approval= of its own, or wrap {inner.name!r} with functools.wraps or partial"
        )

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function directly. Nothing is recorded, and nobody is asked for approval.

        Args:
            *args: The function's positional arguments.
            **kwargs: The function's keyword arguments.

        Returns:
            What the function returns.

        Raises:
            InvalidWorkflow: This tool needs approval, and is called by a running tool that was given no `approval=`.
        """
        if self._approval and (caller := self._unapproved_caller()):
            raise caller._approval_lost(self)
        return super().__call__(*args, **kwargs)

    if TYPE_CHECKING:
        # These repeat the overloads of `Agent`, because a method's tool is still a `Tool` once it is bound.
        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self: Method[Q, T], instance: object, owner: type | None = None) -> "Tool[Q, T]": ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]": ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...

    def _unapproved_caller(self) -> "Tool | None":
        """Finds the running tool without `approval=` that is calling this one.

        This catches the indirect calls that could not be seen when the workflow was built.
        """
        if call := current_call.get():
            return _unapproved.get(call)
        # A thread does not know which call started it, so any running tool is taken for its caller.
        is_started = threading.current_thread() is not threading.main_thread()
        return next(iter(list(_unapproved.values())), None) if is_started else None

    @property
    def _is_function(self) -> bool:
        return type(self) is Tool

    def _check_name(self) -> None:
        if not re.fullmatch(r"[\w-]{1,64}", self.name, re.ASCII):
            raise InvalidWorkflow(f"{self.name!r} cannot name a tool; give it name= of letters, digits, '_' and '-'")

    @cached_property
    def _arguments_type(self) -> Any:
        """A TypedDict of the parameters, each with its description from the docstring."""
        parameters = [p for p, is_context in self._body.parameters if not is_context and p.kind is not p.VAR_KEYWORD]
        fields, documentation = {}, "\n\n".join([self.description, *descriptions_of(self._body.function)])
        for name in (parameter.name for parameter in parameters):
            hint = self._body.annotations.get(name, Any)
            entry = rf"^( *)(?::param )?{name}(?: \(.*?\))?: +(.+(?:\n\1 +\S.*)*)"
            about = re.search(entry, documentation, re.MULTILINE)
            fields[name] = Annotated[hint, " ".join(about[2].split())] if about else hint
        arguments: Any = typing.TypedDict(self.name, fields)  # type: ignore[misc]
        arguments.__required_keys__ = frozenset(self._body.required_keys)
        return arguments

    def _spec(self) -> Spec:
        self._check_name()
        description = _SECTION.split(self.description)[0].strip()
        return {"name": self.name, "description": description, "parameters": schema_of(self._arguments_type)}

    async def _specs(self, call: Call) -> list[Spec]:
        """Describes the tools that this step offers to the model. An MCP server offers several."""
        return [self._spec()]

    def _name_on_server(self, name: str) -> str:
        """The real name of the tool that the model knows by this one."""
        return name

    def _check_arguments(self, name: str, arguments: dict[str, Any]) -> None:
        """Raises `InvalidAnswer` if the model's arguments do not fit the tool."""
        build(self._arguments_type, arguments)

    @property
    def input_keys(self) -> list[str]:
        """An empty list, because a tool's arguments come from the model and not from the scope."""
        return []

    async def _run(self, call: Call) -> _core.Reply:
        if (stored := call.task.argument) is None:
            raise InvalidWorkflow(f"{self.name!r} is a tool; give it to an LlmAgent in tools=")
        request = call.decode(stored)
        name, arguments = request["name"], request["arguments"]
        try:
            values = self._build_arguments(arguments)
        except InvalidAnswer as error:  # The tool has changed since the model asked for it.
            return _failure(call, name, error)
        # Once a person has been asked, their answer counts even if the rule or the tool's name has changed since.
        asked_as = self._approval_asked_as(call)
        if asked_as or await self._needs_approval(call, values):
            decision = await self._ask_approval(call, name, arguments, asked_as)
            if isinstance(decision, Reject):
                return _core.Reply.declined(encode(decision.note, name))
            stored = encode({"arguments": decision.arguments}, name)
            values = self._build_arguments(call.decode(stored)["arguments"])

        async def invoke(call: Call) -> Any:
            # An approval function, or a try whose transaction was rolled back, may have changed the values in place.
            is_untouched = not callable(self._approval) and self._transaction is None
            return await self._invoke(
                call, name, values if is_untouched else self._build_arguments(call.decode(stored)["arguments"])
            )

        try:
            return await self._attempt(call, invoke)
        except ToolError as error:
            return _failure(call, name, error)

    async def _recover(self, call: Call, recorded: dict[str, str]) -> _core.Reply:
        try:
            return await super()._recover(call, recorded)
        except ToolError as error:
            return _failure(call, self.name, error)

    async def _ask_approval(
        self, call: Call, name: str, arguments: dict[str, Any], asked_as: str | None
    ) -> Approve | Reject:
        """Pauses until a person has decided. Arguments that the tool refuses open the question again."""
        schema = await self._arguments_schema(call, name)

        def read(answer: _core.Blob) -> Approve | Reject:
            decision = decision_of(call.decode(answer))
            if isinstance(decision, Reject):
                return decision
            # The person saw the defaults that the tool had then, and a deploy may have changed them since.
            seen = _defaults(json.loads(call.task.questions(asked_as or self.name)[-1]["arguments_schema"] or "{}"))
            former = {key: seen[key] for key, default in _defaults(schema).items() if seen.get(key, default) != default}
            approved = former | dict(arguments if decision.arguments is None else decision.arguments)
            if decision.arguments is not None or former:
                self._check_arguments(name, approved)
            return Approve(approved)

        question = approval_draft(asked_as or self.name, name, arguments, schema)
        call.check_live()
        # The arguments are recorded, so no rewording can change what is being approved.
        decision: Approve | Reject = answer_to(call, question, read, None, accepts_changes=bool(asked_as))
        return decision

    async def _arguments_schema(self, call: Call, name: str) -> Spec:
        """The schema of the form in which a person changes the arguments of the tool `name`."""
        schema = schema_of(self._arguments_type, for_forms=True)
        defaults = {p.name: p.default for p, _ in self._body.parameters if p.default is not p.empty}
        return schema | {"properties": with_defaults(schema.get("properties", {}), defaults)}

    def _approval_asked_as(self, call: Call) -> str | None:
        """The current or earlier name of the tool under which approval of this call was asked, if it was."""
        for name in filter(None, (self.name, self._wrapper_name, *self._renamed_from)):
            if any(dict(asked["data"]).keys() == {"tool", "arguments"} for asked in call.task.questions(name)):
                return name
        return None

    async def _needs_approval(self, call: Call, values: dict[str, Any]) -> bool:
        if callable(self._approval):
            bound = {name: value for name, value in self._body.bound.items() if name not in ("self", "cls")}
            return bool(await call.invoke(self._approval, bound | values))
        return bool(self._approval)

    def _encode_result(self, result: Any) -> _core.Blob:
        """Keeps a result that cannot be stored as the text that the model sees, as the tool has had its effect."""
        try:
            return super()._encode_result(result)
        except UnstorableValue as error:
            log("WARNING", f"the result of the tool {self.name!r} is kept as text. {error}")
            # A character takes up to four bytes, and the note that says how much was cut needs room too.
            return super()._encode_result(shortened(as_text(result), max(limits.max_bytes // 4 - 50, 0)))

    def _build_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Converts the model's JSON to typed values. A missing one gets its default, never a key of the scope."""
        # A call that format 1 recorded may repeat what a partial binds.
        bound = self._body.bound
        arguments = {
            key: value for key, value in arguments.items() if key not in bound or (bound[key] == value) is not True
        }
        values: dict[str, Any] = build(self._arguments_type, arguments)
        parameters = (p for p, is_context in self._body.parameters if not is_context and p.default is not p.empty)
        return {p.name: default_value(p.default) for p in parameters if p.name not in values} | values

    async def _invoke(self, call: Call, name: str, arguments: dict[str, Any]) -> Any:
        """Calls the tool `name` with arguments from `_build_arguments`."""
        args, kwargs = self._body.bind(call, arguments, passes_rest=False)
        if self._approval is None:
            _unapproved[call] = self
        try:
            return await call.invoke(self._body.function, *args, **kwargs)
        finally:
            _unapproved.pop(call, None)


def _defaults(schema: Spec) -> dict[str, Any]:
    fields = schema.get("properties", {}).items()
    return {name: field["default"] for name, field in fields if isinstance(field, dict) and "default" in field}


def _failure(call: Call, name: str, error: Exception) -> _core.Reply:
    """The reply of a call whose error goes to the model, and does not fail the run."""
    call.tell_tracers("tool_failed", ErrorInfo.of(error))
    return _core.Reply.declined(encode(printable(f"Error: {error}"), name))


@overload
def tool(
    fn: Callable[P, T],
    *,
    approval: Approval | None = None,
    meanwhile: StepLike | None = None,
    **options: Unpack[AgentOptions],
) -> Tool[P, T]: ...
@overload
def tool(
    fn: None = None,
    *,
    approval: Approval | None = None,
    meanwhile: StepLike | None = None,
    **options: Unpack[AgentOptions],
) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(
    fn: Callable[..., Any] | None = None,
    *,
    approval: Approval | None = None,
    meanwhile: StepLike | None = None,
    **options: Unpack[AgentOptions],
) -> Any:
    """Makes a typed function a tool that a model can call, as a decorator or a plain call.

    Args:
        fn: The function, sync or async. The model sees its name, its docstring and the types of its parameters. Leave
            it out to get a decorator, as in `@tool(approval=True)`.
        approval: Whether a person is asked before each call. It may be a function, sync or async, that gets the
            arguments as a dict and returns a bool.
        meanwhile: A step that runs while an approval is open, as in `human`.
        **options: The options of `agent`.

    Returns:
        The `Tool`, or without `fn` a decorator that makes one.

    Raises:
        InvalidArgument: An option is unknown or cannot be used, or a parameter's type cannot be described to a model.
        InvalidWorkflow: `fn` or its name cannot be a tool's, or it calls a tool whose approval would be bypassed.
    """
    check_options(tool, options, AgentOptions)
    if fn is None:
        return functools.partial(tool, approval=approval, meanwhile=meanwhile, **options)
    made = Tool(fn, approval=approval, meanwhile=meanwhile, **options)
    # A tool that cannot be described to a model is refused at once. The check waits if an annotation names a class
    # that may be defined further down.
    if made._body.has_resolved_annotations():
        made._spec()
    return made


def as_tool(given: Any) -> Tool:
    made: Tool = given if issubclass(type(given), Tool) else Tool(given)
    if made._is_function:
        made._spec()
    return made
