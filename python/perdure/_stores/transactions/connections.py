"""One interface for the user's connection or session, whichever driver made it."""

from __future__ import annotations

import contextlib
import inspect
import sqlite3
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from ... import _core
from ..._base.errors import TransactionError
from ..._bridge import LoopWaiter, Waiter
from .causes import Unanswered, causes, codes

Rows = list[tuple[Any, ...]]
KINDS = "a sqlite3, psycopg or PyMySQL connection, or a SQLAlchemy Session or AsyncSession"
_DIALECTS = {"psycopg": "postgresql", "psycopg2": "postgresql", "pymysql": "mysql", "MySQLdb": "mysql"}
_RESTORING = "perdure_restoring"


class Use(NamedTuple):
    """The step that is using a connection."""

    run_id: str
    external: _core.ExternalTransaction


# This holds each driver connection that an agent is using, by its `id()`.
in_use: dict[int, Use] = {}


class Connection:
    """A DB-API connection, sync or async."""

    dialect: str | None

    def __init__(self, raw: Any, waiter: Waiter) -> None:
        self.raw = self.driver = raw
        self.is_async = inspect.iscoroutinefunction(raw.commit)
        self.commit_was_refused = False
        self.may_have_rolled_back = False
        #: The seconds that the server has to answer each of Perdure's own statements, if there is a limit.
        self.time_limit: float | None = None
        self._waiter = waiter
        self._notes: dict[str, str] = {}

    async def _result(self, value: Any) -> Any:
        return await self._waiter.resolve(value) if inspect.isawaitable(value) else value

    async def prepare(self) -> None:
        packages = (cls.__module__.partition(".")[0] for cls in type(self.raw).__mro__)
        self.dialect = next(filter(None, map(_DIALECTS.get, packages)), None)

    async def run(self, sql: str) -> tuple[int, Rows]:
        """Runs a statement, and returns the number of rows affected and the rows that it gave."""
        with self._within_time_limit():
            return await self._run(sql)

    async def run_with(self, others: Sequence[str], sql: str) -> tuple[int, Rows]:
        """Runs `sql` and, in any order, other statements of the same transaction, in one round trip if it can."""
        # Of several statements, psycopg gives the first one's result and psycopg2 the last one's.
        if hasattr(self.driver, "pgconn"):
            return await self.run(";".join([sql, *others]))
        if hasattr(self.driver, "get_backend_pid"):
            return await self.run(";".join([*others, sql]))
        for statement in others:
            await self.run(statement)
        return await self.run(sql)

    @contextlib.contextmanager
    def _within_time_limit(self) -> Iterator[None]:
        deadline = None if self.time_limit is None else self._shut_down_after(self.time_limit)
        try:
            yield
        except Exception as error:
            if deadline and not deadline.cancel():
                raise Unanswered(f"the database did not answer within {self.time_limit:.1f} s") from error
            raise
        finally:
            if deadline:
                deadline.cancel()

    def _shut_down_after(self, seconds: float) -> _core.SocketDeadline | None:
        """Returns None for SQLite, for a closed connection and for a driver that hides its socket."""
        driver = self.driver
        if self.dialect != "sqlite":
            with contextlib.suppress(Exception):
                socket = driver if hasattr(driver, "fileno") else getattr(driver, "_sock", None)
                if socket is None:  # aiomysql and asyncpg have a transport.
                    socket = getattr(driver, "_writer", driver)._transport.get_extra_info("socket")
                return _core.SocketDeadline(socket.fileno(), seconds)
        return None

    def discard(self) -> None:
        """Breaks the connection, so that no pool hands it out again."""
        if deadline := self._shut_down_after(1):
            deadline.expire()

    async def _run(self, sql: str) -> tuple[int, Rows]:
        is_psycopg = hasattr(self.raw, "pgconn")
        # A prepared statement would not survive a pooler, and the user's row factory could build anything.
        options = {"row_factory": sys.modules["psycopg.rows"].tuple_row} if is_psycopg else {}
        cursor = await self._result(self.raw.cursor(**options))
        if isinstance(cursor, sqlite3.Cursor):
            cursor.row_factory = None
        try:
            await self._result(cursor.execute(sql, prepare=False) if is_psycopg else cursor.execute(sql))
            rows = await self._result(cursor.fetchall()) if cursor.description else ()
            return cursor.rowcount, [tuple(row.values() if isinstance(row, Mapping) else row) for row in rows]
        finally:
            await self._result(cursor.close())

    async def value(self, sql: str) -> Any:
        _, rows = await self.run(sql)
        value = rows[0][0] if rows else None
        return value.decode() if isinstance(value, bytes) else value

    def restore_later(self, sql: str) -> None:
        """Notes a statement that has to run after the transaction, before anyone else gets the connection."""
        self._notes[_RESTORING] = sql

    async def restore(self) -> None:
        if sql := self._notes.pop(_RESTORING, None):
            await self.run(sql)

    @property
    def is_in_callers_transaction(self) -> bool:
        """Whether the session is bound to an outer transaction, so that its commit would not be the real one."""
        return False

    @property
    def in_sqlite_transaction(self) -> bool:
        return bool(self.driver.in_transaction)

    @property
    def sqlite_autocommits(self) -> bool:
        driver = self.driver
        mode = getattr(driver, "autocommit", -1)
        return driver.isolation_level is None if mode == -1 else bool(mode)

    async def flush(self) -> None:
        """Sends the writes that a session has only collected."""

    async def commit(self) -> None:
        await self._end("commit")

    async def rollback(self) -> None:
        await self._end("rollback")

    async def _end(self, how: str) -> None:
        # With `autocommit=True`, sqlite3's own `commit` and `rollback` do nothing, so the statement is sent.
        if self.dialect == "sqlite" and getattr(self.driver, "autocommit", None) is True and self.driver.in_transaction:
            await self.run(how)
        with self._within_time_limit():
            await self._result(getattr(self.raw, how)())

    async def close(self) -> None:
        await self._result(self.raw.close())

    def _refuse_commit(self, *_: object) -> NoReturn:
        self.commit_was_refused = True
        raise TransactionError("Perdure commits ctx.tx, together with the checkpoint; remove the commit")

    @contextlib.contextmanager
    def refusing_commits(self) -> Iterator[None]:
        def rollback() -> Any:
            self._note_rollback()
            return type(self.raw).rollback(self.raw)

        attributes = getattr(self.raw, "__dict__", {})
        attributes.update(commit=self._refuse_commit, rollback=rollback)
        try:
            yield
        finally:
            del attributes["commit"], attributes["rollback"]

    def _note_rollback(self, *_: object) -> None:
        self.may_have_rolled_back = True

    def is_broken(self, error: BaseException) -> bool:
        """Whether the server or the network ended the connection, as opposed to the user's closing it."""
        return isinstance(error, Unanswered) or self._is_lost(error)

    def _is_lost(self, error: BaseException) -> bool:
        if self.dialect == "mysql":
            return not {"1053", "1927", "2006", "2013", "4031"}.isdisjoint(codes(error))
        return bool(getattr(self.raw, "broken", False)) or getattr(self.raw, "closed", 0) == 2


class _Sqlite(Connection):
    async def prepare(self) -> None:
        self.dialect = "sqlite"

    @contextlib.contextmanager
    def refusing_commits(self) -> Iterator[None]:
        def authorize(action: int, what: str | None, *_: object) -> int:
            is_commit = is_on and action == sqlite3.SQLITE_TRANSACTION and what == "COMMIT"
            self.commit_was_refused |= is_commit
            return sqlite3.SQLITE_DENY if is_commit else sqlite3.SQLITE_OK

        is_on = self.may_have_rolled_back = True
        self.raw.set_authorizer(authorize)
        try:
            yield
        finally:
            is_on = False  # Python 3.10 cannot take an authorizer away.


class _Alchemy(Connection):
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

    def restore_later(self, sql: str) -> None:
        from sqlalchemy import event

        # A session gives its connection back to the pool as it commits, so the pool has to run the statement.
        connection = getattr(self._connection, "sync_connection", self._connection)
        if not event.contains(connection.engine, "reset", _restore_pooled):
            event.listen(connection.engine, "reset", _restore_pooled)
        self._notes = connection.info
        super().restore_later(sql)

    async def restore(self) -> None:
        if not self._connection.closed and _RESTORING in self._notes:
            await super().restore()
            await self.rollback()

    def _is_lost(self, error: BaseException) -> bool:
        return any(getattr(cause, "connection_invalidated", False) for cause in causes(error))


def _restore_pooled(connection: Any, record: Any, state: Any = None) -> None:
    if sql := record and record.info.pop(_RESTORING, None):
        with contextlib.closing(connection.cursor()) as cursor:
            cursor.execute(sql)


def looks_like_connection(raw: Any) -> bool:
    return hasattr(raw, "commit") and any(hasattr(raw, name) for name in ("cursor", "connection", "exec_driver_sql"))


def adapt(raw: Any, waiter: Waiter, what: str) -> Connection:
    if type(raw).__name__.endswith("scoped_session"):
        raw = raw()
    if not looks_like_connection(raw):
        raise TransactionError(f"{what} must be {KINDS}, not a {type(raw).__name__}")
    if isinstance(raw, sqlite3.Connection):
        return _Sqlite(raw, waiter)
    is_alchemy = any(cls.__module__.startswith("sqlalchemy.") for cls in type(raw).__mro__)
    return (_Alchemy if is_alchemy and not hasattr(raw, "driver_connection") else Connection)(raw, waiter)


def needs_loop(connection: Connection, waiter: Waiter) -> bool:
    return connection.is_async and not isinstance(waiter, LoopWaiter)
