"""Transactions that a frozen owner, or a silent connection, leaves open on the server."""

import asyncio
import os
import queue
import signal
import threading
import time
from contextlib import closing, contextmanager, nullcontext

import psycopg
import pymysql
import pytest
import sqlalchemy
from sqlalchemy import orm

from outages.shop import SELL, in_background, sell, sold
from perdure import Retry, SqlStore, Worker, Workflow, agent, parallel
from support.databases import alchemy_url, connect, dialect, execute
from support.processes import PATIENCE, Child, say
from support.waiting import Latch
from transactions.shop import Shop

LEASE = 2


def freeze():
    say("frozen")
    os.kill(os.getpid(), signal.SIGSTOP)


def orders(url, freezes=None):
    def open_connection():
        connection = connect(url)
        if freezes == "at commit":
            connection.__class__ = type("Freezing", (type(connection),), {"commit": lambda _: freeze()})
        return connection

    def ship(ctx):
        sell(ctx)
        if freezes == "in the agent":
            freeze()

    def refund(result):
        execute(url, "update stock set sold = sold - 1 where id = 1")

    steps = agent(lambda: execute(url, SELL), compensate=refund), agent(ship, transaction=open_connection)
    return Workflow("orders", *steps, store=SqlStore(url, lease=LEASE))


def frozen_owner(url, freezes):
    orders(url, freezes).run(run_id="r")


@pytest.mark.parametrize("freezes", ["in the agent", "at commit"])
@pytest.mark.parametrize("cancels", [False, True], ids=["takeover", "cancel"])
def test_a_frozen_owner_blocks_nothing(url, freezes, cancels):
    workflow = orders(url)
    with Child(frozen_owner, url, freezes) as owner:
        owner.expect("frozen")
        run = workflow.store.cancel("r") if cancels else workflow.store.get("r")
        with Worker(workflow.store, workflow):
            assert (run.wait(PATIENCE).status, sold(url)) == (("cancelled", 0) if cancels else ("completed", 2))


def large_result(url):
    Workflow("large", agent(lambda: os.urandom(4 << 20), name="step"), store=SqlStore(url, lease=LEASE)).run(run_id="r")


def test_an_owner_that_vanishes_in_a_large_write_blocks_nothing(url, proxy):
    sent = []

    def on_request(link, data):
        sent.append(len(data))
        link.is_silent = sum(sent) > 3 << 20

    proxy.on_request = on_request
    with Child(large_result, proxy.url):
        assert proxy.swallowed.wait(PATIENCE)
    workflow = Workflow("large", agent(lambda: "again", name="step"), store=SqlStore(url, lease=LEASE))
    with Worker(workflow.store, workflow):
        assert workflow.store.get("r").wait(PATIENCE).output == "again"


MOMENTS = {
    "check": (b"perdure_runs", False, 1),
    "checkpoint": (b"perdure_entries", False, 2),
    "commit": (b"COMMIT", False, 2),
    "reply to commit": (b"COMMIT", True, 1),
}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize(
    ("url", "driver"),
    [("postgres", "dbapi"), ("postgres", "async-dbapi"), ("mariadb", "async-session"), ("mysql", "session")],
    indirect=["url"],
)
def test_the_agents_connection_goes_silent(url, proxy, driver, moment):
    (text, delivered, expected_entries), entries = MOMENTS[moment], []
    shop = Shop(proxy.url.partition("?")[0] if dialect(url) == "mysql" else proxy.url, driver)
    if dialect(url) == "mysql" and driver == "session":
        shop.open = orm.sessionmaker(sqlalchemy.create_engine(alchemy_url(shop.url) + "?ssl_disabled=true"))
    if moment == "check":
        proxy.silence_at(text)

    def step(ctx):
        if moment != "check" and not entries:
            proxy.silence_at(text, delivered=delivered)
        entries.append(ctx.attempt)
        return shop.sql(ctx.tx, SELL)

    async def step_async(ctx):
        await step(ctx)

    seller = agent(step_async if shop.is_async else lambda ctx: step(ctx) and None, transaction=shop.open)
    run = in_background(Workflow("w", seller, store=SqlStore(url, lease=LEASE)).run).result(PATIENCE)
    assert proxy.swallowed.is_set()
    assert (run.status, sold(url), entries) == ("completed", 1, [1] * expected_entries)


def test_an_attempt_ends_the_transaction_of_one_that_timed_out(url):
    test_is_over = threading.Event()

    def step(ctx):
        sell(ctx)
        if ctx.attempt == 1:
            test_is_over.wait()

    seller = agent(step, transaction=lambda: connect(url), timeout=1, retry=Retry(attempts=5, backoff=0))
    try:
        assert Workflow("w", seller, store=SqlStore(url)).run().status == "completed"
        assert sold(url) == 1
    finally:
        test_is_over.set()


def test_an_undoing_ends_a_transaction_that_was_left_open_beside_another(url):
    first_is_open, second_has_sold, test_is_over = threading.Event(), threading.Event(), threading.Event()

    def idle():
        first_is_open.set()
        assert second_has_sold.wait(PATIENCE)

    def hang(ctx):
        sell(ctx)
        second_has_sold.set()
        test_is_over.wait()

    def refund(result, ctx):
        ctx.tx.cursor().execute("update stock set sold = sold - 1 where id = 1")

    beside = parallel(
        agent(idle, transaction=lambda: connect(url)),
        agent(hang, transaction=lambda: first_is_open.wait(PATIENCE) and connect(url), timeout=2),
    )
    seller = agent(sell, transaction=lambda: connect(url), compensate=refund)
    workflow = Workflow("w", seller, beside, store=SqlStore(url), compensate_on_failure=True)
    try:
        assert "were undone" in str(in_background(workflow.run).exception(PATIENCE))
        assert (second_has_sold.is_set(), sold(url)) == (True, 0)
    finally:
        test_is_over.set()


@pytest.mark.parametrize("url", ["mariadb", "mysql"], indirect=True)
@pytest.mark.parametrize("opener", ["session", "connect", "raw_connection"])
@pytest.mark.parametrize("error", [None, ValueError(), pymysql.OperationalError(2013, "another server was lost")])
def test_a_pooled_mysql_connection_goes_back_as_it_came(url, opener, error):
    arguments = {"init_command": "set wait_timeout = 1234, net_read_timeout = 77"}
    engine = sqlalchemy.create_engine(alchemy_url(url), pool_size=1, max_overflow=0, connect_args=arguments)
    state = "select connection_id(), @@wait_timeout, @@net_read_timeout, release_all_locks()"

    def read_state():
        with closing(engine.connect()) as connection:
            return tuple(connection.exec_driver_sql(state).one())

    @contextmanager
    def borrow():
        with closing(engine.raw_connection()) as pooled:
            yield pooled.driver_connection

    before = read_state()
    factory = {"session": orm.sessionmaker(engine), "connect": engine.connect, "raw_connection": borrow}[opener]
    errors = [error] if error else []

    def step():
        if errors:
            raise errors.pop()

    Workflow("w", agent(step, transaction=factory, on_error=lambda error: None), store=SqlStore(url)).run()
    assert read_state() == before == (before[0], 1234, 77, 0)
    engine.dispose()


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_passing_error_in_the_check_is_retried(url, caplog):
    store, locker, opened = SqlStore(url), connect(url), []

    def open_connection():
        opened.append(1)
        if len(opened) == 1:
            locker.execute("lock table perdure_runs")
        connection = connect(url + "?options=-c%20lock_timeout%3D50")
        connection.close = lambda: locker.close() or type(connection).close(connection)
        return connection

    run = Workflow("w", agent(sell, transaction=open_connection), store=store).run()
    assert ([record.status for record in run.history], sold(url), len(opened)) == (["completed"], 1, 2)
    assert "lock timeout" in caplog.text and "does not reach" not in caplog.text


@pytest.mark.parametrize("url", ["postgres", "mariadb"], indirect=True)
def test_an_attempt_that_has_timed_out_ends_no_later_one(url):
    second_is_inside, first_has_closed, entries = threading.Event(), threading.Event(), []

    def open_connection():
        connection, is_first = connect(url), not entries
        if is_first:
            entries.append("opening")
            second_is_inside.wait(PATIENCE)
            connection.close = lambda: first_has_closed.set() or type(connection).close(connection)
        return connection

    def step(ctx):
        entries.append(ctx.attempt)
        second_is_inside.set()
        first_has_closed.wait(PATIENCE)
        sell(ctx)

    seller = agent(step, transaction=open_connection, timeout=1.5, retry=Retry(attempts=2, backoff=0))
    Workflow("w", seller, store=SqlStore(url)).run()
    assert (entries, sold(url)) == (["opening", 2], 1)


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_an_answer_that_waits_for_a_busy_loop_is_not_taken_for_silence(url):
    class Slow(psycopg.AsyncConnection):
        async def commit(self):
            # The loop is busy from the moment that the commit has been sent until after its deadline.
            asyncio.get_running_loop().call_soon(time.sleep, 1.6)
            await super().commit()

    async def main():
        async with await Slow.connect(url) as connection:
            step = agent(sell_async, transaction=lambda: nullcontext(connection))
            await Workflow("w", step, store=SqlStore(url, lease=0.6)).arun()
            return await (await connection.execute("select sold from stock")).fetchone()

    async def sell_async(ctx):
        await ctx.tx.execute(SELL)

    assert asyncio.run(main()) == (1,)


def shipments(url, freezes=False):
    """Two transactions at once. The second to begin takes the row."""
    first_is_open = threading.Event()

    def idle():
        first_is_open.set()
        threading.Event().wait(PATIENCE if freezes else 0)

    def ship(ctx):
        sell(ctx)
        return freezes and freeze()

    steps = (
        agent(idle, transaction=lambda: connect(url)),
        agent(ship, transaction=lambda: first_is_open.wait(PATIENCE) and connect(url)),
    )
    return Workflow("shipments", parallel(*steps), store=SqlStore(url, lease=LEASE))


def frozen_shipper(url):
    shipments(url, freezes=True).run(run_id="r")


@pytest.mark.parametrize("ending", ["cancel", "delete", "full worker"])
def test_a_frozen_owners_rows_are_freed_without_a_takeover(url, ending):
    workflow = shipments(url)
    other = Workflow("other", lambda: execute(url, SELL), store=workflow.store)
    with Child(frozen_shipper, url) as owner:
        owner.expect("frozen")
        if ending != "full worker":
            getattr(workflow.store, ending)("r")
        run = other.start()
        with Worker(workflow.store, [workflow, other], concurrency=1):
            assert run.wait(PATIENCE).status == "completed"


def test_cancelling_leaves_a_live_owners_transaction_to_that_owner(url):
    is_inside, is_cancelled, outcomes = threading.Event(), Latch(), queue.SimpleQueue()

    def step(ctx):
        connection = ctx.tx
        is_inside.set()
        is_cancelled.hold()
        outcomes.put(in_background(connection.cursor().execute, "select 1").exception())

    in_background(Workflow("w", agent(step, transaction=lambda: connect(url)), store=SqlStore(url)).run, run_id="r")
    assert is_inside.wait(PATIENCE)
    SqlStore(url).cancel("r")
    is_cancelled.release()
    assert outcomes.get(timeout=PATIENCE) is None


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_pool_full_of_dead_connections_spends_no_attempt(url):
    pool = [connect(url) for _ in range(17)]
    execute(url, *(f"select pg_terminate_backend({each.info.backend_pid}, 10000)" for each in pool[1:]))
    run = Workflow("w", agent(sell, transaction=pool.pop), store=SqlStore(url)).run()
    assert ([record.status for record in run.history], pool, sold(url)) == (["completed"], [], 1)


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_a_step_that_has_connected_before_outlasts_failures_to_connect(url):
    refusals = [psycopg.OperationalError("connection refused")] * 6

    def open_connection():
        if sold(url) and refusals:
            raise refusals.pop()
        return connect(url)

    workflow = Workflow("w", agent(sell, transaction=open_connection), store=SqlStore(url))
    assert [workflow.run().status for _ in range(2)] == ["completed"] * 2
    assert not refusals
