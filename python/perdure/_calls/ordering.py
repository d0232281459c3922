"""Returns recorded results to concurrent tasks in the order in which they first came."""

from __future__ import annotations

import heapq
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import asyncio

# Enough turns of the loop for the end of a task to reach whatever waits for it, through a few layers.
_TURNS = 8


class RecordedOrder:
    """Lets concurrent tasks go on in a recorded order, so that a race among them has the same winner each time."""

    def __init__(self) -> None:
        self._waiting: list[tuple[int, asyncio.Future[None]]] = []

    async def wait_for_turn(self, place: int) -> None:
        loop = sys.modules["asyncio"].get_running_loop()
        if not self._waiting:
            loop.call_soon(self._release, loop, _TURNS)
        heapq.heappush(self._waiting, (place, turn := loop.create_future()))
        await turn

    def _release(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        if not turns and not (turn := heapq.heappop(self._waiting)[1]).done():
            turn.set_result(None)
        if self._waiting:
            loop.call_soon(self._release, loop, turns - 1 if turns else _TURNS)
