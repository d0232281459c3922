"""A user's function, with its parameters bound from the scope by name."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._context import Context
from .._errors import InvalidWorkflow, MissingArgument

if TYPE_CHECKING:
    from .._driver.call import Call

_Parameter = inspect.Parameter
_NAMES_CONTEXT = re.compile(r"""['"]?(\w+\.)*Context['"]?( \| None)?|(\w+\.)?Optional\[(\w+\.)*Context\]""")


class Callback:
    """With `offers_scope`, a parameter named `scope` gets the whole of it."""

    def __init__(self, what: str, function: Callable[..., Any], *, offers_scope: bool = False) -> None:
        self._scope_name = "scope" if offers_scope else None
        if not callable(function):
            raise InvalidWorkflow(f"{what} must be a function, not {function!r}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidWorkflow(f"{what} is a generator; return a list instead")
        try:
            self.signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise InvalidWorkflow(f"the parameters of {what} cannot be read; wrap it in a def or a lambda") from None
        self.function = function
        self._inner = _innermost(function)
        self.is_async = any(map(inspect.iscoroutinefunction, (function, self._inner, type(function).__call__)))

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """Resolved on first use, when forward references exist. One that cannot be resolved stays a string."""
        raw = {name: parameter.annotation for name, parameter in self.signature.parameters.items()}
        raw["return"] = self.signature.return_annotation
        namespace = getattr(self._inner, "__globals__", None) or getattr(type(self._inner).__call__, "__globals__", {})
        return {name: _resolved(hint, namespace) for name, hint in raw.items() if hint is not _Parameter.empty}

    @cached_property
    def parameters(self) -> list[tuple[inspect.Parameter, bool]]:
        """Each with whether it takes the context."""

        def takes_context(name: str) -> bool:
            if name not in self.annotations:
                return name == "ctx"
            hint = self.annotations[name]
            if isinstance(hint, str):
                return bool(_NAMES_CONTEXT.fullmatch(hint))
            return hint is Context or (typing.get_origin(hint) is not type and Context in typing.get_args(hint))

        named = (p for p in self.signature.parameters.values() if p.kind is not _Parameter.VAR_POSITIONAL)
        return [(parameter, takes_context(parameter.name)) for parameter in named]

    @cached_property
    def required_keys(self) -> list[str]:
        keys = (p.name for p, is_context in self.parameters if not is_context and _is_required(p))
        return [key for key in keys if key != self._scope_name]

    def missing(self, call: Call) -> str | None:
        """The first required key that the scope lacks."""
        return next((key for key in self.required_keys if key not in call.scope), None)

    def bind(self, call: Call, given: dict[str, Any] | None = None) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        scope = call.scope
        for parameter, is_context in self.parameters:
            name = parameter.name
            if parameter.kind is _Parameter.VAR_KEYWORD:
                kwargs.update({key: scope[key] for key in scope if key not in self.signature.parameters})
                continue
            if given and name in given:
                value = given[name]
            elif is_context:
                value = call.context
            elif name == self._scope_name:
                value = scope
            elif name in scope:
                value = scope[name]
            elif _is_required(parameter):
                raise missing_argument(call, name)
            else:
                value = parameter.default
            if parameter.kind is _Parameter.POSITIONAL_ONLY:
                args.append(value)
            else:
                kwargs[name] = value
        return args, kwargs

    async def __call__(self, call: Call) -> Any:
        args, kwargs = self.bind(call)
        return await call.invoke(self.function, *args, **kwargs)

    async def about(self, call: Call, subject: Any) -> Any:
        """For `on_error(error, ctx)` and `compensate(result, ctx)`, whose first two parameters may have any name."""
        plain = [p.name for p, is_context in self.parameters if not is_context and p.kind is not p.VAR_KEYWORD]
        if not plain and any(p.kind is p.VAR_POSITIONAL for p in self.signature.parameters.values()):
            return await call.invoke(self.function, subject, call.context)
        given = dict.fromkeys(plain[:1], subject)
        if len(plain) > 1 and plain[1] not in call.scope and not any(is_context for _, is_context in self.parameters):
            given[plain[1]] = call.context
        args, kwargs = self.bind(call, given)
        return await call.invoke(self.function, *args, **kwargs)


def missing_argument(call: Call, key: str) -> MissingArgument:
    return MissingArgument(
        f"{call.ticket.path!r} needs {key!r}, but the scope has only {_some(call.scope)}; pass it in the inputs, "
        "write it in an earlier step, give the parameter a default, or make the agent optional=True"
    )


def _some(keys: Iterable[str], most: int = 50) -> str:
    keys = list(keys)
    return repr(keys) if len(keys) <= most else f"{keys[:most]!r} and {len(keys) - most} more"


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is _Parameter.empty and parameter.kind is not _Parameter.VAR_KEYWORD


def _innermost(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    return function


def _resolved(hint: Any, namespace: dict[str, Any]) -> Any:
    def holder() -> None: ...

    holder.__annotations__ = {"hint": hint}
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]
    except Exception:
        return hint
