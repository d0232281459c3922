"""The calls of `ctx.once`, as a run lists them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Literal

from .. import _core
from .._base.checks import moment
from .._base.error_info import ErrorInfo
from .._base.public import public
from .checkpoints import read_name
from .scope import Decoder


@public
@dataclass(frozen=True, eq=False)
class Checkpoint:
    """One call of a function that an agent gave to `ctx.once`.

    Attributes:
        path: The step's name with its enclosing workflows and indices, such as `review/draft[2]`.
        name: The name that was given to `ctx.once`.
        status: `"completed"` or `"failed"`.
        at: When it was recorded, in UTC.
        attempt: The step's attempt that made the call, counted from 1.
    """

    path: str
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
        """What the function raised, or None if it completed."""
        return ErrorInfo(**self._read()["info"]) if self.status == "failed" else None


def checkpoints_of(state: _core.RunState, decode: Decoder) -> Iterator[Checkpoint]:
    for path, stored_name, at, attempt, value in state.checkpoints():
        name, has_failed = read_name(stored_name)
        if name is not None:
            status: Literal["completed", "failed"] = "failed" if has_failed else "completed"
            yield Checkpoint(path, name, status, moment(at), attempt, partial(decode, value))
