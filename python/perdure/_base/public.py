"""Gives a public class the name under which users import it."""

from __future__ import annotations

from typing import TypeVar

C = TypeVar("C", bound=type)


def public(cls: C) -> C:
    """Makes reprs, tracebacks and pickles say `perdure.Run`, and not the private module that defines the class.

    Tools such as pydantic look for the names in a class's annotations in its module. So a public class with annotated
    attributes is defined in a file without `from __future__ import annotations`.
    """
    cls.__module__ = cls.__module__.partition("._")[0]
    return cls
