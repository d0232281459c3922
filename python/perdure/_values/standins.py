"""What a reader gets in place of an object that cannot be rebuilt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_MAX_TYPE = 200
_MAX_MESSAGE = 8_000
_MAX_TRACEBACK = 32_000


@dataclass(frozen=True)
class Opaque:
    """A stored object whose class is not loaded, or no longer fits `data`. Storing it again changes nothing."""

    type_name: str
    data: Any
    _kind: str = field(default="object", repr=False, compare=False)
    _stored_name: str = field(default="", repr=False, compare=False)

    def __hash__(self) -> int:
        # It may stand in for a set's member or a dict's key, though `data` is usually a dict.
        parts = self.data.values() if isinstance(self.data, dict) else [self.data]
        return hash((self.type_name, frozenset(part for part in parts if isinstance(part, (str, bytes, int, float)))))


@dataclass(frozen=True)
class ErrorInfo:
    """An exception as plain data."""

    type: str
    message: str
    traceback: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"

    @classmethod
    def of(cls, exception: BaseException) -> ErrorInfo:
        """Describes any exception, even one whose own `__str__` fails."""
        return cls(
            _text(lambda: type(exception).__name__, _MAX_TYPE),
            _text(lambda: str(exception), _MAX_MESSAGE),
            _text(lambda: _traceback(exception), _MAX_TRACEBACK),
        )


@dataclass(frozen=True)
class Failed:
    """An item of a `for_each(..., on_failure="collect")` whose branch failed."""

    item: Any
    error: ErrorInfo


class Unfit(Exception):
    """The stored data does not fit the class as it is now."""


class Misfit(Exception):
    """A strict read met data that it cannot make an instance of. `loaded` is false if the class was not found."""

    def __init__(self, type_name: str, reason: str, loaded: bool) -> None:
        super().__init__(type_name, reason, loaded)
        self.type_name = type_name
        self.reason = reason
        self.loaded = loaded

    def __str__(self) -> str:
        return f"a stored {self.type_name} cannot be rebuilt: {self.reason}"


def _traceback(exception: BaseException) -> str:
    import traceback

    return "".join(traceback.format_exception(exception)) if exception.__traceback__ else ""


def _text(produce: Callable[[], str], limit: int) -> str:
    try:
        text = produce()
        if len(text) > limit:
            # Both ends matter: a traceback finishes with the place that raised.
            text = f"{text[: limit // 2]} [... {len(text) - limit} characters cut ...] {text[-(limit // 2) :]}"
        return text.encode("utf-8", "backslashreplace").decode()
    except Exception:
        return "<unprintable>"
