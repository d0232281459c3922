"""Whether the user's connection reaches the store's database, inside a transaction."""

from __future__ import annotations

import os

from ... import _core
from ..._base.errors import TransactionError
from .connections import KINDS, Connection


def wrong_database(store: str, what: str) -> TransactionError:
    """Makes the error for a connection to another database. `store` is a repr, and `what` names the connection."""
    return TransactionError(
        f"{what} does not reach the tables of {store}, so the two cannot commit together; "
        "connect both to the same database, and give the store schema= if their default schemas differ"
    )


async def check_kind(connection: Connection, external: _core.ExternalTransaction, store: str, what: str) -> None:
    """Checks that the connection has the store's dialect and, on SQLite, that it has opened the same file."""
    if connection.dialect is None:
        raise TransactionError(f"{what} must be {KINDS}, not a {type(connection.raw).__name__}")
    if connection.dialect != external.dialect:
        raise wrong_database(store, what)
    if ours := external.shared_file():
        theirs = await connection.value(external.identity_query())
        if not (theirs and os.path.exists(ours) and os.path.samefile(theirs, ours)):
            raise wrong_database(store, what)


async def execute(connection: Connection, statements: list[str]) -> bool:
    """Runs the statements that append an entry. It returns False if the first finds the sequence number taken."""
    if (await connection.run(statements[0]))[0] != 1:
        return False
    for statement in statements[1:]:
        await connection.run(statement)
    return True
