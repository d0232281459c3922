"""What `ctx.once` records: the names under which it does, and how a run lists it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Literal

from .. import _core
from .._base.checks import moment
from .._base.error_info import ErrorInfo
from .._base.public import public
from .scope import Decoder

# These prefixes are part of the stored format. Any other name that begins with NUL is one of Perdure's own.
_ON_ERROR, _FAILURE = "on_error\0", "\0failure "


def result_name(name: str, task: str) -> str:
    """`on_error` has its own names."""
    return _ON_ERROR + name if task == "recover" else name


def failure_name(name: str, task: str, attempt: int, try_number: int) -> str:
    """A result serves every later attempt, but a failure belongs to one try of one attempt."""
    return f"{_FAILURE}{attempt} {try_number} {result_name(name, task)}"


@public
@dataclass(frozen=True, eq=False)
class Checkpoint:
    """One call of a function that an agent gave to `ctx.once`."""

    #: The step's name with its enclosing workflows and indices.
    path: str
    #: The name given to `ctx.once`.
    name: str
    status: Literal["completed", "failed"]
    at: datetime
    attempt: int
    _read: Callable[[], Any] = field(repr=False)

    @property
    def result(self) -> Any:
        """What the function returned, or None if it failed."""
        return self._read() if self.status == "completed" else None

    @property
    def error(self) -> ErrorInfo | None:
        return ErrorInfo(**self._read()["info"]) if self.status == "failed" else None


def checkpoints_of(snapshot: _core.Snapshot, decode: Decoder) -> Iterator[Checkpoint]:
    for path, stored_name, at, attempt, value in snapshot.checkpoints():
        has_failed = stored_name.startswith(_FAILURE)
        name = (stored_name.split(" ", 3)[3] if has_failed else stored_name).removeprefix(_ON_ERROR)
        if not name.startswith("\0"):
            status: Literal["completed", "failed"] = "failed" if has_failed else "completed"
            yield Checkpoint(path, name, status, moment(at), attempt, partial(decode, value))
