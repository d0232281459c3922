"""Finds a class by its stored name, without importing anything but Perdure itself."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from .._base.errors import InvalidArgument

T = TypeVar("T")

_PLAIN = (type(None), bool, int, float, str, bytes, list, tuple, set, frozenset, dict)
_MAIN = "__main__"
_OWN_PACKAGES = ("perdure", "perdure.testing")
# Factories such as `DataFrame.itertuples` make any number of classes of one name.
_MAX_CLASSES_PER_NAME = 32


class Codec(NamedTuple):
    cls: type
    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


_codecs: dict[str, Codec] = {}
_remembered: dict[str, tuple[type, ...]] = {}
#: The modules that define steps. Another process may have run one of them as its script.
step_modules: set[str] = set()


def register_type(cls: type[T], encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Makes the instances of a class storable.

    Call it in every process that reads them. Any other process reads an `Opaque`.

    Args:
        cls: The class. Its subclasses are not included.
        encode: A function that turns an instance into a storable value.
        decode: A function that turns that value back into an instance.

    Raises:
        InvalidArgument: The arguments are not a class and two functions, or the class is a plain type such as `dict`.
    """
    if not isinstance(cls, type) or not callable(encode) or not callable(decode):
        raise InvalidArgument("register_type takes a class and two functions: register_type(cls, encode, decode).")
    if cls in _PLAIN:
        raise InvalidArgument(f"{cls.__name__} is always stored as it is. Register a class of your own instead.")
    _codecs[name_of(cls)] = Codec(cls, encode, decode)


def codec_of(cls: type) -> Codec | None:
    return _codecs.get(name_of(cls))


def name_of(cls: type) -> str:
    # multiprocessing runs the main script again under this other name.
    module = _MAIN if cls.__module__ == "__mp_main__" else cls.__module__
    return public_name(f"{module}.{cls.__qualname__}")


def is_own(name: str) -> bool:
    return name.startswith("perdure.")


def public_name(name: str) -> str:
    """Perdure's own classes go by the package that exports them, whichever private module defines them.

    Stores also hold names with the private module in them, such as `perdure._usage.Usage` for `perdure.Usage`.
    """
    if not is_own(name) or "._" not in name:
        return name
    return f"{name.partition('._')[0]}.{name.rpartition('.')[2]}"


def remember(cls: type) -> None:
    """Lets this process find a class that no module holds, such as one defined in a function."""
    name = name_of(cls)
    known = _remembered.get(name, ())
    if not known or known[0] is not cls:
        _remembered[name] = (cls, *(other for other in known if other is not cls))[:_MAX_CLASSES_PER_NAME]


def find_classes(name: str, classes: Mapping[str, type]) -> tuple[type, ...]:
    """The classes that `name` may mean, best first."""
    name = public_name(name)
    given = classes.get(name)
    if given is not None:
        # An annotation can be older than the definition that a notebook's module now holds.
        return ((name_of(given) == name and in_modules(name)) or given,)
    if found := in_modules(name):
        return (found,)
    if name in _codecs:
        return (_codecs[name].cls,)
    return remembered_classes(name) or _script_class(name, classes) or tuple(filter(None, [in_scripts(name)]))


def remembered_classes(name: str) -> tuple[type, ...]:
    return _remembered.get(name, ())


def annotated_classes(name: str, classes: Mapping[str, type]) -> tuple[type, ...]:
    return tuple(cls for cls in classes.values() if name_of(cls) == name) or _script_class(name, classes)


def loaded_classes(name: str) -> list[type]:
    """Every class of this name in the process, whatever holds it. Of those with one base, the newest is first."""
    if name.partition(".")[0] not in sys.modules:
        return []
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        cls = waiting.pop()
        if id(cls) not in found:
            found[id(cls)] = cls
            waiting += type.__subclasses__(cls)
    qualified_name = vars(type)["__qualname__"].__get__  # This bypasses metaclasses, so that none of their code runs.
    return [cls for cls in found.values() if name.endswith(qualified_name(cls)) and name_of(cls) == name]


def in_modules(name: str) -> type | None:
    """The class that an imported module now holds under `name`."""
    package, _, exported = name.rpartition(".")
    if package in _OWN_PACKAGES and exported in (module := importlib.import_module(package)).__all__:
        getattr(module, exported)  # The package loads some of its classes on first use.
    plain_name, bracket, _ = name.partition("[")
    parts = plain_name.split(".")
    for split in range(len(parts) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(parts[:split]))
        for part in parts[split:]:
            found = _namespace(found).get(part)
        if issubclass(type(found), type):
            if not bracket:
                return found  # type: ignore[no-any-return]
            # pydantic makes `Page[Order]` a subclass of `Page`.
            return next((cls for cls in reversed(type.__subclasses__(found)) if name_of(cls) == name), None)
    return None


def in_scripts(name: str) -> type | None:
    """Finds a class whose module is the main script in one process and an imported module in another."""
    if name.startswith(f"{_MAIN}."):
        found = {in_modules(module + name.removeprefix(_MAIN)) for module in step_modules.copy()} - {None}
        return found.pop() if len(found) == 1 else None
    main = _namespace(sys.modules.get(_MAIN))
    module = getattr(main.get("__spec__"), "name", None) or os.path.basename(main.get("__file__", "")).removesuffix(
        ".py"
    )
    return in_modules(_MAIN + name.removeprefix(module)) if name.startswith(f"{module}.") else None


def _namespace(holder: object) -> Mapping[str, Any]:
    # This avoids `getattr` and `vars`, which would make a lazy module import something.
    try:
        base: Any = type if issubclass(type(holder), type) else object
        namespace: Mapping[str, Any] = base.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return namespace


def _script_class(name: str, classes: Mapping[str, type]) -> tuple[type, ...]:
    """Finds a script's class among the annotated and registered ones, under its other module name.

    The class is in `__main__` when the script is run, and in a named module when it is imported.
    """
    stored_from_main = name.startswith(f"{_MAIN}.")
    matches = {
        cls
        for cls in (*classes.values(), *(codec.cls for codec in list(_codecs.values())))
        if name_of(cls).startswith(f"{_MAIN}.") != stored_from_main
        and (name == f"{_MAIN}.{cls.__qualname__}" if stored_from_main else name.endswith(f".{cls.__qualname__}"))
    }
    return tuple(matches) if len(matches) == 1 else ()
