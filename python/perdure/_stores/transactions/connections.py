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
from ..._bridge import Waiter
from .causes import Unanswered, codes

Rows = list[tuple[Any, ...]]
KINDS = "a sqlite3, psycopg, PyMySQL or Django connection, or a SQLAlchemy session or connection"
_DIALECTS = {
    "sqlite3": "sqlite",
    "psycopg": "postgresql",
    "psycopg2": "postgresql",
    "pymysql": "mysql",
    "MySQLdb": "mysql",
}
RESTORING = "perdure_restoring"


class Use(NamedTuple):
    """The step that is using a connection."""

    run_id: str
    external: _core.ExternalTransaction


# This holds each driver connection that an agent is using, by its `id()`.
in_use: dict[int, Use] = {}


class Connection:
    """A DB-API connection, sync or async."""

    dialect: str | None
    #: Whether the user's statements reach it only from sync code on this thread.
    is_thread_bound = False
    #: What `close` does, for the log.
    closing = "closing the connection"

    def __init__(self, raw: Any, waiter: Waiter) -> None:
        #: `given` is what the user works with, `raw` takes Perdure's statements, and `driver` is the driver's own.
        self.given = self.raw = self.driver = raw
        self.is_async = inspect.iscoroutinefunction(raw.commit)
        self.commit_was_refused = False
        self.may_have_rolled_back = False
        #: The seconds that the server has to answer each of Perdure's own statements, if there is a limit.
        self.time_limit: float | None = None
        self.was_shut_down = False
        self._waiter = waiter
        self._notes: dict[str, str] = {}

    async def _result(self, value: Any) -> Any:
        return await self._waiter.resolve(value) if inspect.isawaitable(value) else value

    async def prepare(self) -> None:
        packages = (cls.__module__.partition(".")[0] for cls in type(self.raw).__mro__)
        self.dialect = next(filter(None, map(_DIALECTS.get, packages)), None)

    def begin(self) -> None:
        """Tells a library that keeps track of transactions that a step's is about to begin."""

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
        deadline, failure = None if self.time_limit is None else self._shut_down_after(self.time_limit), None
        try:
            yield
        except Exception as error:
            failure = error
            raise
        finally:
            if deadline and not deadline.cancel():
                self.was_shut_down = True
                if failure:
                    raise Unanswered(f"the database did not answer within {self.time_limit:.1f} s") from failure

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

    async def discard(self) -> None:
        """Breaks the connection and lets the driver notice, so that no pool hands it out again."""
        if self._is_held and (deadline := self._shut_down_after(1)):
            deadline.expire()
            with contextlib.suppress(Exception):
                await self._run("SELECT 1")

    @property
    def _is_held(self) -> bool:
        """Whether the driver's connection is still this one's, and not back in a pool."""
        return True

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
        self._notes[RESTORING] = sql

    async def restore(self) -> None:
        if sql := self._notes.pop(RESTORING, None):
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

    def refusing_commits(self) -> contextlib.AbstractContextManager[None]:
        return self._denying_commits() if self.dialect == "sqlite" else self._replacing_commit()

    @contextlib.contextmanager
    def _denying_commits(self) -> Iterator[None]:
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

    @contextlib.contextmanager
    def _replacing_commit(self) -> Iterator[None]:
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
        return self.was_shut_down or self._is_lost(error)

    def _is_lost(self, error: BaseException) -> bool:
        if self.dialect == "mysql":
            return not {"1053", "1927", "2006", "2013", "4031"}.isdisjoint(codes(error))
        return bool(getattr(self.raw, "broken", False)) or getattr(self.raw, "closed", 0) == 2
