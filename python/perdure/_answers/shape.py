"""What every supported annotation is turned into."""

from __future__ import annotations

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from .._base.error_info import ErrorInfo
from .._base.errors import InvalidAnswer

Schema = dict[str, Any]


class Definitions:
    """The `$defs` of the schema being written."""

    def __init__(self, for_forms: bool = False) -> None:
        self.for_forms = for_forms
        self.schemas: dict[str, Schema] = {}
        self.names: dict[Shape, str] = {}

    def reserve(self, name: str) -> str:
        name = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in name)
        while name in self.schemas:
            name += "_"
        self.schemas[name] = {}
        return name


class Shape(ABC):
    """A type's schema and its builder, side by side so that they agree."""

    @abstractmethod
    def schema(self, definitions: Definitions) -> Schema: ...

    @abstractmethod
    def build(self, plain: Any, path: str) -> Any:
        """Makes an instance from JSON-shaped data. `path` says where `plain` is in the answer, for errors."""


def mismatch(path: str, expected: str, plain: Any) -> InvalidAnswer:
    return InvalidAnswer(f"{path} must be {expected}, not {reprlib.repr(plain)}.")


def construct(make: Callable[[], Any], path: str, type_name: str) -> Any:
    """Runs a class's own code, whose exceptions mean that it rejects the answer."""
    try:
        return make()
    except Exception as error:
        raise InvalidAnswer(f"{path} is not a valid {type_name}: {ErrorInfo.of(error)}") from error
