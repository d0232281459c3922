"""What pauses need to know about asyncio's tasks, and to do with them."""

from __future__ import annotations

import sys
import types
from collections.abc import Awaitable, Callable, Iterator
from contextvars import Context, copy_context
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from .._bridge.private_loops import running_loop

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


def current_task() -> asyncio.Task[Any] | None:
    return sys.modules["asyncio"].current_task() if running_loop() else None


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


def holds_task_group(coroutine: Any) -> bool:
    """Whether a variable of this coroutine, or of one that it awaits, holds a task group of asyncio or anyio."""
    return any(type(value).__name__ == "TaskGroup" for frame in _frames(coroutine) for value in _variables(frame))


def _frames(coroutine: Any) -> Iterator[types.FrameType]:
    if getattr(coroutine, "cr_running", False):
        frame: types.FrameType | None = sys._getframe()
        while frame and frame is not coroutine.cr_frame.f_back:
            yield frame
            frame = frame.f_back
        return
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _variables(frame: types.FrameType) -> list[Any]:
    """The values of the frame's variables, and of the attributes of its `self`."""
    variables = frame.f_locals
    return [*variables.values(), *getattr(variables.get("self"), "__dict__", {}).values()]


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
