"""Whether the user's connection reaches the store's database, inside a transaction, and entries through it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence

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


async def execute(connection: Connection, statements: list[str], others: Sequence[str] = ()) -> bool:
    """Runs the statements that append an entry, and `others` with the first. Returns False if its number is taken."""
    if (await connection.run_with(others, statements[0]))[0] != 1:
        return False
    for statement in statements[1:]:
        await connection.run(statement)
    return True


async def read_entries(connection: Connection, query: str) -> list[bytes]:
    """Runs a query for the `seq`, `part` and `body` of entries, and joins their parts."""
    _, rows = await connection.run(query)
    ordered = sorted(rows, key=lambda row: row[:2])
    return [b"".join(row[2] for row in parts) for _, parts in itertools.groupby(ordered, key=lambda row: row[0])]
