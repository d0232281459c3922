"""Finds the workflows that `module:attribute` names."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from .._base.error_info import ErrorInfo
from .._base.errors import InvalidArgument
from .._runtime.schedules import Schedule
from .._runtime.worker import Worker
from .._runtime.workflow import Workflow

Target = Workflow | Schedule | Worker
_DJANGO_SETTINGS = "DJANGO_SETTINGS_MODULE"


def load(target: str) -> list[Target]:
    where, _, attribute = target.rpartition(":")
    if not where or not all(part.isidentifier() for part in attribute.split(".")):
        raise InvalidArgument(f"{target!r} is neither module:attribute nor path/to/file.py:attribute")
    module = _imported(where)
    try:
        found: object = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if isinstance(value, Target)]
        raise InvalidArgument(
            f"{where} has no {attribute!r}; its workflows are: {', '.join(names) or 'none'}"
        ) from None
    items: list[Any] = list(found) if isinstance(found, list | tuple) else [found]
    if not items or not all(isinstance(item, Target) for item in items):
        raise InvalidArgument(
            f"{target} must be a Workflow, a Schedule, a Worker or a list of them, not this {type(found).__name__}"
        )
    return items


def _imported(where: str) -> ModuleType:
    is_file = where.endswith(".py")
    if is_file and not os.path.isfile(where):
        raise InvalidArgument(f"there is no file {where}; check the path")
    _search(Path.cwd())
    load = partial(_from_file, Path(where).resolve()) if is_file else partial(importlib.import_module, where)
    try:
        # The module comes first, since it may load a .env file, change the path or set Django up by itself.
        try:
            module = load()
        except Exception as error:
            if type(error).__name__ != "AppRegistryNotReady":
                raise
            _set_up_django()
            module = load()
        _set_up_django()
    except (Exception, SystemExit) as error:
        needs_settings = type(error).__module__ == "django.core.exceptions" and not os.environ.get(_DJANGO_SETTINGS)
        advice = f"; set {_DJANGO_SETTINGS}, and Perdure sets Django up" if needs_settings else ""
        raise InvalidArgument(f"{where} cannot be imported: {ErrorInfo.of(error)}{_place(error)}{advice}") from error
    return module


def _set_up_django() -> None:
    """Does what `manage.py` does, so that the module can import models."""
    if os.environ.get(_DJANGO_SETTINGS) and importlib.util.find_spec("django"):
        import django
        from django.apps import apps

        if not apps.ready:
            django.setup()


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _from_file(path: Path) -> ModuleType:
    # Stored values name their class's module, so the file gets the name that the application imports it by.
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    _search(root)
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if root != path.parent:
        return importlib.import_module(name)
    while taken := sys.modules.get(name):
        if Path(getattr(taken, "__file__", None) or "").resolve() == path:
            return taken
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _place(error: BaseException) -> str:
    """The line of a module's top level that failed."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
