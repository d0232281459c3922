"""What a reader gets in place of an object that cannot be rebuilt."""

from dataclasses import dataclass, field
from typing import Any

from .._base.error_info import ErrorInfo
from .._base.public import public


@public
@dataclass(frozen=True)
class Opaque:
    """Stands in for a stored object whose class is not loaded, or does not fit the stored data.

    Storing it again changes nothing, so a process that has the class still reads the real object.

    Attributes:
        type_name: The stored name of the object's type, such as `shop.Order`.
        data: What was stored, which is usually a dict of the object's fields.
    """

    type_name: str
    data: Any
    _kind: str = field(default="object", repr=False, compare=False)
    _stored_name: str = field(default="", repr=False, compare=False)

    def __hash__(self) -> int:
        # An Opaque may be a set's member or a dict's key, so it needs a hash even when `data` is a dict.
        parts = self.data.values() if isinstance(self.data, dict) else [self.data]
        return hash((self.type_name, frozenset(part for part in parts if isinstance(part, (str, bytes, int, float)))))


@public
@dataclass(frozen=True)
class Failed:
    """Takes the place of a result in a `for_each(..., on_failure="collect")`, for an item that failed.

    Attributes:
        item: The item.
        error: What its step raised.
    """

    item: Any
    error: ErrorInfo


@public
class DataMismatch(Exception):
    """The stored data does not fit the class as it is now."""


@public
class SchemaMismatch(Exception):
    """A strict read met data that it cannot make an instance of. `loaded` is false if the class was not found."""

    def __init__(self, type_name: str, reason: str, loaded: bool) -> None:
        super().__init__(type_name, reason, loaded)
        self.type_name = type_name
        self.reason = reason
        self.loaded = loaded

    def __str__(self) -> str:
        return f"a stored {self.type_name} cannot be rebuilt: {self.reason}"
