"""A clock that tests can put ahead."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from .. import _core
from .._base.checks import Duration, millis, moment
from .._base.errors import InvalidArgument
from .._base.public import public

if TYPE_CHECKING:
    from typing_extensions import Self


@public
class Clock:
    """Inside its `with` block, Perdure's time in this process is the real time plus what has been advanced.

    A short sleep or backoff, which would be waited out in place, advances it instead.
    """

    def __init__(self) -> None:
        self._before: list[int | None] = []

    def __enter__(self) -> Self:
        self._before.append(before := _core.set_clock(0))
        _core.set_clock(before or 0)
        return self

    def __exit__(self, *_: object) -> None:
        _core.set_clock(self._before.pop())

    def now(self) -> datetime:
        return moment(_core.advance_clock(0))

    def advance(self, duration: Duration) -> None:
        if not self._before:
            raise InvalidArgument("this clock is not in use; write `with Clock() as clock:`, or use perdure_clock")
        _core.advance_clock(millis("the time to advance", duration))

    def advance_to(self, time: datetime) -> None:
        """A time that has passed changes nothing."""
        self.advance(max(time - self.now(), timedelta(0)))
