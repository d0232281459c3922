"""Forks a process that has database connections open, and gives the child connections of its own.

A child that used its parent's would garble their TLS sessions, and its open transaction would outlive its death. One
that closed them would end the parent's sessions. So they are set aside untouched.
"""

from __future__ import annotations

import gc
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ._awaiting import awaited

# Some drivers end the server's session when a connection is collected, so the child keeps these until it dies.
_set_aside: list[object] = []


def fork() -> int:
    """Forks with the child's garbage collector off. The child must call `renew_connections` next."""
    was_enabled = gc.isenabled()
    gc.disable()
    child = -1
    try:
        with warnings.catch_warnings():
            # Python warns of forking a process that has threads, but Perdure's own are safe across a fork.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
    finally:
        if child and was_enabled:
            gc.enable()
    return child


def renew_connections() -> None:
    """Finds what holds connections in this child, and makes each open new ones."""
    renewals = {cls: renew for module, name, renew in _RENEWALS for cls in _with_subclasses(module, name)}
    # An instance refers to its class. The search takes about 15 ms for each 100,000 objects that are not frozen.
    found = [each for each in gc.get_referrers(*renewals) if type(each) in renewals] if renewals else []
    # What the parent's other threads held is garbage now, and must never be collected.
    gc.freeze()
    gc.enable()
    _set_aside.append(found)
    if asgiref := sys.modules.get("asgiref.sync"):
        # The thread on which Django runs the queries of async code did not survive the fork.
        asgiref.SyncToAsync.single_thread_executor = ThreadPoolExecutor(max_workers=1)
    for each in found:
        renewals[type(each)](each)


def _with_subclasses(module: str, name: str) -> list[type]:
    classes = [cls] if (cls := getattr(sys.modules.get(module), name, None)) else []
    for cls in classes:
        classes += cls.__subclasses__()
    return classes


def _renew_django(wrapper: Any) -> None:
    if wrapper.connection is not None and not (wrapper.vendor == "sqlite" and wrapper.is_in_memory_db()):
        _set_aside.append(wrapper.connection)
        # The parent's transaction, such as a TestCase's, cannot go on here. Django then refuses to reconnect.
        wrapper.connection, wrapper.closed_in_transaction = None, wrapper.in_atomic_block


def _renew_engine(engine: Any) -> None:
    if engine.name != "sqlite" or engine.url.database not in (None, "", ":memory:"):
        _set_aside.append(engine.pool)
        engine.dispose(close=False)


def _renew_psycopg_pool(pool: Any) -> None:
    """The pool has lost its threads or tasks, and has no way to open again. So it is put back as it was when new."""
    if pool.closed:
        return
    _set_aside.append(dict(vars(pool)))
    vars(pool).update(_pool=deque(), _waiting=deque(), _workers=[], _sched_runner=None, _pool_full_event=None)
    vars(pool).update(_nconns=pool.min_size, _growing=False, _opened=False, _closed=True)
    if hasattr(pool, "__aenter__"):
        del pool._lock
        awaited(pool.open())
    else:
        pool._lock = threading.RLock()
        pool.open()


def _renew_psycopg(connection: Any) -> None:
    if not connection.closed:
        with open(os.devnull, "r+b") as nowhere:
            os.dup2(nowhere.fileno(), connection.fileno())
        connection._prepared.clear()
        _before_first_call(connection, "wait", connection.pgconn.reset)


def _renew_pymysql(connection: Any) -> None:
    if connection.open:
        connection._force_close()
        _before_first_call(connection, "_execute_command", connection.connect)


def _before_first_call(connection: Any, method: str, reconnect: Callable[[], None]) -> None:
    """Reconnects when the driver next talks to the server, since most inherited connections are never used."""

    def call(*arguments: Any, **options: Any) -> Any:
        delattr(connection, method)
        reconnect()
        return getattr(connection, method)(*arguments, **options)

    setattr(connection, method, call)


_RENEWALS: list[tuple[str, str, Callable[[Any], None]]] = [
    ("django.db.backends.base.base", "BaseDatabaseWrapper", _renew_django),
    ("sqlalchemy.engine", "Engine", _renew_engine),
    ("psycopg_pool", "ConnectionPool", _renew_psycopg_pool),
    ("psycopg_pool", "AsyncConnectionPool", _renew_psycopg_pool),
    ("psycopg", "BaseConnection", _renew_psycopg),
    ("pymysql.connections", "Connection", _renew_pymysql),
]
