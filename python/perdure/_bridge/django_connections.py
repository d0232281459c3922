"""Looks after Django's database connections, which belong to a thread and are otherwise renewed only by requests.

Nothing here imports Django. In a program without it, each function costs a look at `sys.modules`.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.log import log_exception

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

# This is as many as anyio has.
_TOOL_THREADS = 40
_tasks: set[Any] = set()


def _handler() -> Any:
    """Django's `connections`, if the program has loaded and configured it."""
    handler = getattr(sys.modules.get("django.db"), "connections", None)
    return handler if handler is not None and sys.modules["django.conf"].settings.configured else None


def _for_each(tend: Callable[[Any], None]) -> None:
    if (handler := _handler()) is not None:
        for connection in handler.all(initialized_only=True):
            try:
                tend(connection)
            except Exception as error:
                log_exception(f"Django's connection {connection.alias!r} could not be closed", error, "WARNING")


def close_old() -> None:
    """Does what Django does before and after a request. It is for Perdure's own threads, between two calls."""
    _for_each(_close_if_old)


def _close_if_old(connection: Any) -> None:
    if connection.in_atomic_block:
        # The last call never left its block. Django would refuse every query, so the next call gets a new wrapper.
        del _handler()[connection.alias]
        connection.close()
    else:
        connection.close_if_unusable_or_obsolete()


def new_executor(threads: int | None = None) -> ThreadPoolExecutor:
    """Makes an executor whose threads treat each call as a request, for sync code that async code hands over."""
    from concurrent.futures import ThreadPoolExecutor

    class Executor(ThreadPoolExecutor):
        def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
            return super().submit(_as_request, partial(fn, *args, **kwargs))

    return Executor(threads, "perdure-executor")


def _as_request(function: Callable[[], T]) -> T:
    close_old()
    try:
        return function()
    finally:
        close_old()


def shared_executor() -> ThreadPoolExecutor | None:
    """This process's executor for other libraries' tools, or None in a program without Django."""
    return None if _handler() is None else _executor_of(os.getpid())


@cache
def _executor_of(process: int) -> ThreadPoolExecutor:
    return new_executor(_TOOL_THREADS)


def close_all() -> None:
    """Closes the connections of one of Perdure's own threads, which is about to end."""
    _for_each(lambda connection: connection.close())


def close_broken() -> None:
    """Closes the connections that have failed and no longer work. That is safe on the caller's thread too."""
    _for_each(_close_if_broken)


def _close_if_broken(connection: Any) -> None:
    is_idle = connection.connection is not None and connection.autocommit and not connection.in_atomic_block
    if is_idle and connection.errors_occurred and not connection.is_usable():
        connection.close()


def close_broken_after_failure() -> None:
    """Runs `close_broken` where a failed step's queries ran, which for async code is the thread of `sync_to_async`."""
    close_broken()
    if _handler() is None:
        return
    import asyncio

    with contextlib.suppress(RuntimeError):  # A sync step has no loop.
        loop = asyncio.get_running_loop()
        # The step does not wait, since that thread may be busy. It takes its work in order, so this precedes a retry.
        _tasks.add(task := loop.create_task(_close_broken_on_shared_thread()))
        task.add_done_callback(_tasks.discard)


async def _close_broken_on_shared_thread() -> None:
    from asgiref.sync import sync_to_async

    try:
        await sync_to_async(close_broken)()
    except RuntimeError as error:  # The thread has ended with its request, or is itself waiting for this run.
        log_exception("Django's connections for async code were not checked", error, "DEBUG")
