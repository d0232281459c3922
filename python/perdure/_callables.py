"""Reads a user's callable through the decorators, partials and bound methods around it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple

_MAX_LAYERS = 100
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
# Code that names one of these runs a coroutine to its end, and so cannot be called on an event loop.
_LOOP_RUNNERS = {"run_until_complete", "run_coroutine_threadsafe", "Runner", "async_to_sync", "AsyncToSync"}
_STOCK_DOCSTRINGS = {inspect.getdoc(functools.partial), type.__call__.__doc__}


def is_partial(function: Any) -> bool:
    """Other libraries' partials, such as toolz's `curry`, have the same three attributes."""
    return all(hasattr(type(function), name) for name in ("func", "args", "keywords"))


def layers(function: Any) -> list[Any]:
    """The callable and each one that it wraps, outermost first."""
    found = [function]
    while len(found) < _MAX_LAYERS and not isinstance(function, type):
        if is_partial(function):
            function = function.func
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
    """Raises `TypeError` or `ValueError` if it cannot be read. With `as_text`, lazy annotations are left as written."""
    binders = []
    for layer in layers(function):
        if is_partial(layer):
            binders.append((layer.args, layer.keywords))
        elif type(layer) is types.MethodType:
            binders.append(((layer.__self__,), {}))
        elif isinstance(getattr(layer, "__signature__", None), inspect.Signature):
            break
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        signature = inspect.signature(layer, annotation_format=Format.STRING if as_text else Format.FORWARDREF)
    else:
        signature = inspect.signature(layer)
    interface = Interface(signature, {})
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


def annotations_of(function: Any) -> dict[str, Any]:
    """By parameter, and under "return". One that cannot be resolved now is a string."""

    def written(as_text: bool) -> dict[str, Any]:
        signature = interface_of(function, as_text=as_text).signature
        hints = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        return hints | {"return": signature.return_annotation}

    def resolved(name: str, hint: Any) -> Any:
        holder = types.SimpleNamespace(__annotations__={name: hint})
        try:
            return typing.get_type_hints(holder, namespace, include_extras=True)[name]
        except Exception:
            return str(written(as_text=True)[name]) if sys.version_info >= (3, 14) else hint

    inner = layers(function)[-1]
    module = sys.modules.get(getattr(inner, "__module__", None) or "")
    namespace = getattr(inner, "__globals__", None) or getattr(module, "__dict__", {})
    return {name: resolved(name, hint) for name, hint in written(False).items() if hint is not inspect.Parameter.empty}


def docstrings_of(function: Any) -> list[str]:
    """Those of its layers, outermost first, less what `partial` and `dataclass` write for themselves."""
    texts = []
    for layer in layers(function):
        # A method inherits its docstring. Looking for that of an agent's function would bind the agent again.
        is_method = type(layer) is types.MethodType and type(layer.__func__) is types.FunctionType
        text = inspect.getdoc(layer) if is_method or isinstance(layer.__doc__, str) else None
        if text and text not in _STOCK_DOCSTRINGS and not text.startswith(f"{type(layer).__name__}("):
            texts.append(text)
    return list(dict.fromkeys(texts))


def is_async(function: Any) -> bool:
    """Whether to call it on an event loop: it leads to an `async def`, and no wrapper runs that to its end."""
    found = layers(function)
    first = next((at for at, layer in enumerate(found) if inspect.iscoroutinefunction(layer)), None)
    return first is not None and not any(_runs_a_loop(layer, 2) for layer in found[:first])


def _runs_a_loop(function: Any, depth: int) -> bool:
    if not isinstance(function, types.FunctionType):
        function = inspect.getattr_static(type(function), "__call__", None)
    if not isinstance(function, types.FunctionType) or inspect.iscoroutinefunction(function):
        return False
    names = {name for code in _code_in(function.__code__) for name in code.co_names}
    if names & _LOOP_RUNNERS or ("run" in names and names & {"asyncio", "anyio", "uvloop"}):
        return True
    return depth > 0 and any(_runs_a_loop(other, depth - 1) for _, other, _ in _variables(function, [], True))


def callees(function: Any, *, loosely: bool = False, depth: int = 4) -> Iterator[tuple[str, Any]]:
    """The callables that it uses, each with its variable's name. A wrapper without `functools.wraps` has no other link.

    With `loosely`, also those in collections, and those of which it reads an attribute.
    """
    found = layers(function)
    inner = found[-1]
    if not isinstance(inner, types.FunctionType):
        return
    instances = [layer.__self__ for layer in found if type(layer) is types.MethodType]
    for name, value, is_global in _variables(inner, instances, loosely):
        members = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
        for callee in filter(callable, [value, *(members if loosely else ())]):
            yield name, callee
            if depth and (loosely or not is_global):
                yield from callees(callee, depth=depth - 1 if not is_global else 0)


def _variables(
    function: types.FunctionType, instances: list[Any], with_owners: bool
) -> Iterator[tuple[str, Any, bool]]:
    """The name and value of each global, enclosed variable and attribute of `instances` that the code loads.

    Those that are loaded only to read an attribute are left out, unless `with_owners`.
    """
    import dis

    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for code in _code_in(function.__code__):
        for instruction, following in itertools.pairwise(dis.get_instructions(code)):
            name = instruction.argval
            if following.opname in _ATTRIBUTE_LOADS and not with_owners:
                continue
            if instruction.opname == "LOAD_GLOBAL":
                yield name, function.__globals__.get(name), True
            elif instruction.opname == "LOAD_DEREF" and name in cells:
                with contextlib.suppress(ValueError):  # The variable has not been assigned yet.
                    yield name, cells[name].cell_contents, False
            elif instruction.opname in _ATTRIBUTE_LOADS:
                yield from ((name, inspect.getattr_static(each, name, None), False) for each in instances)


def _code_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_in(constant)
