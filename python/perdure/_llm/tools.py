"""Tools: agents whose arguments come from a model."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from .. import _core
from .._answers import build, schema_of
from .._errors import InvalidWorkflow, ToolError
from .._steps.agent import Agent
from .._steps.step import Step
from .._values import encode
from .texts import as_text

if TYPE_CHECKING:
    from .._driver.call import Call

Spec = dict[str, Any]
Approval = bool | Callable[[dict[str, Any]], bool | Awaitable[bool]]

_SECTION = re.compile(r"^\s*(Args:|Arguments:|Parameters|Returns:|Raises:|:param|:return)", re.MULTILINE)


class Tool(Agent[..., Any]):
    """Make one with `tool`."""

    _approval: Approval = False

    def _check_name(self) -> None:
        if not re.fullmatch(r"[\w-]{1,64}", self.name, re.ASCII):
            raise InvalidWorkflow(f"{self.name!r} cannot name a tool; give it name= of letters, digits, '_' and '-'")

    @cached_property
    def _arguments_type(self) -> Any:
        parameters = [p for p, is_context in self._body.parameters if not is_context and p.kind is not p.VAR_KEYWORD]
        fields = {}
        for name in (parameter.name for parameter in parameters):
            hint = self._body.annotations.get(name, Any)
            entry = rf"^( *)(?::param )?{name}(?: \(.*?\))?: +(.+(?:\n\1 +\S.*)*)"
            about = re.search(entry, f"{self.description}\n\n{inspect.getdoc(self._body.function)}", re.MULTILINE)
            fields[name] = Annotated[hint, " ".join(about[2].split())] if about else hint
        arguments: Any = typing.TypedDict(self.name, fields)  # type: ignore[misc]
        arguments.__required_keys__ = frozenset(self._body.required_keys)
        return arguments

    def _spec(self) -> Spec:
        self._check_name()
        description = _SECTION.split(self.description)[0].strip()
        return {"name": self.name, "description": description, "parameters": schema_of(self._arguments_type)}

    async def _specs(self, call: Call) -> list[Spec]:
        """What the model can call through this step."""
        return [self._spec()]

    def _check(self, name: str, arguments: dict[str, Any]) -> None:
        """Raises `InvalidAnswer`."""
        build(self._arguments_type, arguments)

    @property
    def input_keys(self) -> list[str]:
        return []

    async def _run(self, call: Call) -> _core.Reply:
        if call.ticket.argument is None:
            raise InvalidWorkflow(f"{self.name!r} is a tool; give it to an LlmAgent in tools=")
        request = call.decode(call.ticket.argument)
        name, arguments = request["name"], request["arguments"]
        if await call.invoke(self._approval, self._values(arguments)) if callable(self._approval) else self._approval:
            prompt = f"Allow {name} with these arguments?\n{as_text(arguments)}"
            if not call.context.ask(self.name, prompt, bool, data={"tool": name, "arguments": arguments}):
                return _core.Reply.declined(encode("A person declined this call. Do not try it again.", name))
        try:
            return await super()._run(call)
        except ToolError as error:
            return _core.Reply.declined(encode(f"Error: {error}", name))

    async def _work(self, call: Call) -> Any:
        assert call.ticket.argument
        return await self._use(call, **call.decode(call.ticket.argument))

    def _values(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Never from the scope: an argument that the model leaves out gets its default."""
        parameters = (p for p, is_context in self._body.parameters if not is_context and p.default is not p.empty)
        return {**{p.name: p.default for p in parameters}, **build(self._arguments_type, arguments)}

    async def _use(self, call: Call, name: str, arguments: dict[str, Any]) -> Any:
        args, kwargs = self._body.bind(call, self._values(arguments))
        return await call.invoke(self._body.function, *args, **kwargs)


def tool(fn: Callable[..., Any] | None = None, *, approval: Approval | None = None, **options: Any) -> Any:
    """Makes a typed function a tool, as a decorator or a plain call. It takes the options of `agent`.

    With `approval`, or where that function of the arguments is true, a person is asked before each call.
    """
    if fn is None:
        return functools.partial(tool, approval=approval, **options)
    if isinstance(fn, Step) and type(fn) not in (Agent, Tool):
        raise InvalidWorkflow(f"{fn!r} cannot be made a tool; give a function, or let a supervisor choose among agents")
    if isinstance(fn, Tool) and approval is None:
        approval = fn._approval
    if isinstance(fn, Agent):
        options = fn._options | {"name": fn.name} | options
        fn = fn._body.function
    made = Tool(fn, **options)
    made._approval = approval or False
    made._spec()  # Refuses now what could not be described to a model.
    return made
