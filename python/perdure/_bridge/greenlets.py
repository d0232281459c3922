"""Waiting under gevent's monkey patching, where threads are greenlets and a blocked one would stop them all.

Patching may come after Perdure is imported, as in a gunicorn with `--preload`, so nothing here is decided at import.
"""

from __future__ import annotations

import _thread
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _core

# This is the value of `gevent.core.READ`.
_READABLE = 1


def is_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_anything_patched())


def threads_are_greenlets() -> bool:
    return is_patched() and bool(sys.modules["gevent.monkey"].is_module_patched("threading"))


def must_cooperate() -> bool:
    """Whether blocking this thread could stop other greenlets.

    Where `threading` is not patched, only the main thread is taken to have any. A hub on each of the other threads
    would hold descriptors that gevent never frees.
    """
    return is_patched() and (threads_are_greenlets() or threading.current_thread() is threading.main_thread())


def current_thread() -> object:
    """A key for the running thread, or under gevent for the running greenlet."""
    return sys.modules["greenlet"].getcurrent() if is_patched() else _thread.get_ident()


def may_get_signals() -> bool:
    """Whether Python may run a signal handler inside the code that asks, as in every greenlet of the main thread."""
    if threads_are_greenlets():
        return bool(sys.modules["gevent"].get_hub().main_hub)
    return threading.current_thread() is threading.main_thread()


def raise_in(thread: object, error: BaseException) -> None:
    """Lets a signal handler raise in the main thread's `current_thread()`, whichever greenlet it has interrupted."""
    if not is_patched() or thread == current_thread():
        raise error
    gevent = sys.modules["gevent"]
    gevent.get_hub().loop.run_callback_threadsafe(gevent.kill, thread, error)


def is_timeout(error: BaseException) -> bool:
    """Whether this is a `gevent.Timeout`, which is no `Exception`."""
    return isinstance(error, getattr(sys.modules.get("gevent"), "Timeout", ()))


def unpatched(module: ModuleType, name: str) -> Any:
    """The standard library's own function or class, which works on the threads of the operating system."""
    return sys.modules["gevent.monkey"].get_original(module.__name__, name) if is_patched() else getattr(module, name)


def start_native_thread(work: Callable[[], None], name: str) -> None:
    """Starts a daemon thread of the operating system, also where `threading` would start a greenlet."""
    if threads_are_greenlets():
        unpatched(_thread, "start_new_thread")(work, ())
    else:
        threading.Thread(target=work, name=name, daemon=True).start()


class CooperativeChannel:
    """A channel that lets other greenlets run while its reader waits."""

    def __init__(self) -> None:
        hub = sys.modules["gevent"].get_hub()
        watcher: _HubWatcher | None = getattr(hub, "_perdure_watcher", None)
        if watcher is None or watcher.pid != os.getpid():
            watcher = hub._perdure_watcher = _HubWatcher(hub)
        self._sleepers = watcher.sleepers
        self.channel = _core.Channel(watcher.channel)

    def take(self, timeout: float) -> list[tuple[int, str, Any]]:
        from gevent.event import Event  # type: ignore[import-untyped, import-not-found, unused-ignore]

        if (messages := self.channel.take(0)) or not timeout:
            return messages
        arrived = self._sleepers[self.channel.id] = Event()
        try:
            arrived.wait(timeout)
        finally:
            del self._sleepers[self.channel.id]
        return self.channel.take(0)


class _HubWatcher:
    """Wakes the greenlets of one hub through a single descriptor, since there may be thousands of them."""

    def __init__(self, hub: Any) -> None:
        self.pid = os.getpid()
        self.channel = _core.Channel()
        #: The event that each waiting greenlet sleeps on, by the id of its channel.
        self.sleepers: dict[int, Any] = {}
        if (descriptor := self.channel.descriptor()) is not None:
            self._io = hub.loop.io(descriptor, _READABLE, ref=False)
            self._io.start(self._wake_sleepers)

    def _wake_sleepers(self) -> None:
        if self.pid != os.getpid():
            # A forked child shares the descriptor, and must not take the parent's wake-ups from it.
            self._io.stop()
            return
        for channel_id, _, _ in self.channel.take(0):
            if arrived := self.sleepers.get(channel_id):
                arrived.set()
