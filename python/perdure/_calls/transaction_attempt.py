"""One try of a `transaction=` step: an agent's writes and its checkpoint in one commit."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import weakref
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from .. import _core
from .._base.errors import ContextRevoked, PerdureError, TransactionError
from .._base.escaping import printable
from .._base.log import log_exception
from .._bridge import LoopWaiter
from .._stores.transactions import causes
from .._stores.transactions.adapting import adapt, is_unopened, looks_like_connection, needs_loop
from .._stores.transactions.checks import check_kind, execute, read_entries, wrong_database
from .._stores.transactions.connections import Connection, Use, in_use
from .call import Call
from .host import StepInfo

_MARK = "SAVEPOINT perdure_step"
_ENDED = (
    "was committed, rolled back or closed by the agent, or left failed after an SQL error. The step was not recorded, "
    "but any writes that it committed stay; leave that to Perdure, and catch SQL errors only around a savepoint"
)
_AUTOCOMMIT = "is in autocommit, and cannot be put in a transaction; turn that off"
_NO_TRANSACTION = "25P01"
# These codes of PostgreSQL and MySQL mean that there is no transaction, that it has failed, or that it lacks the mark.
_NO_MARK = {_NO_TRANSACTION, "25P02", "3B001", "1305"}
# MySQL gives this code when the session to end is not there.
_NO_SUCH_SESSION = "1094"
OWN_CONNECTION = "transaction= must open a connection that nothing else is using, or take one from a pool"
_SYNC_ONLY = (
    "is Django's, and the ORM's async calls would run outside its transaction; make the agent a plain def, and call "
    "async code from it through async_to_sync"
)
_OUTSIDE_ATOMIC = (
    "drive the run outside transaction.atomic() and ATOMIC_REQUESTS and with AUTOCOMMIT on, or queue it for a worker "
    "with start(tx=connection); in tests, use TransactionTestCase"
)

_loop_locks: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_blocks_loop = contextvars.ContextVar("perdure_blocks_loop", default=False)

# The steps whose connection has passed its check in this process. A later failure to connect is transient.
_have_worked: weakref.WeakSet[StepInfo] = weakref.WeakSet()
# A pool may hold many dead connections. After the first, this many get only a second each to answer.
_QUICK_CHECKS = 32

Reason = Literal["conflict", "broken", "stale", "unreachable", "full table", "outage"]
Body = Callable[[], Awaitable[_core.Reply]]


class _MustRunAgain(ContextRevoked):
    """The run has changed in a way that its owner has to read before the step can be recorded."""


@dataclass
class EarlierTries:
    """How often the server has not answered in time during this call."""

    unanswered_checks: int = 0
    unanswered_commits: int = 0


class Attempt:
    def __init__(
        self,
        call: Call,
        external: _core.ExternalTransaction,
        transaction: _core.StepTransaction,
        factory: Callable[[], Any],
        earlier: EarlierTries,
    ) -> None:
        self._call, self._external, self._transaction = call, external, transaction
        self._factory, self._earlier = factory, earlier
        self._has_entered_agent = self._has_left_agent = False
        self._what = f"the connection of {call.task.path!r}"
        self._is_async = isinstance(call.waiter, LoopWaiter)
        self._connection: Connection | None = None
        self._manager: Any = None
        self._was_broken = False
        self._releases = contextlib.ExitStack()

    def reason_to_repeat(self, error: Exception) -> Reason | None:
        """Returns why another try may succeed, if it may."""
        has_worked = self._call.step in _have_worked
        if isinstance(error, _MustRunAgain):
            return "conflict"
        if causes.is_missing_table(error) and (self._has_left_agent or (has_worked and not self._has_entered_agent)):
            return "broken"
        if isinstance(error, PerdureError):
            return None
        if self._connection is None:
            if causes.is_connection_limit(error) or (has_worked and causes.is_unreachable(error)):
                return "outage"
            return "unreachable" if causes.is_unreachable(error) else None
        cause = self._database_cause(error)
        if self._was_broken or cause == "read-only":
            return "broken" if self._has_entered_agent else "stale"
        if causes.is_conflict(error):
            return "conflict"
        if causes.is_full_table(error) and not self._has_left_agent:
            return "full table"
        if cause == "disk" or (cause and not self._has_entered_agent):
            return "outage"
        # A timeout in the agent's own statements is the agent's to handle.
        return "broken" if cause and self._has_left_agent else None

    def _database_cause(self, error: BaseException) -> str | None:
        found = (self._external.cause_of(code, printable(str(error))) for code in causes.codes(error))
        return next(filter(None, found), None)

    async def run(self, body: Body) -> None:
        call = self._call
        if self._external.shared_file():
            self._releases.callback((await call.waiter.call(self._transaction.lock)).release)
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
            if isinstance(caught, causes.Unanswered):
                self._earlier.unanswered_commits += self._has_entered_agent
                self._earlier.unanswered_checks += not self._has_entered_agent
            raise
        finally:
            try:
                with self._releases:
                    await self._close(error)
            finally:
                # Until now `ctx.once` has to be refused, since an `on_commit` callback runs under the commit lock.
                call.tx = call.async_refusal = None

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
        if not looks_like_connection(raw):  # It may be a context manager, as a pool's `connection()` is.
            if enter := getattr(raw, "__enter__", None) or getattr(raw, "__aenter__", None):
                manager, raw = raw, await self._result(enter())
                self._manager = manager
        elif is_unopened(raw):
            await self._result(raw.start())
        connection = adapt(raw, self._call.waiter, self._what)
        if needs_loop(connection, self._call.waiter):
            raise self._needs_async()
        if connection.is_thread_bound:
            # A sync function may turn out to be async, by returning an awaitable.
            self._call.async_refusal = TransactionError(f"{self._what} {_SYNC_ONLY}")
            if self._is_async:
                raise self._call.async_refusal
        if connection.is_in_callers_transaction:
            advice = _OUTSIDE_ATOMIC if connection.is_thread_bound else OWN_CONNECTION
            raise TransactionError(f"{self._what} is inside a transaction that someone else commits; {advice}")
        await connection.prepare()
        is_quick = 0 < self._earlier.unanswered_checks <= _QUICK_CHECKS
        connection.time_limit = 1 if is_quick else self._transaction.reply_limit()
        if (key := id(connection.driver)) in in_use:
            raise TransactionError(f"{self._what} is being used by another agent; {OWN_CONNECTION}")
        in_use[key], self._connection = Use(self._call.task.run_id, self._external), connection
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
        """Opens the transaction, checks the connection, and sets the mark by which the transaction's end is noticed."""
        self._call.check_live()
        connection.begin()
        is_mysql = connection.dialect == "mysql"
        if connection.dialect == "sqlite" and not connection.in_sqlite_transaction:
            await connection.run("BEGIN IMMEDIATE")
        elif connection.dialect == "postgresql" and getattr(connection.driver, "autocommit", False):
            await connection.run("BEGIN")
        # On MySQL the query has to come first, since it tells whether the connection is in autocommit.
        is_owner, has_lock, *settings = await self._check(connection, [] if is_mysql else [_MARK])
        if is_mysql:
            autocommit, *timeouts = map(int, settings[-3:])
            connection.restore_later(self._transaction.restoring_statement(*timeouts))
            for statement in ["BEGIN", _MARK] if autocommit else [_MARK]:
                await connection.run(statement)
        if not is_owner:
            raise TransactionError(
                f"{self._what} shows the run with another owner: it was taken over or cancelled, or else the "
                f"connection reaches a copy of the tables of {self._call.store_name}"
            )
        if not has_lock:
            # An attempt that has timed out must not end the one that has replaced it.
            self._call.check_live()
            await self._end_earlier_attempt(connection)

    async def _check(self, connection: Connection, others: list[str]) -> tuple[Any, ...]:
        try:
            _, rows = await connection.run_with(others, self._transaction.opening_query())
        except Exception as error:
            if causes.is_missing_table(error):
                raise wrong_database(self._call.store_name, self._what) from error
            if _NO_TRANSACTION in causes.codes(error):
                raise TransactionError(f"{self._what} {_AUTOCOMMIT}") from error
            raise
        if not rows:
            raise wrong_database(self._call.store_name, self._what)
        return rows[0]

    async def _end_earlier_attempt(self, connection: Connection) -> None:
        """The step goes on if that fails, as when the session is another role's."""
        for statement in self._transaction.evicting_statements():
            try:
                await connection.run(statement)
            except Exception as error:
                if connection.is_broken(error):
                    raise
                if _NO_SUCH_SESSION not in causes.codes(error):
                    log_exception(f"an earlier transaction of {self._call.label} could not be ended", error)
                    await connection.run(f"ROLLBACK TO {_MARK}")
                    return

    async def _enter(self, connection: Connection, body: Body) -> _core.Reply:
        self._call.check_live()
        _have_worked.add(self._call.step)
        self._has_entered_agent, connection.time_limit = True, self._transaction.reply_limit()
        self._call.tx = connection.given
        try:
            with connection.refusing_commits():
                reply = await body()
        except Exception as error:
            if connection.commit_was_refused:
                raise self._committed_itself() from error
            if not (connection.may_have_rolled_back or connection.is_broken(error) or causes.is_conflict(error)):
                # Another attempt would repeat what has been committed.
                with self._expecting_mark(connection):
                    await connection.run(f"ROLLBACK TO {_MARK}")
            raise
        if connection.commit_was_refused:
            raise self._committed_itself()
        await connection.flush()
        self._has_left_agent = True
        return reply

    def _committed_itself(self) -> TransactionError:
        return TransactionError(
            f"{self._call.task.path!r} tried to commit ctx.tx itself, and was rolled back. Perdure commits it "
            "together with the checkpoint; remove commit(), `with ctx.tx:` and executescript()"
        )

    @contextlib.contextmanager
    def _expecting_mark(self, connection: Connection) -> Iterator[None]:
        """Explains the failure of a statement that uses the mark, which is gone if the transaction has ended."""
        try:
            yield
        except Exception as error:
            codes = causes.codes(error)
            if connection.is_broken(error) or (codes and _NO_MARK.isdisjoint(codes)):
                raise
            raise TransactionError(f"{self._what} {_ENDED}") from error

    async def _commit(self, connection: Connection, reply: _core.Reply) -> None:
        call, transaction = self._call, self._transaction
        others, missed = [f"RELEASE {_MARK}"], list[bytes]()
        for _ in range(100):
            if not (offer := await call.waiter.call(transaction.checkpoint, reply, missed)):
                raise _MustRunAgain(f"run {call.task.run_id!r} changed during the transaction of {call.task.path!r}")
            statements, missed_query = offer
            connection.time_limit = transaction.commit_limit(
                sum(map(len, statements)), self._earlier.unanswered_commits
            )
            if others:
                # A process that freezes from here on would hold the entry's number against everyone else.
                idle_limit = transaction.commit_limit(max(map(len, statements)), self._earlier.unanswered_commits)
                others += filter(None, [transaction.idle_limit_statement(idle_limit)])
            with self._expecting_mark(connection):
                is_accepted = await execute(connection, statements, others)
            if is_accepted:
                call.check_live()
                call.crash_point("before_write", "result")
                await connection.commit()
                call.has_committed = True
                return call.crash_point("after_write", "result")
            others, missed = [], await read_entries(connection, missed_query)
        raise ContextRevoked(f"the checkpoint of {call.task.path!r} keeps being refused, so it was rolled back")

    async def _close(self, error: BaseException | None) -> None:
        """Whatever fails here, the server ends the transaction when the connection goes."""
        if connection := self._connection:
            connection.time_limit = self._transaction.reply_limit()
            # After a failover, a pool would go on handing out its connections to the former primary.
            if connection.was_shut_down or (error and self._database_cause(error) == "read-only"):
                await connection.discard()
                self._was_broken = True
            if error is not None:
                with self._logging("the rollback", error):
                    await connection.rollback()
            with self._logging("restoring the session's settings", error):
                await connection.restore()
        if self._call.has_committed:
            # The user's code may run from here on, as Django's `on_commit` callbacks do, and may use the store.
            self._releases.close()
        if self._manager is not None:
            leave = getattr(self._manager, "__exit__", None) or self._manager.__aexit__
            info = (None, None, None) if error is None else (type(error), error, error.__traceback__)
            with self._logging("leaving the context manager", error):
                await self._result(leave(*info))
        elif self._connection:
            with self._logging(self._connection.closing, error):
                await self._connection.close()

    @contextlib.contextmanager
    def _logging(self, what: str, error: BaseException | None) -> Iterator[None]:
        """Raising instead would fail a step that is committed, or hide the `error` that has ended it."""
        try:
            yield
        except Exception as later:
            # Nothing can be expected to work on a connection that is lost.
            if later is not error and not self._was_broken:
                outcome = "the step is committed" if self._call.has_committed else "the attempt had already failed"
                log_exception(f"{what} of {self._call.label} raised; {outcome}", later)
