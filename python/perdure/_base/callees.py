"""Guesses from a function's bytecode what it calls, for wrappers that do not say what they wrap or how."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

from .callables import interface_of, layers

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
# Code that names one of these runs a coroutine to its end, and so cannot be called on an event loop.
_LOOP_RUNNERS = {"run_until_complete", "run_coroutine_threadsafe", "Runner", "async_to_sync", "AsyncToSync"}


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


def callees(function: Any, depth: int = 4) -> Iterator[tuple[str, Any]]:
    """Yields the callables that a function uses or that a partial gives it, each with its variable's name."""
    found = layers(function)
    inner = found[-1]
    if not isinstance(inner, types.FunctionType):
        return
    instances = [layer.__self__ for layer in found if type(layer) is types.MethodType]
    arguments = []
    with contextlib.suppress(TypeError, ValueError):
        arguments = [(name, value, False) for name, value in interface_of(function).bound.items() if name != "self"]
    for name, callee, is_global in [*arguments, *_variables(inner, instances, False)]:
        if callable(callee):
            yield name, callee
            if depth and not is_global:
                yield from callees(callee, depth - 1)


def passes_on_arguments(function: Any) -> bool:
    """Whether the function's code makes a call with `*args` or `**kwargs`."""
    import dis

    inner = layers(function)[-1]
    codes = _code_in(inner.__code__) if isinstance(inner, types.FunctionType) else ()
    return any(each.opname == "CALL_FUNCTION_EX" for code in codes for each in dis.get_instructions(code))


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
