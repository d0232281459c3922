"""The event loops on which async code runs when its caller is a blocking call."""

from __future__ import annotations

import contextlib
import contextvars
import os
import queue
import sys
import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, TypeVar

from .django_connections import new_executor
from .greenlets import start_native_thread, unpatched

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_level = contextvars.ContextVar("perdure_blocked_loops", default=0)
_loops: list[asyncio.AbstractEventLoop] = []
_lock = threading.Lock()
# A forked child keeps its parent's loops, since closing them would unregister the parent's descriptors.
_inherited: list[asyncio.AbstractEventLoop] = []


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_loops)
    _loops.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The loop of this thread, if one is running. A program that uses no asyncio is spared its import."""
    module = sys.modules.get("asyncio.events")
    return getattr(module, "_get_running_loop", lambda: None)()


def blocked_loops() -> int:
    """How many private loops are waiting, inside a blocking call, for the code that asks."""
    loop = running_loop() if _loops else None
    return max(_level.get(), _loops.index(loop) + 1 if loop in _loops else 0)


def context_for_agents() -> contextvars.Context:
    """A copy of the caller's context variables, in which a blocking call knows which private loops it must avoid."""
    context = contextvars.copy_context()
    context.run(_level.set, blocked_loops())
    return context


def private_loop(level: int | None = None) -> asyncio.AbstractEventLoop:
    """A loop on another thread, for async code under a blocking call.

    It lasts as long as the process, so that async clients work across runs. A blocking call made from this loop
    gets the next one, or it would wait for the thread that it blocks.
    """
    level = blocked_loops() if level is None else level
    with _lock:
        while len(_loops) <= level:
            _loops.append(_start_loop())
    return _loops[level]


def _start_loop() -> asyncio.AbstractEventLoop:
    """asyncio allows one running loop on each thread of the operating system, so a greenlet would not do."""
    import asyncio

    def serve() -> None:
        try:
            # A loop that finds no file descriptor prints a traceback when it is collected, so this fails first.
            os.close(os.open(os.devnull, os.O_RDONLY))
            # gevent ties a loop's selector to the thread that makes it.
            loop = asyncio.new_event_loop()
            loop.set_default_executor(new_executor())
            made.put(loop)
        except Exception as error:
            return made.put(error)
        while True:
            # asyncio lets these out of the loop as well as handing them to whoever awaits the task.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()

    made: queue.SimpleQueue[asyncio.AbstractEventLoop | Exception] = unpatched(queue, "SimpleQueue")()
    start_native_thread(serve, "perdure-loop")
    if isinstance(outcome := made.get(), Exception):
        raise outcome
    return outcome


async def as_coroutine(awaitable: Awaitable[T]) -> T:
    return await awaitable
