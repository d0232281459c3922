"""SQLAlchemy's sessions and connections, sync or async."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from .causes import causes
from .connections import RESTORING, Connection, Rows


class AlchemyConnection(Connection):
    """A session or a connection of SQLAlchemy's."""

    async def prepare(self) -> None:
        self._is_session = hasattr(self.raw, "flush")
        self._connection = await self._result(self.raw.connection()) if self._is_session else self.raw
        self.dialect = self._connection.dialect.name.replace("mariadb", "mysql")
        self.driver = getattr(self._connection, "sync_connection", self._connection).connection.driver_connection

    async def _run(self, sql: str) -> tuple[int, Rows]:
        # The session's connection changes if the user ends its transaction.
        connection = await self._result(self.raw.connection()) if self._is_session else self.raw
        result = await self._result(connection.exec_driver_sql(sql, execution_options={"no_parameters": True}))
        return result.rowcount, [tuple(row) for row in result] if result.returns_rows else []

    async def flush(self) -> None:
        if self._is_session:
            await self._result(self.raw.flush())

    @contextlib.contextmanager
    def refusing_commits(self) -> Iterator[None]:
        from sqlalchemy import event

        def before_commit(session: Any) -> None:
            if not session.in_nested_transaction():
                self._refuse_commit()

        target = getattr(self._connection, "sync_connection", self._connection)
        listeners: list[Any] = [(target, "commit", self._refuse_commit), (target, "rollback", self._note_rollback)]
        if self._is_session:
            listeners.append((getattr(self.raw, "sync_session", self.raw), "before_commit", before_commit))
        with contextlib.ExitStack() as stack:
            for listener in listeners:
                event.listen(*listener)
                stack.callback(event.remove, *listener)
            yield

    @property
    def is_in_callers_transaction(self) -> bool:
        bind = getattr(self.raw, "bind", None)
        return bind is not None and hasattr(bind, "in_transaction") and bool(bind.in_transaction())

    @property
    def _is_held(self) -> bool:
        return not (self._connection.closed or self._connection.invalidated)

    def restore_later(self, sql: str) -> None:
        from sqlalchemy import event

        # A session gives its connection back to the pool as it commits, so the pool has to run the statement.
        connection = getattr(self._connection, "sync_connection", self._connection)
        if not event.contains(connection.engine, "reset", _restore_pooled):
            event.listen(connection.engine, "reset", _restore_pooled)
        self._notes = connection.info
        super().restore_later(sql)

    async def restore(self) -> None:
        if self._is_held and RESTORING in self._notes:
            await super().restore()
            await self.rollback()

    def _is_lost(self, error: BaseException) -> bool:
        return any(getattr(cause, "connection_invalidated", False) for cause in causes(error))


def _restore_pooled(connection: Any, record: Any, state: Any = None) -> None:
    if sql := record and record.info.pop(RESTORING, None):
        with contextlib.closing(connection.cursor()) as cursor:
            cursor.execute(sql)
