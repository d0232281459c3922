"""What pauses need to know about asyncio's tasks, and to do with them."""

from __future__ import annotations

import heapq
import sys
import types
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

# Enough turns of the loop for the end of a task to reach whatever waits for it, through a few layers.
_TURNS = 8


def current_task() -> asyncio.Task[Any] | None:
    module = sys.modules.get("asyncio")
    return module.current_task() if module and module._get_running_loop() else None


def futures_under(root: object) -> dict[Any, Any]:
    """The futures that `root` waits for through tasks and `gather`, and itself, each with the one that waits for it.

    asyncio has no public way to this on every version. What is not found here only waits until after the answer.
    """
    parents: dict[Any, Any] = {}
    waiting: list[tuple[Any, Any]] = [(root, None)]
    while waiting:
        future, parent = waiting.pop()
        if future is not None and future not in parents:
            parents[future] = parent
            children = getattr(future, "_children", None) or [getattr(future, "_fut_waiter", None)]
            waiting += [(child, future) for child in children]
    return parents


def is_in_task_group(outermost: types.CodeType) -> bool:
    """Whether a caller below `outermost` holds a task group of asyncio or anyio."""
    frame: types.FrameType | None = sys._getframe()
    while frame and frame.f_code is not outermost:
        if any(type(value).__name__ == "TaskGroup" for value in list(frame.f_locals.values())):
            return True
        frame = frame.f_back
    return False


async def as_coroutine(awaitable: Awaitable[T]) -> T:
    return await awaitable


async def outcome_of(work: Callable[[], Awaitable[T]]) -> tuple[T | None, BaseException | None, Context]:
    """The result or the exception, and the context variables. A task would raise `SystemExit` out of its loop."""
    try:
        return await work(), None, copy_context()
    except sys.modules["asyncio"].CancelledError:
        raise
    except BaseException as error:
        return None, error, copy_context()


@cache
def lasting_task_class() -> Callable[[Any, Callable[[], bool]], asyncio.Task[Any]]:
    import asyncio

    class LastingTask(asyncio.Task):  # type: ignore[type-arg]
        """It can outlast the end of `asyncio.run`, which cancels all tasks of its stopped loop."""

        def __init__(self, coroutine: Any, must_last: Callable[[], bool]) -> None:
            super().__init__(coroutine)
            self._must_last = must_last

        def cancel(self, msg: Any = None) -> bool:
            return (not self._must_last() or self.get_loop().is_running()) and super().cancel(msg)

    return LastingTask


class Replay:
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
