"""A user's function, with its parameters bound from the scope by name."""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal, NamedTuple

from .._base import callables
from .._base.callees import is_async
from .._base.errors import InvalidArgument, InvalidWorkflow, MissingArgument
from .._values import pydantic_fields
from .call import Call
from .context import Context, context_of

_Parameter = inspect.Parameter
_NAMES_CONTEXT = re.compile(r"""['"]?(\w+\.)*Context['"]?( \| None)?|(\w+\.)?Optional\[(\w+\.)*Context\]""")
_Source = Literal["key", "context", "scope", "rest"]


class _Slot(NamedTuple):
    """Where one parameter's value comes from, and how it is passed."""

    parameter: inspect.Parameter
    source: _Source
    is_positional: bool


class Callback:
    """A user's function, and how its arguments are found. With `offers_scope`, a parameter `scope` gets the scope."""

    def __init__(self, what: str, function: Callable[..., Any], *, offers_scope: bool = False) -> None:
        self._scope_name = "scope" if offers_scope else None
        if not callable(function):
            raise InvalidWorkflow(f"{what} must be a function, not {function!r}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidWorkflow(f"{what} is a generator; return a list instead")
        try:
            # `bound` holds what partials and methods supply, which nothing may replace.
            signature, self.bound = callables.interface_of(function)
        except (TypeError, ValueError):
            raise InvalidWorkflow(f"the parameters of {what} cannot be read; wrap it in a def or a lambda") from None
        offered = [p for p in signature.parameters.values() if p.default is not callables.NEVER_BOUND]
        self.signature = signature.replace(parameters=offered)
        self.function = function
        self.is_async = is_async(function)

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """The annotations, resolved by `prepare` or else on first use. One that still cannot be stays as written."""
        return self._with_constraints(callables.annotations_of(self.function))

    def _with_constraints(self, hints: dict[str, Any]) -> dict[str, Any]:
        for name, parameter in self.signature.parameters.items():
            if pydantic_fields.is_field(parameter.default):
                hints[name] = pydantic_fields.with_constraints(hints.get(name, Any), parameter.default)
        return hints

    def prepare(self) -> bool:
        """Works out the binding now. False means that an annotation names something that may yet be defined."""
        if "annotations" not in vars(self):
            try:
                self.annotations = self._with_constraints(callables.annotations_of(self.function, strict=True))
            except Exception:
                return False
        return self._binding is not None

    def has_resolved_annotations(self) -> bool:
        """Whether the parameters' annotations can be resolved. Nothing is kept, since names may yet be defined."""
        hints = callables.annotations_of(self.function)
        return not any(isinstance(hints.get(name), str) for name in self.signature.parameters)

    @cached_property
    def _checkers(self) -> dict[str, Callable[[Any], str | None]]:
        return {name: check for name, hint in self.annotations.items() if (check := pydantic_fields.checker_for(hint))}

    @cached_property
    def _takes_keywords(self) -> bool:
        """Whether names reach the function. A wrapper may pass on only `*args`, or have names of its own."""
        for layer in callables.layers(self.function)[:-1]:
            if isinstance(layer, types.FunctionType):
                code = layer.__code__
                required = set(code.co_varnames[: code.co_argcount - len(layer.__defaults__ or ())])
                if not code.co_flags & inspect.CO_VARKEYWORDS or required - self._names:
                    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
                    return all(p.name in named for p, _ in self.parameters)
        return True

    @cached_property
    def _names(self) -> set[str]:
        return {*self.signature.parameters, *self.bound}

    @cached_property
    def parameters(self) -> list[tuple[inspect.Parameter, bool]]:
        """The parameters that can be given by name, each with whether it takes the context."""

        def takes_context(name: str) -> bool:
            if name not in self.annotations:
                return name == "ctx"
            hint = self.annotations[name]
            if isinstance(hint, str):
                return bool(_NAMES_CONTEXT.fullmatch(hint))
            return hint is Context or (typing.get_origin(hint) is not type and Context in typing.get_args(hint))

        named = (p for p in self.signature.parameters.values() if p.kind is not _Parameter.VAR_POSITIONAL)
        # Decorators such as cachetools' supply `self` without making a bound method.
        is_wrapped = len(callables.layers(self.function)) > 1
        return [(p, takes_context(p.name)) for p in named if not (is_wrapped and p.name == "self")]

    @cached_property
    def required_keys(self) -> list[str]:
        keys = (p.name for p, is_context in self.parameters if not is_context and _is_required(p))
        return [key for key in keys if key != self._scope_name]

    @cached_property
    def _binding(self) -> list[_Slot]:
        def source(parameter: inspect.Parameter, is_context: bool) -> _Source:
            if parameter.kind is _Parameter.VAR_KEYWORD:
                return "rest"
            return "context" if is_context else "scope" if parameter.name == self._scope_name else "key"

        positional = {_Parameter.POSITIONAL_ONLY, *([] if self._takes_keywords else [_Parameter.POSITIONAL_OR_KEYWORD])}
        return [_Slot(p, source(p, is_context), p.kind in positional) for p, is_context in self.parameters]

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """The keys of the scope that it reads, if they are there."""
        return tuple(slot.parameter.name for slot in self._binding if slot.source == "key")

    def plain_defaults(self) -> dict[str, Any] | None:
        """Its parameters' defaults, if it takes nothing but unchecked keys of the scope, by name. Otherwise None."""
        for parameter, source, is_positional in self._binding:
            has_field = pydantic_fields.is_field(parameter.default)
            is_checked = has_field or pydantic_fields.is_constrained(self.annotations.get(parameter.name))
            if source != "key" or is_positional or is_checked:
                return None
        defaults = {p.name: p.default for p, _ in self.parameters if p.default is not p.empty}
        # The short path passes the defaults first, and a decorator would see that order.
        return None if defaults and len(callables.layers(self.function)) > 1 else defaults

    def missing(self, call: Call) -> str | None:
        """The first required key that the scope lacks."""
        return next((key for key in self.required_keys if key not in call.scope), None)

    def bind(
        self, call: Call, given: dict[str, Any] | None = None, *, passes_rest: bool = True
    ) -> tuple[list[Any], dict[str, Any]]:
        """The arguments for one call. With `passes_rest`, a `**rest` parameter gets the scope's other keys."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        keys = tuple(key for key in self.keys if key not in given) if given else self.keys
        stored = call.read(keys) if keys else {}
        for parameter, source, is_positional in self._binding:
            name = parameter.name
            if source == "rest":
                if passes_rest:
                    kwargs.update({key: call.scope[key] for key in call.scope if key not in self._names})
                continue
            if given and name in given:
                value = given[name]
            elif source != "key":
                value = context_of(call) if source == "context" else call.scope
            elif name in stored:
                value = stored[name]
                if name in self._checkers and (problem := self._problem(parameter, value)):
                    raise InvalidArgument(
                        f"{call.task.path!r} cannot take the scope's {name!r}: {problem}; "
                        "correct the value or the Field"
                    )
            elif _is_required(parameter):
                raise missing_argument(call, name)
            else:
                value = pydantic_fields.default_value(parameter.default)
            if is_positional:
                args.append(value)
            else:
                kwargs[name] = value
        return args, kwargs

    def _problem(self, parameter: inspect.Parameter, value: Any) -> str | None:
        is_default = value is None and getattr(parameter.default, "default", parameter.default) is None
        return None if is_default else self._checkers[parameter.name](value)

    async def __call__(self, call: Call) -> Any:
        args, kwargs = self.bind(call)
        return await call.invoke(self.function, *args, **kwargs)

    async def about(self, call: Call, subject: Any, bound: dict[str, Any] | None = None) -> Any:
        """For `on_error(error, ctx)` and `compensate(result, ctx)`, whose first two parameters may have any name.

        `bound` is what a partial has fixed for the agent itself, and so for these too.
        """
        plain = [p.name for p, is_context in self.parameters if not is_context and p.kind is not p.VAR_KEYWORD]
        if not plain and any(p.kind is p.VAR_POSITIONAL for p in self.signature.parameters.values()):
            return await call.invoke(self.function, subject, context_of(call))
        given = {name: value for name, value in (bound or {}).items() if name in plain}
        given |= dict.fromkeys(plain[:1], subject)
        if len(plain) > 1 and plain[1] not in call.scope and not any(is_context for _, is_context in self.parameters):
            given.setdefault(plain[1], context_of(call))
        args, kwargs = self.bind(call, given)
        return await call.invoke(self.function, *args, **kwargs)


def read_key(call: Call, key: str) -> Any:
    """Returns the value of a key that the scope must have, or raises `MissingArgument`."""
    if key not in call.scope:
        raise missing_argument(call, key)
    return call.scope[key]


def read_required(call: Call, keys: list[str]) -> dict[str, Any]:
    """Returns the values of these keys, all of which the scope must have."""
    return {key: read_key(call, key) for key in keys}


def missing_argument(call: Call, key: str) -> MissingArgument:
    return MissingArgument(
        f"{call.task.path!r} needs {key!r}, but the scope has only {_some(call.scope)}; pass it in the inputs "
        "of a new run, write it in an earlier step, give the parameter a default, or make the agent optional=True"
    )


def _some(keys: Iterable[str], most: int = 50) -> str:
    keys = list(keys)
    return repr(keys) if len(keys) <= most else f"{keys[:most]!r} and {len(keys) - most} more"


def _is_required(parameter: inspect.Parameter) -> bool:
    return (
        pydantic_fields.is_required(parameter.default, _Parameter.empty)
        and parameter.kind is not _Parameter.VAR_KEYWORD
    )
