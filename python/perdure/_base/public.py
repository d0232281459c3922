"""Gives a public class the name under which users import it."""

from __future__ import annotations

from typing import TypeVar

C = TypeVar("C", bound=type)


def public(cls: C) -> C:
    """Makes reprs, tracebacks and pickles say `perdure.Run`, and not the private module that defines the class.

    Tools such as pydantic resolve a class's string annotations in the module that the class names. So if a public
    class annotates attributes with imported names, its file does without `from __future__ import annotations`.

    This also suits a class that users see, as a result or in a traceback, but that is not exported. pickle cannot
    find such a class by its name.

    `inspect.getsource` also goes by that module, so it finds the source of the class's methods but not of the class.
    """
    cls.__module__ = cls.__module__.partition("._")[0]
    return cls
