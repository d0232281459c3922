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
    """Lets a test put Perdure's time ahead, over sleeps, backoff, deadlines and leases.

    Inside its `with` block, Perdure's time in this process is the real time plus what has been advanced. A short sleep
    or backoff, which would be waited out in place, advances it instead. An agent's `timeout` stays in real time.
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
        """Returns Perdure's present time, in UTC."""
        return moment(_core.advance_clock(0))

    def advance(self, duration: Duration) -> None:
        """Puts the time ahead.

        Args:
            duration: How far, in seconds or as a timedelta.

        Raises:
            InvalidArgument: The clock is used outside its `with` block, or the duration is negative.
        """
        if not self._before:
            raise InvalidArgument("this clock is not in use; write `with Clock() as clock:`, or use perdure_clock")
        _core.advance_clock(millis("the time to advance", duration))

    def advance_to(self, time: datetime) -> None:
        """Puts the time ahead to a given moment. One that has passed changes nothing.

        Args:
            time: The moment, with a time zone, such as `run.wake_at`.

        Raises:
            InvalidArgument: The clock is used outside its `with` block.
        """
        self.advance(max(time - self.now(), timedelta(0)))
