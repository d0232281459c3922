"""Serves Rust's requests to stores written in Python."""

from __future__ import annotations

import inspect
import itertools
import os
import threading
import weakref
from collections.abc import AsyncIterable
from functools import partial
from typing import Any

from .. import _core
from .._base.escaping import printable
from .._base.log import log_exception
from .._bridge import Handler, LoopWaiter, ThreadWaiter, Waiter, loop_waiter, run_sync, thread_waiter
from .._bridge.private_loops import blocked_loops, private_loop
from .._bridge.threads import DEFAULT_THREADS, ThreadLimit, ThreadWork

METHODS = ("append", "load", "delete", "run_ids")

_keys = itertools.count(1)
_handlers: weakref.WeakValueDictionary[int, CustomStoreHandler] = weakref.WeakValueDictionary()
# Requests that the caller's thread or loop cannot serve go to a service thread. There is one for each process and
# each level of private loop.
_service_channels: dict[tuple[int, int], _core.Channel] = {}
_tasks: set[Any] = set()


class _WrongResult(Exception):
    pass


class CustomStoreHandler(Handler):
    """Calls the methods of a store written in Python, when Rust asks for them.

    A sync store is called on the thread of a blocking call, and an async one on the loop of an async call.
    """

    def __init__(self, store: Any, client: _core.StoreClient) -> None:
        self._store = store
        self.settings = client  # Only its settings and signals are used.
        self._key = next(_keys)
        methods = [getattr(store, name) for name in METHODS]
        self.is_async = any(inspect.iscoroutinefunction(m) or inspect.isasyncgenfunction(m) for m in methods)
        self.last_error: BaseException | None = None
        # What each method has raised since it last succeeded. The retries during an outage are logged once.
        self._logged: dict[str, type] = {}
        # The same for each run's `load`, which may keep failing while the others succeed.
        self._logged_loads: dict[str, type] = {}
        self._thread_limits: dict[int, ThreadLimit] = {}
        _handlers[self._key] = self

    def client(self, waiter: Waiter, job: _core.Job) -> _core.StoreClient:
        if isinstance(waiter, LoopWaiter) != self.is_async:
            return self.settings.with_custom_store(self._key, job, _service_channel(), None)
        # Heartbeats are due while the caller's thread is inside an agent.
        return self.settings.with_custom_store(
            self._key, job, waiter.channel, None if self.is_async else _service_channel()
        )

    def on_request(self, request: _core.Request) -> None:
        if self.is_async:
            import asyncio

            task = asyncio.ensure_future(self._serve(request, loop_waiter()))
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
            task.add_done_callback(lambda _: request.fail("the store's task was cancelled", True))
        else:
            run_sync(self._serve(request, thread_waiter()))

    def serve_elsewhere(self, request: _core.Request, level: int) -> None:
        if self.is_async:
            private_loop(level).call_soon_threadsafe(self.on_request, request)
        else:
            # The store's calls have a limit of their own, so that a heartbeat never queues behind agents.
            limit = self._thread_limits.get(os.getpid()) or self._thread_limits.setdefault(
                os.getpid(), ThreadLimit(DEFAULT_THREADS)
            )
            ThreadWork(partial(self.on_request, request), limit).start()

    async def _serve(self, request: _core.Request, waiter: Waiter) -> None:
        if not (claimed := request.claim()):
            return
        method, arguments = claimed
        run_id = arguments[0] if method == "load" else ""
        try:
            result = getattr(self._store, method)(*arguments)
            if inspect.isawaitable(result):
                result = await waiter.resolve(result)
            if isinstance(result, AsyncIterable):
                result = [item async for item in result]
            result = _checked(method, result)
            self._logged.pop(method, None)
            self._logged_loads.pop(run_id, None)
            request.answer(result)
        except BaseException as error:
            self.last_error = error
            where = f"{type(self._store).__name__}.{method}"
            if isinstance(error, Exception):
                # A call that is tried again, or a heartbeat, would otherwise fail unseen.
                is_repeat = type(error) in (self._logged.get(method), self._logged_loads.get(run_id))
                self._logged[method] = type(error)
                if run_id:
                    self._logged_loads[run_id] = type(error)
                log_exception(f"{where} failed", error, "DEBUG" if is_repeat else "WARNING")
            cause = str(error) if isinstance(error, _WrongResult) else f"raised {error!r}; mend the store, then resume"
            request.fail(printable(f"{where} {cause}"), not isinstance(error, _WrongResult))
            if not isinstance(error, Exception):
                raise


def _checked(method: str, result: Any) -> Any:
    if method == "delete":
        return None
    if method == "append":
        if not isinstance(result, int):
            raise _WrongResult(f"must return True or False, not {result!r}")
        return bool(result)
    kinds: Any = str if method == "run_ids" else bytes | bytearray | memoryview
    items: list[Any] = list(result) if hasattr(result, "__iter__") and not isinstance(result, kinds) else [None]
    if not all(isinstance(item, kinds) for item in items):
        raise _WrongResult(f"must return a list of {'str' if method == 'run_ids' else 'bytes'}, not {result!r:.80}")
    return items if method == "run_ids" else [bytes(item) for item in items]


def _service_channel() -> _core.Channel:
    key = os.getpid(), blocked_loops()
    if key not in _service_channels:
        waiter = ThreadWaiter(for_new_thread=True)
        if _service_channels.setdefault(key, waiter.channel) is waiter.channel:
            try:
                threading.Thread(target=_run_service, args=(waiter, key[1]), name="perdure-stores", daemon=True).start()
            except RuntimeError:
                # Later requests would wait for ever on a channel that no thread reads.
                del _service_channels[key]
                raise
    return _service_channels[key]


def _run_service(waiter: ThreadWaiter, level: int) -> None:
    while True:
        _hand_out(waiter.receive(), level)


def _hand_out(messages: list[tuple[int, str, Any]], level: int) -> None:
    for _, _, request in messages:
        try:
            if handler := _handlers.get(request.store):
                handler.serve_elsewhere(request, level)
        except Exception as error:
            request.fail(printable(f"the store could not be called: {error}"), True)
