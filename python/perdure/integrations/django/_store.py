"""The store and the transaction that Django's settings give."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created

from perdure import InvalidArgument, SqlStore

from ._urls import url_of

_stores: weakref.WeakSet[SqlStore] = weakref.WeakSet()


def store(using: str = "default", **options: Any) -> SqlStore:
    """Makes a store in one of the project's databases. It has connections of its own, so make one and share it.

    The settings are read whenever the store is used. So it can be made at import, and under a test runner it follows
    Django to the test database. A setting that Perdure cannot follow raises `InvalidArgument` then.

    Args:
        using: The database's alias in `DATABASES`.
        **options: The keyword arguments of `SqlStore`.

    Returns:
        The store.

    Raises:
        InvalidArgument: An argument cannot be used.
    """
    find_connection = atomic(using)

    def url_from_settings() -> str:
        _check_test_may_query(connection := find_connection())
        return url_of(connection)

    _stores.add(made := SqlStore(url_from_settings, **options))
    return made


def atomic(using: str = "default") -> Callable[[], Any]:
    """Makes a value for `transaction=`, under which the agent's queries commit together with its step.

    The agent must be sync. It runs as if inside `transaction.atomic(using)`, and `ctx.tx` is Django's connection.
    `on_commit` callbacks run after the commit. After `set_rollback(True)` the step fails with `TransactionError`.

    Args:
        using: The database's alias in `DATABASES`. The run's store must be in the same database.

    Returns:
        A function that gives the current thread's connection.

    Raises:
        InvalidArgument: `using` is not text, as when this is used as a decorator.
    """
    if not isinstance(using, str):
        raise InvalidArgument(
            f"using= takes an alias in DATABASES, not a {type(using).__name__}; "
            "write store(), or @agent(transaction=atomic())"
        )

    def find_connection() -> Any:
        if using not in connections.settings:
            raise InvalidArgument(f"DATABASES has no {using!r}; use one of {', '.join(map(repr, connections))}")
        return connections[using]

    return find_connection


def _check_test_may_query(connection: Any) -> None:
    """In a test that has not asked for the database, the settings may still name the real one.

    Django and pytest-django then put a function that raises in place of one of these methods.
    """
    for method, runner in ((connection.connect, "django.test."), (connection.ensure_connection, "pytest_django.")):
        if method.__module__.startswith(runner):
            method()


def _close_stores(connection: Any, **_: object) -> None:
    """Django connects without a database in order to drop or copy a test database, which no session may have open."""
    if connection.alias not in connections.settings:
        for each in list(_stores):
            each.close()


connection_created.connect(_close_stores)
