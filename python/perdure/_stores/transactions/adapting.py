"""Chooses the `Connection` for whatever the user has given."""

from __future__ import annotations

from typing import Any

from ..._base.errors import TransactionError
from ..._bridge import LoopWaiter, Waiter
from .alchemy import AlchemyConnection
from .connections import KINDS, Connection
from .django import DjangoConnection, is_djangos


def looks_like_connection(raw: Any) -> bool:
    # The order matters, because reading `connection` of SQLAlchemy's AsyncConnection raises.
    return hasattr(raw, "commit") and any(hasattr(raw, name) for name in ("cursor", "exec_driver_sql", "connection"))


def is_unopened(raw: Any) -> bool:
    """Whether this is the result of an AsyncEngine's `connect()`, before it has been awaited or entered."""
    return getattr(raw, "sync_connection", True) is None


def adapt(raw: Any, waiter: Waiter, what: str) -> Connection:
    if type(raw).__name__.endswith("scoped_session"):
        raw = raw()
    if is_djangos(raw):
        return DjangoConnection(raw, waiter, what)
    if not looks_like_connection(raw):
        raise TransactionError(f"{what} must be {KINDS}, not a {type(raw).__name__}")
    if is_unopened(raw):
        raise TransactionError(f"{what} has not been opened; use it inside `async with engine.begin() as connection`")
    is_alchemy = any(cls.__module__.startswith("sqlalchemy.") for cls in type(raw).__mro__)
    return (AlchemyConnection if is_alchemy and not hasattr(raw, "driver_connection") else Connection)(raw, waiter)


def needs_loop(connection: Connection, waiter: Waiter) -> bool:
    return connection.is_async and not isinstance(waiter, LoopWaiter)
