"""One interface for the user's connection or session, whichever driver made it."""

from __future__ import annotations

import contextlib
import inspect
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from ..._base.errors import TransactionError
from ..._bridge import LoopWaiter, Waiter

Rows = list[tuple[Any, ...]]
KINDS = "a sqlite3, psycopg or PyMySQL connection, or a SQLAlchemy Session or AsyncSession"
_DIALECTS = {"psycopg": "postgresql", "psycopg2": "postgresql", "pymysql": "mysql", "MySQLdb": "mysql"}
# These codes of PostgreSQL, MySQL and MariaDB mean a serialization failure or a deadlock.
_CONFLICTS = {"40001", "40P01", 1213, 1020}
# This maps the `id()` of each driver connection that an agent is using to the id of that agent's run.
in_use: dict[int, str] = {}


class Connection:
    """A DB-API connection, sync or async."""

    dialect: str | None

    def __init__(self, raw: Any, waiter: Waiter) -> None:
        self.raw = self.driver = raw
        self.is_async = inspect.iscoroutinefunction(raw.commit)
        self.commit_was_refused = False
        self.may_have_rolled_back = False
        self._waiter = waiter

    async def _result(self, value: Any) -> Any:
        return await self._waiter.resolve(value) if inspect.isawaitable(value) else value

    async def prepare(self) -> None:
        packages = (cls.__module__.partition(".")[0] for cls in type(self.raw).__mro__)
        self.dialect = next(filter(None, map(_DIALECTS.get, packages)), None)

    async def run(self, sql: str) -> tuple[int, Rows]:
        """Runs a statement, and returns the number of rows affected and the rows that it gave."""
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

    async def begin(self) -> None:
        """Makes sure that a transaction is open, also in autocommit."""
        if self.dialect == "mysql":
            is_needed = await self.value("SELECT @@autocommit")
        else:
            is_needed = getattr(self.driver, "autocommit", False)
        if is_needed:
            await self.run("BEGIN")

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
        if self.dialect == "mysql":
            return any(_code(cause) in (1053, 1927, 2006, 2013) for cause in _causes(error))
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

    async def run(self, sql: str) -> tuple[int, Rows]:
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

    def is_broken(self, error: BaseException) -> bool:
        return any(getattr(cause, "connection_invalidated", False) for cause in _causes(error))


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


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _code(error: BaseException) -> Any:
    if type(error).__module__.partition(".")[0] in ("pymysql", "MySQLdb"):
        return error.args[0] if error.args else None
    return getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)


def is_conflict(error: BaseException) -> bool:
    """Whether the database rolled the transaction back because of another, and asks for it to be run again."""
    return any(_code(cause) in _CONFLICTS or "database is locked" in str(cause) for cause in _causes(error))
