"""Carries an agent's options out through the decorators, partials and bound methods around it."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._base.callables import docstrings_of, interface_of, layers, parameter_kinds
from .._base.callees import callees, passes_on_arguments
from .._base.errors import InvalidWorkflow
from .step import Step

F = TypeVar("F", bound=Callable[..., Any])

#: This marks an option that was not given. Its value then comes from the wrapped agent, if there is one.
INHERITED: Any = ...
# Decorators usually give one of these names to the function that they wrap.
_WRAPPED_NAMES = {"f", "fn", "fun", "func", "function", "method", "wrapped"}
# This maps the docstring of one of Perdure's own methods to the text that a model gets instead.
_TEXTS_FOR_MODELS: dict[str | None, str] = {}


def described_to_models(text: str) -> Callable[[F], F]:
    """Sets the description that one of Perdure's own methods has when a program makes it a tool or an agent.

    Editing its docstring then changes no prompt. The docstring is the key, because wrappers and overrides inherit it.
    """

    def register(method: F) -> F:
        _TEXTS_FOR_MODELS[inspect.getdoc(method)] = text
        return method

    return register


def descriptions_of(function: Any) -> list[str]:
    """The docstrings of the callable and of those that it wraps, outermost first, as a model is to see them."""
    return list(filter(None, (_TEXTS_FOR_MODELS.get(text, text) for text in docstrings_of(function))))


def is_step(value: Any) -> bool:
    """Whether the value is a step itself, and not a proxy for one.

    A proxy passes `isinstance` for what it wraps, and would be bypassed if it were taken for the step.
    """
    return issubclass(type(value), Step)


def step_inside(function: Any) -> Any:
    """The outermost step that the callable is or wraps, or None."""
    return next(filter(is_step, layers(function)), None)


def function_name(function: Any) -> str:
    """The default name of a callable's step.

    A wrapper around a partial or an object had no name to copy, so the name is looked for inside it.
    """
    for layer in layers(function):
        is_function = type(layer) is types.FunctionType and layer.__name__ == layer.__code__.co_name
        is_unnamed = is_function and not hasattr(getattr(layer, "__wrapped__", layer), "__name__")
        if not is_unnamed and not isinstance(layer, functools.partial):
            break
    return wrapper_name(layer)


def wrapper_name(function: Any) -> str:
    """The name of the callable itself. It looks through partials, but not through decorators."""
    while isinstance(function, functools.partial):
        function = function.func
    name: str = function.name if is_step(function) else getattr(function, "__name__", type(function).__name__)
    return name


def is_method(function: Any) -> bool:
    """Whether the callable is an unbound method, which is one whose first parameter is `self` or `cls`."""
    return callable(function) and next(iter(parameter_kinds(function)), None) in ("self", "cls")


def inherited_options(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """The options of the agent that the function wraps. Refuses a wrapper through which they would be lost."""
    if (inner := step_inside(function)) is None:
        _check_forwarding(function, given)
        return {}
    if not inner._is_function:
        raise InvalidWorkflow(
            f"{inner!r} cannot be wrapped or made a tool, since it is more than a function; use it as it is, "
            "give it its options directly, or let a supervisor choose among agents"
        )
    options = dict(inner._options)
    for layer in layers(function):
        # A `compensate=` that is written in the class's body is a method too.
        if type(layer) is types.MethodType:
            options |= {key: types.MethodType(f, layer.__self__) for key, f in options.items() if is_method(f)}
    was_named = inner.name != function_name(inner._body.function)
    is_object = not hasattr(function, "__name__")
    if was_named and (is_object or function_name(function) in (inner.name, getattr(inner, "__name__", None))):
        options["name"] = inner.name
    if given.get("name") in (None, inner.name):
        options["renamed_from"] = inner._renamed_from
    return options


def hidden_steps(function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    """Yields the agents that the function seems to call, each with the name of its variable.

    An agent that the function declares to wrap, as with `functools.wraps`, is left out.
    """
    declared = layers(function)
    for name, callee in callees(function):
        step = step_inside(callee)
        if hasattr(step, "_options") and not any(step is layer for layer in declared):
            yield name, step


def _check_forwarding(function: Callable[..., Any], given: dict[str, Any]) -> None:
    """Refuses a decorator's wrapper that hides an agent, because the agent's options would be lost.

    An agent may call another as a plain function, so only what looks like a decorator's wrapper is refused.
    """
    forwards = inspect.Parameter.VAR_POSITIONAL in parameter_kinds(function).values() and passes_on_arguments(function)
    code = getattr(layers(function)[-1], "__code__", None)
    names = {*getattr(code, "co_freevars", ()), *interface_of(function).bound}
    for name, step in hidden_steps(function) if forwards or names & _WRAPPED_NAMES else ():
        if not forwards and name not in _WRAPPED_NAMES:
            continue
        if lost := [key for key, value in step._options.items() if value and key not in (*given, "description")]:
            raise InvalidWorkflow(
                f"{function_name(function)!r} wraps {step.name!r} without functools.wraps, so its {lost[0]}= would "
                "be lost; add functools.wraps to the decorator, or put @agent or @tool above the decorator"
            )
