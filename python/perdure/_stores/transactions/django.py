"""Django's connection. Perdure's statements go to the driver, so that no entry shows in Django's query log."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from ..._base.errors import TransactionError
from ..._bridge import Waiter
from .connections import Connection, Rows


def is_djangos(raw: Any) -> bool:
    return "django.db" in sys.modules and hasattr(raw, "in_atomic_block")


class DjangoConnection(Connection):
    """`given` is Django's wrapper of the connection, and `raw` is the driver's connection once it is prepared.

    A step runs in an atomic block with autocommit off. Leaving such a block commits nothing, so the commit stays
    Perdure's to make, and the `on_commit` callbacks wait until autocommit is switched on again.
    """

    is_thread_bound = True
    closing = "ending the atomic block, or an on_commit callback,"

    def __init__(self, raw: Any, waiter: Waiter, what: str) -> None:
        super().__init__(raw, waiter)
        self._what = what
        self._block = contextlib.ExitStack()
        self._has_ended = False

    @property
    def is_in_callers_transaction(self) -> bool:
        return bool(self.given.in_atomic_block or not self.given.get_autocommit())

    async def prepare(self) -> None:
        self._refuse_if_marked()
        # Asking for a cursor makes Django connect, and run its health check if one is due.
        self.given.cursor().close()
        self.raw = self.driver = self.given.connection
        await super().prepare()
        if self.dialect == "sqlite" and self.given.in_atomic_block:
            # Django begins without the write lock, and SQLite waits for that only if nothing has been read yet. This
            # statement takes it, needs no table, and changes no data.
            await self.run("PRAGMA incremental_vacuum(1)")

    def begin(self) -> None:
        from django.db import transaction

        self.given.set_autocommit(False)
        self._block.enter_context(transaction.atomic(self.given.alias, savepoint=False))

    @property
    def _is_held(self) -> bool:
        return self.given.connection is self.driver and not self.given.closed_in_transaction

    async def _run(self, sql: str) -> tuple[int, Rows]:
        self._refuse_if_closed()
        return await super()._run(sql)

    async def flush(self) -> None:
        self._refuse_if_closed()
        self._refuse_if_marked()

    def _refuse_if_closed(self) -> None:
        """With a pool, the driver's connection may by now be another thread's."""
        if not self._is_held:
            raise TransactionError(f"{self._what} was closed inside its transaction; leave closing it to Perdure")

    def _refuse_if_marked(self) -> None:
        if self.given.in_atomic_block and self.given.get_rollback():
            raise TransactionError(
                f"{self._what} is marked for rollback, by set_rollback(True) or by a database error that was caught, "
                "so nothing can commit with it; to undo some writes and go on, put them in a transaction.atomic() "
                "block of their own, and catch errors outside that block"
            )

    async def _end(self, how: str) -> None:
        self._block.close()
        if how == "commit" or self._is_held:
            with self._within_time_limit():
                getattr(self.given, how)()
            self._has_ended = True

    async def restore(self) -> None:
        if self._is_held:
            await super().restore()

    async def close(self) -> None:
        """Leaves the connection open for Django, unless the transaction could not be ended."""
        if self._has_ended:
            self.given.set_autocommit(True)
            return
        # Switching autocommit on would commit what is left on MySQL and SQLite.
        self.given.close()
        if self.given.in_atomic_block:
            # After a close inside a block, only this makes Django forget the block and accept queries again.
            self.given.connect()
