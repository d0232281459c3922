"""`transaction=`: an agent's writes and its checkpoint in one commit."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import random
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from .. import _core
from .._base.errors import ContextRevoked, PerdureError, TransactionError
from .._base.log import log_exception
from .._bridge import LoopWaiter
from .._stores.transactions.checks import check_kind, execute, wrong_database
from .._stores.transactions.connections import Connection, adapt, in_use, is_conflict, looks_like_connection, needs_loop
from .call import Call

# How often an agent is run again, without spending an attempt, for each cause.
_REPEATS = {"conflict": 100, "broken": 10, "unreachable": 3}
_MARK = "SAVEPOINT perdure_step"
_ENDED = (
    "was committed, rolled back or closed by the agent, or left failed after an SQL error. The step was not recorded, "
    "but any writes that it committed stay; leave that to Perdure, and catch SQL errors only around a savepoint"
)
_OWN = "transaction= must open a connection that nothing else is using, or take one from a pool"

_loop_locks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_blocks_loop = contextvars.ContextVar("perdure_blocks_loop", default=False)

Body = Callable[[], Awaitable[_core.Reply]]


async def transact(call: Call, factory: Callable[[], Any], body: Body) -> _core.Reply:
    external = call.external_transaction()
    left, pause = dict(_REPEATS), 0.005
    while True:
        attempt = _Attempt(call, external, factory)
        try:
            await attempt.run(body)
        except Exception as error:
            if await call.waiter.call(external.settle, call.task, False):
                log_exception(f"{call.label} is committed, although its commit raised", error)
                break
            if not (cause := attempt.transient_cause(error)) or not left[cause]:
                raise
            level = "WARNING" if left[cause] == _REPEATS[cause] else "DEBUG"
            log_exception(f"the transaction of {call.label} was not committed, and is tried again", error, level)
            left[cause] -= 1
            await call.waiter.call(external.await_database, random.uniform(0, pause := min(pause * 2, 1)))
            call.discard_writes()
        else:
            if await call.waiter.call(external.settle, call.task, True):
                break
            raise TransactionError(f"the transaction of {call.task.path!r} was rolled back by other code; {_OWN}")
    # The step is recorded, so there is nothing left to say.
    return _core.Reply.again()


class _Attempt:
    def __init__(self, call: Call, external: _core.ExternalTransaction, factory: Callable[[], Any]) -> None:
        self._call, self._external, self._factory = call, external, factory
        self._what = f"the connection of {call.task.path!r}"
        self._is_async = isinstance(call.waiter, LoopWaiter)
        self._connection: Connection | None = None
        self._manager: Any = None
        self._was_broken = False
        self._releases = contextlib.ExitStack()

    def transient_cause(self, error: Exception) -> str | None:
        if isinstance(error, PerdureError):
            return None
        if self._connection is None:
            return "unreachable" if type(error).__name__ in ("OperationalError", "InterfaceError") else None
        return "broken" if self._was_broken else "conflict" if is_conflict(error) else None

    async def run(self, body: Body) -> None:
        call, external = self._call, self._external
        if external.shared_file():
            self._releases.callback((await call.waiter.call(external.lock, call.task)).release)
        error = None
        try:
            connection = await self._open()
            await self._begin(connection)
            reply = await self._enter(connection, body)
            call.crash_point("inside", call.kind)
            await self._commit(connection, reply)
        except BaseException as caught:
            error = caught
            self._was_broken = bool(self._connection and self._connection.is_broken(caught))
            raise
        finally:
            call.tx = None
            with self._releases:
                await self._close(error)

    async def _result(self, value: Any) -> Any:
        if inspect.iscoroutine(value) and not self._is_async:
            value.close()
            raise self._needs_async()
        return await self._call.waiter.resolve(value) if inspect.isawaitable(value) else value

    def _needs_async(self) -> TransactionError:
        return TransactionError(f"{self._what} is async; make the agent an async def, or open a sync connection")

    async def _open(self) -> Connection:
        # A scoped_session's own session may hold the caller's work.
        raw = await self._result(getattr(self._factory, "session_factory", self._factory)())
        if self._is_async and not hasattr(raw, "__aenter__"):
            await self._take_loop()
        if not looks_like_connection(raw):  # Such as a pool's `connection()`.
            if enter := getattr(raw, "__enter__", None) or getattr(raw, "__aenter__", None):
                manager, raw = raw, await self._result(enter())
                self._manager = manager
        elif hasattr(raw, "sync_connection") and raw.sync_connection is None:  # An AsyncEngine's `connect()`.
            await self._result(raw.start())
        connection = adapt(raw, self._call.waiter, self._what)
        if needs_loop(connection, self._call.waiter):
            raise self._needs_async()
        if connection.is_in_callers_transaction:
            raise TransactionError(f"{self._what} is inside a transaction that someone else commits; {_OWN}")
        await connection.prepare()
        if (key := id(connection.driver)) in in_use:
            raise TransactionError(f"{self._what} is being used by another agent; {_OWN}")
        in_use[key], self._connection = self._call.task.run_id, connection
        self._releases.callback(in_use.pop, key, None)
        await check_kind(connection, self._external, self._call.store_name, self._what)
        return connection

    async def _take_loop(self) -> None:
        """Sync connections go one at a time on a loop: one that waits for another's lock would block its holder."""
        import asyncio

        if not _blocks_loop.get():
            lock = _loop_locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())
            await lock.acquire()
            self._releases.callback(lock.release)
            self._releases.callback(_blocks_loop.reset, _blocks_loop.set(True))

    async def _begin(self, connection: Connection) -> None:
        external = self._external
        if external.dialect != "sqlite":
            await connection.begin()
        elif not connection.in_sqlite_transaction:
            await connection.run("BEGIN IMMEDIATE")
        try:
            is_ours = await connection.value(external.ownership_query(self._call.task))
        except Exception as error:
            if connection.is_broken(error) or is_conflict(error):
                raise
            raise wrong_database(self._call.store_name, self._what) from error
        if not is_ours:
            raise wrong_database(self._call.store_name, self._what)
        await self._explaining(connection, _MARK, "is in autocommit, and cannot be put in a transaction; turn that off")

    async def _enter(self, connection: Connection, body: Body) -> _core.Reply:
        self._call.check_live()
        self._call.tx = connection.raw
        try:
            with connection.refusing_commits():
                reply = await body()
        except Exception as error:
            if connection.commit_was_refused:
                raise self._committed_itself() from error
            if not (connection.may_have_rolled_back or connection.is_broken(error) or is_conflict(error)):
                # Another attempt would repeat what has been committed.
                await self._explaining(connection, f"ROLLBACK TO {_MARK}", _ENDED)
            raise
        if connection.commit_was_refused:
            raise self._committed_itself()
        await connection.flush()
        # The mark is gone if the transaction has ended in any way.
        await self._explaining(connection, f"RELEASE {_MARK}", _ENDED)
        return reply

    def _committed_itself(self) -> TransactionError:
        return TransactionError(
            f"{self._call.task.path!r} tried to commit ctx.tx itself, and was rolled back. Perdure commits it "
            "together with the checkpoint; remove commit(), `with ctx.tx:` and executescript()"
        )

    async def _explaining(self, connection: Connection, sql: str, problem: str) -> None:
        try:
            await connection.run(sql)
        except Exception as error:
            if connection.is_broken(error) or is_conflict(error):
                raise
            raise TransactionError(f"{self._what} {problem}") from error

    async def _commit(self, connection: Connection, reply: _core.Reply) -> None:
        call, external = self._call, self._external
        if external.dialect == "postgresql":
            # A process that freezes from here on would hold the entry's number against the next owner.
            await connection.run(f"SET LOCAL idle_in_transaction_session_timeout = {min(external.lease, 2**31 - 1)}")
        for _ in range(100):
            statements = await call.waiter.call(external.checkpoint, call.task, reply)
            if await execute(connection, statements):
                call.check_live()
                call.crash_point("before_write", "result")
                await connection.commit()
                call.has_committed = True
                return call.crash_point("after_write", "result")
        raise ContextRevoked(f"the checkpoint of {call.task.path!r} keeps being refused, so it was rolled back")

    async def _close(self, error: BaseException | None) -> None:
        """Whatever fails here, the server ends the transaction when the connection goes."""
        if error is not None and self._connection:
            with self._logging("the rollback", error):
                await self._connection.rollback()
        if self._manager is not None:
            leave = getattr(self._manager, "__exit__", None) or self._manager.__aexit__
            info = (None, None, None) if error is None else (type(error), error, error.__traceback__)
            with self._logging("leaving the context manager", error):
                await self._result(leave(*info))
        elif self._connection:
            with self._logging("closing the connection", error):
                await self._connection.close()

    @contextlib.contextmanager
    def _logging(self, what: str, error: BaseException | None) -> Iterator[None]:
        """Raising instead would fail a step that is committed, or hide the `error` that has ended it."""
        try:
            yield
        except Exception as later:
            if later is not error:
                outcome = "the step is committed" if self._call.has_committed else "the attempt had already failed"
                log_exception(f"{what} of {self._call.label} raised; {outcome}", later)
