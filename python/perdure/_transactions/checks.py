"""Whether the user's connection reaches the store's database, inside a transaction."""

from __future__ import annotations

import os

from .. import _core
from .._errors import TransactionError
from .._store import Store
from .connections import KINDS, Connection


def guest_of(store: Store, what: str) -> _core.Guest:
    if store._adapter or not (guest := store._own_ledger().guest()):
        raise TransactionError(
            f"{what} needs a SqlStore on the same database, and this run is in a {type(store).__name__}; "
            "use store=SqlStore(url)"
        )
    return guest


def elsewhere(store: Store, what: str) -> TransactionError:
    return TransactionError(
        f"{what} does not reach the tables of {store!r}, so the two cannot commit together; "
        "connect both to the same database, and give the store schema= if their default schemas differ"
    )


async def check_kind(connection: Connection, guest: _core.Guest, store: Store, what: str) -> None:
    """On SQLite this settles whether the database is the same."""
    if connection.dialect is None:
        raise TransactionError(f"{what} must be {KINDS}, not a {type(connection.raw).__name__}")
    if connection.dialect != guest.dialect:
        raise elsewhere(store, what)
    if ours := guest.shared_file():
        theirs = await connection.value(guest.identity_query())
        if not (theirs and os.path.exists(ours) and os.path.samefile(theirs, ours)):
            raise elsewhere(store, what)


async def execute(connection: Connection, statements: list[str]) -> bool:
    """Whether the entry was accepted, which its first statement decides."""
    if (await connection.run(statements[0]))[0] != 1:
        return False
    for statement in statements[1:]:
        await connection.run(statement)
    return True
