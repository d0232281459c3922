"""Reads a user's callable through the decorators, partials and bound methods around it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
import typing
from typing import Any, NamedTuple

_MAX_LAYERS = 100
_STOCK_DOCSTRINGS = {inspect.getdoc(functools.partial), type.__call__.__doc__}


class _NeverBound(tuple[Any, ...]):
    __slots__ = ()


#: An empty default that marks a parameter of Perdure's own methods as one for Python callers only. When the method is
#: an agent or a tool, neither the scope nor a model supplies it.
NEVER_BOUND = _NeverBound()


def _partial_parts(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """The function and the arguments of a partial, also of toolz's `curry` and wrapt's `partial`."""
    if all(hasattr(type(function), name) for name in ("func", "args", "keywords")):
        return function.func, function.args, function.keywords
    if type(function).__name__ == "PartialCallableObjectProxy":
        return function.__wrapped__, function._self_args, function._self_kwargs
    return None


def layers(function: Any) -> list[Any]:
    """The callable and each one that it wraps, outermost first."""
    found = [function]
    while len(found) < _MAX_LAYERS and not isinstance(function, type):
        if parts := _partial_parts(function):
            function = parts[0]
        elif type(function) is types.MethodType:
            function = function.__func__
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif callable(function) and not isinstance(type(function).__call__, types.WrapperDescriptorType):
            function = function.__call__
        else:
            break
        found.append(function)
    return found


class Interface(NamedTuple):
    #: The parameters that are left for a caller.
    signature: inspect.Signature
    #: The arguments that partials and bound methods supply.
    bound: dict[str, Any]


def interface_of(function: Any, *, as_text: bool = False) -> Interface:
    """Reads a callable's parameters. With `as_text`, lazy annotations are left as they were written.

    It raises `TypeError` or `ValueError` if the callable has no signature that can be read.
    """
    binders, found, bound = [], layers(function), {}
    for at, layer in enumerate(found, 1):
        if parts := _partial_parts(layer):
            binders.append(parts[1:])
        elif type(layer) is types.MethodType:
            binders.append(((layer.__self__,), {}))
        elif isinstance(getattr(layer, "__signature__", None), inspect.Signature):
            # A wrapper that states its own signature may have copied into it what a partial further in binds.
            with contextlib.suppress(TypeError, ValueError):
                bound = interface_of(found[at]).bound if at < len(found) else {}
            break
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        signature = inspect.signature(layer, annotation_format=Format.STRING if as_text else Format.FORWARDREF)
    else:
        signature = inspect.signature(layer)
    left = [parameter for name, parameter in signature.parameters.items() if name not in bound]
    interface = Interface(signature.replace(parameters=left), bound)
    for args, keywords in reversed(binders):
        interface = _bind(interface, args, keywords)
    return interface


def _bind(interface: Interface, args: tuple[Any, ...], keywords: dict[str, Any]) -> Interface:
    signature, bound = interface.signature, interface.bound | keywords
    given = signature.bind_partial(*args, **{key: keywords[key] for key in keywords.keys() - interface.bound}).arguments
    left = []
    for name, parameter in signature.parameters.items():
        if name not in given or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            left.append(parameter)
        elif given[name] is getattr(functools, "Placeholder", inspect.Parameter.empty):
            left.append(parameter.replace(kind=parameter.POSITIONAL_ONLY))
        else:
            bound[name] = given[name]
    return Interface(signature.replace(parameters=left), bound)


def parameter_kinds(function: Any) -> dict[str, Any]:
    """The parameters that are left for a caller. It is empty for a callable that cannot be read."""
    try:
        return {name: parameter.kind for name, parameter in interface_of(function).signature.parameters.items()}
    except (TypeError, ValueError):
        return {}


def takes_keyword(function: Any, name: str) -> bool:
    """Whether the callable has a parameter of this name that can be given by keyword. `**kwargs` does not count."""
    kind = parameter_kinds(function).get(name)
    return kind in (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def annotations_of(function: Any, *, strict: bool = False) -> dict[str, Any]:
    """Returns the annotations by parameter, and under "return".

    One that cannot be resolved yet stays as it was written. With `strict` it raises the error of the attempt instead.
    """

    def written(as_text: bool) -> dict[str, Any]:
        signature = interface_of(function, as_text=as_text).signature
        hints = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return hints | {"return": signature.return_annotation}

    def resolved(name: str, hint: Any) -> Any:
        holder = types.SimpleNamespace(__annotations__={name: hint})
        try:
            return typing.get_type_hints(holder, namespace, include_extras=True)[name]
        except Exception:
            if strict:
                raise
            return str(written(as_text=True)[name]) if sys.version_info >= (3, 14) else hint

    inner = layers(function)[-1]
    module = sys.modules.get(getattr(inner, "__module__", None) or "")
    namespace = getattr(inner, "__globals__", None) or getattr(module, "__dict__", {})
    return {name: resolved(name, hint) for name, hint in written(False).items() if hint is not inspect.Parameter.empty}


def docstrings_of(function: Any) -> list[str]:
    """Returns its layers' docstrings, outermost first, except those that `partial` and `dataclass` generate."""
    texts = []
    for layer in layers(function):
        # A method inherits its docstring. Looking for that of an agent's function would bind the agent again.
        is_method = type(layer) is types.MethodType and type(layer.__func__) is types.FunctionType
        text = inspect.getdoc(layer) if is_method or isinstance(layer.__doc__, str) else None
        if text and text not in _STOCK_DOCSTRINGS and not text.startswith(f"{type(layer).__name__}("):
            texts.append(text)
    return list(dict.fromkeys(texts))
