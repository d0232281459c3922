"""Prints the public names of the Perdure that is installed, as JSON: `python -m upgrade.surface`.

Each name maps to its parameters, as (name, kind, is_required), or to None if it is not called.
"""

import argparse
import ast
import contextlib
import importlib
import inspect
import json
import pkgutil
import runpy
import sys
import textwrap
from unittest.mock import patch

from starlette.applications import Starlette

import perdure
import perdure.ui

PROTOCOLS = "call enter exit aenter aexit iter len contains getitem setitem delitem add radd"


def parameters(function):
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in, such as the constructor of Exception.
        return None
    return [[p.name, p.kind.name, p.default is p.empty and not p.kind.name.startswith("VAR")] for p in found]


def constructor(cls):
    """A constructor with `**options` is taken to pass them to its base class."""
    own = parameters(cls)
    if not (own and own[-1][1] == "VAR_KEYWORD" and is_ours(cls.__base__)):
        return own
    names = {name for name, _, _ in own}
    inherited = constructor(cls.__base__) or []
    return [*own[:-1], *(p for p in inherited if p[1] == "KEYWORD_ONLY" and not p[2] and p[0] not in names), own[-1]]


def is_ours(cls):
    return cls.__module__.partition(".")[0] == "perdure"


def attributes(cls):
    """The names that the class declares, or that its methods assign on `self`."""
    yield from inspect.get_annotations(cls)
    for function in filter(inspect.isfunction, vars(cls).values()):
        with contextlib.suppress(OSError):  # A dataclass's methods have no source.
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                    yield from [node.attr] * (ast.unparse(node.value) == "self")


def members(name, cls):
    own = list(filter(is_ours, cls.__mro__))
    protocols = {f"__{each}__" for each in PROTOCOLS.split()}.intersection(dir(cls))
    for member in {*dir(cls), *(attribute for base in own for attribute in attributes(base))}:
        if member in protocols or not member.startswith("_"):
            value = getattr(cls, member, None)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield f"{name}.{member}", parameters(value) if is_method else None
    for base in cls.__mro__[1:]:
        if base.__module__ == "builtins" or base.__name__ in perdure.__all__:
            yield f"{name} as a subclass of {base.__name__}", None


def public_modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def python_names():
    for module in public_modules(perdure):
        for export in getattr(module, "__all__", []):
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            if inspect.isclass(value):
                yield name, constructor(value)
                yield from members(name, value)
            else:
                yield name, parameters(value) if callable(value) else None

    # The classes of these results are not exported, but their members are public.
    store = perdure.MemoryStore()
    run = perdure.Workflow("surface", lambda: None, store=store).run()
    results = {
        "Store.runs()": store.runs(),
        "Store.pending()": store.pending(),
        "Run.history": run.history,
        "Content.row": perdure.Content(["n"], (1,)).row,
        "ui.create_app()": perdure.ui.create_app(store),
    }
    for name, result in results.items():
        yield from members(f"perdure.{name}", type(result))


def command_names(command, parser):
    """A command's parameters are its arguments and flags. A flag's parameter is its value. Hidden flags are private."""
    positional, flags = [], []
    for action in parser._actions:
        if action.help == argparse.SUPPRESS:
            continue
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from command_names(f"{command} {name}", inner)
        elif action.option_strings:
            flags.append([max(action.option_strings, key=len), "KEYWORD_ONLY", action.required])
            value = [["value", "POSITIONAL_ONLY", action.nargs not in ("?", "*")]] * (action.nargs != 0)
            for flag in action.option_strings:
                yield f"{command} {flag}", value
                yield from ((f"{command} {flag} {choice}", None) for choice in action.choices or ())
        else:
            positional.append([action.dest, "POSITIONAL_ONLY", action.nargs not in ("?", "*")])
            if action.nargs in ("+", "*"):
                positional.append([action.dest, "VAR_POSITIONAL", False])
    yield command, positional + flags


def command_line():
    """The parser is caught as the command is about to use it."""
    parse = patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
    with parse as parsing, contextlib.suppress(SystemExit):
        runpy.run_module("perdure", run_name="__main__")
    return command_names("$ perdure", parsing.call_args.args[0])


def routes():
    """The Starlette app is caught as it is made."""
    with patch.object(Starlette, "__init__", autospec=True, side_effect=Starlette.__init__) as making:
        perdure.ui.create_app(perdure.MemoryStore())
    for route in making.call_args.args[0].routes:
        for method in getattr(route, "methods", ["GET"]):
            yield f"{method} {route.path}", None


if __name__ == "__main__":
    json.dump(dict([*python_names(), *command_line(), *routes()]), sys.stdout, sort_keys=True)
