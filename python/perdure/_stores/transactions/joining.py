"""`tx=`: starting, answering, signalling or cancelling a run inside the caller's transaction."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from ... import _core
from ..._base.errors import PerdureError, StoreError, TransactionError
from ..._bridge import LoopWaiter, Waiter
from .adapting import adapt, needs_loop
from .checks import check_kind, execute, read_entries, wrong_database
from .connections import Connection, in_use

_SAVEPOINT = "SAVEPOINT perdure_join"
_TRIES = 100
_VERSION_WITH_SNAPSHOTS = 2


class JoinedStore(NamedTuple):
    """The store whose tables the caller's transaction is to write."""

    #: The store's repr, for messages.
    name: str
    external: _core.ExternalTransaction


async def act_in(waiter: Waiter, store: JoinedStore, run_id: str, action: _core.Action, tx: Any) -> _core.RunState:
    external, connection = store.external, adapt(tx, waiter, "tx=")
    if needs_loop(connection, waiter):
        raise TransactionError("tx= is async; await astart, acomplete, asend or acancel instead")
    if connection.is_thread_bound and isinstance(waiter, LoopWaiter):
        raise TransactionError(
            "tx= is Django's connection, whose transactions do not work in async code; call start, complete, send or "
            "cancel in a sync function, inside transaction.atomic(), and await that through sync_to_async"
        )
    try:
        await connection.prepare()
        if (use := in_use.get(id(connection.driver))) and use.run_id == run_id:
            raise TransactionError(
                f"tx=ctx.tx cannot act on the agent's own run, {run_id!r}; use a later step for that"
            )
        await check_kind(connection, external, store.name, "tx=")
        await _set_savepoint(connection)
        try:
            # A step's connection has been checked already, and must not wait for one of the store's.
            is_steps = bool(use and use.external.is_of_same_store(external))
            if not is_steps:
                await _find_tables(waiter, connection, store)
            state = await _act(waiter, connection, store, run_id, action, is_steps)
            unwanted = state.child_cancellations()
            for child_id, cancel in unwanted:
                # The parent stays due until it has told its children, so a worker cancels one that is passed over here.
                with contextlib.suppress(PerdureError):
                    if not (use and use.run_id == child_id):
                        child = await _act(waiter, connection, store, child_id, cancel, is_steps)
                        unwanted += child.child_cancellations()
        except Exception:
            with contextlib.suppress(Exception):  # The database may have rolled everything back.
                await connection.run(f"ROLLBACK TO {_SAVEPOINT}")
            raise
        await connection.run(f"RELEASE {_SAVEPOINT}")
    except PerdureError:
        raise
    except Exception as error:
        cause = getattr(error, "orig", error)  # SQLAlchemy's own text repeats the whole statement.
        raise StoreError(f"a statement in your transaction failed: {cause}; roll it back and try again") from error
    return state


async def _set_savepoint(connection: Connection) -> None:
    refusal = TransactionError(
        "tx= is in autocommit, so there is no transaction to join; begin one first, in Django with transaction.atomic()"
    )
    if connection.dialect == "sqlite":
        if not connection.in_sqlite_transaction:
            if connection.sqlite_autocommits:
                raise refusal
            await connection.run("BEGIN IMMEDIATE")
        await connection.run(_SAVEPOINT)
        return
    try:
        await connection.run(_SAVEPOINT)
        if connection.dialect == "mysql":
            # MySQL accepts a savepoint outside a transaction and forgets it at once, so only using it shows autocommit.
            await connection.run(f"ROLLBACK TO {_SAVEPOINT}")
    except Exception as error:
        if ("transaction block" in str(error) and "aborted" not in str(error)) or "does not exist" in str(error):
            raise refusal from None
        raise


async def _find_tables(waiter: Waiter, connection: Connection, store: JoinedStore) -> None:
    external = store.external
    if external.dialect != "sqlite":
        if await waiter.call(external.identity) != await connection.value(external.identity_query()):
            raise wrong_database(store.name, "tx=")
        return
    # The caller's connection creates any missing tables, since it may hold the write lock that the store would need.
    has_tables, version = external.version_queries()
    for statement in external.migration((await connection.value(has_tables) and await connection.value(version)) or 0):
        await connection.run(statement)


async def _act(
    waiter: Waiter, connection: Connection, store: JoinedStore, run_id: str, action: _core.Action, is_steps: bool
) -> _core.RunState:
    external = store.external
    # On MySQL the store's view is needed, since a transaction's snapshot is old by default.
    is_hurried, is_whole = is_steps and external.dialect == "postgresql", False
    for _ in range(_TRIES):
        # Both connections are read: the caller's snapshot may be old, and only it shows the caller's own writes.
        base: _core.Journal | None
        if external.dialect != "sqlite":
            base = await waiter.call(external.read, run_id, is_whole, is_hurried)
        else:
            base = None if is_whole else await _read_snapshot(connection, external, run_id)
        entries = await read_entries(connection, external.entries_query(run_id, base.length if base else 0))
        if (outcome := external.act(run_id, action, base, entries)) is None:
            is_whole = True
        elif not outcome[1] or await execute(connection, outcome[1]):
            return outcome[0]
    raise StoreError(f"run {run_id!r} is newer than your transaction's snapshot, or too busy; roll back and try again")


async def _read_snapshot(
    connection: Connection, external: _core.ExternalTransaction, run_id: str
) -> _core.Journal | None:
    if await connection.value(external.version_queries()[1]) < _VERSION_WITH_SNAPSHOTS:
        return None
    _, rows = await connection.run(external.snapshot_query(run_id))
    if not (parts := sorted((row for row in rows if row[2] is not None), key=lambda row: row[1])):
        return None
    seq, _, stamp, _, _, nonce, _ = parts[0]
    return external.open_snapshot(run_id, nonce, seq, stamp, b"".join(part[4] for part in parts))
