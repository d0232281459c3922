"""`transaction=`: the agent's writes and its checkpoint commit together, or neither does."""

import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager, nullcontext

import psycopg
import psycopg_pool
import pytest
import sqlalchemy
from sqlalchemy import orm

from perdure import (
    MemoryStore,
    NoSuchRun,
    PendingResponse,
    Retry,
    SqlStore,
    StepTimeout,
    TransactionError,
    Workflow,
    WriteConflict,
    agent,
    for_each,
    human,
    parallel,
    sequence,
)
from support.databases import alchemy_url, connect, dialect, execute
from support.failures import cause, failure
from support.processes import PATIENCE, eventually
from transactions.shop import Shop

servers_only = pytest.mark.parametrize("shop", ["postgres", "mariadb"], indirect=True)


def test_the_write_and_the_checkpoint_commit_once(any_shop, call):
    workflow = Workflow("w", any_shop.seller(output_key="receipt"), store=any_shop.store)
    assert call(workflow.run, run_id="r").output == call(workflow.run, run_id="r").output == "sold"
    assert any_shop.sales() == ["sell"]
    assert any_shop.store.get("r").scope == {"receipt": "sold"}


def test_an_exception_rolls_back_each_attempt(any_shop):
    seller = any_shop.seller(then=lambda ctx: 1 / (ctx.attempt - 1), retry=Retry(backoff=0))
    run = Workflow("w", seller, store=any_shop.store).run()
    assert [record.status for record in run.history] == ["failed", "completed"]
    assert any_shop.sales() == ["sell"]


def test_inside_parallel_and_for_each_beside_plain_steps(any_shop, call):
    items = for_each("items", sequence(agent(lambda item: item, name="plain"), any_shop.seller()), output_key="all")
    branches = parallel(items, any_shop.seller("other"), agent(lambda: 1, name="sibling"))
    run = call(Workflow("w", branches, store=any_shop.store).run, {"items": list(range(10))})
    assert run.scope["all"] == ["sold"] * 10
    assert any_shop.sales() == ["other", *(f"sell[{index}]" for index in range(10))]


def test_committing_is_refused_and_rolled_back(any_shop):
    seller = any_shop.seller(then=lambda ctx: ctx.tx.commit(), retry=Retry(backoff=0))
    error = cause(Workflow("w", seller, store=any_shop.store))
    assert isinstance(error, TransactionError) and "commit" in str(error)
    assert any_shop.sales() == []


@pytest.mark.parametrize("end", ["rollback", "close"])
def test_ending_the_transaction_is_noticed(any_shop, end):
    seller = any_shop.seller(then=lambda ctx: getattr(ctx.tx, end)())
    assert isinstance(cause(Workflow("w", seller, store=any_shop.store)), TransactionError)
    assert any_shop.sales() == []


def test_a_commit_in_plain_sql_is_noticed(shop):
    seller = shop.seller(then=lambda ctx: shop.sql(ctx.tx, "commit") and None, retry=Retry(backoff=0))
    assert isinstance(cause(Workflow("w", seller, store=shop.store)), TransactionError)
    assert [record.status for record in shop.store.get("r").history] == ["failed"]


@pytest.mark.parametrize("other", ["sqlite", "postgres", "mariadb"])
@pytest.mark.parametrize("has_tables", [False, True])
def test_another_database_is_refused_before_the_agent_runs(shop, new_database, other, has_tables):
    url, ran = new_database(other), []
    if has_tables:
        with SqlStore(url) as store:
            Workflow("w", store=store).run(run_id="r")
    step = agent(lambda: ran.append(1), transaction=lambda: connect(url))
    error = cause(Workflow("w", step, store=shop.store))
    assert isinstance(error, TransactionError) and "same database" in str(error) and not ran


def test_a_store_without_a_database_is_refused():
    step = agent(lambda: 1, transaction=lambda: sqlite3.connect(":memory:"))
    assert "needs a SqlStore" in str(cause(Workflow("w", step, store=MemoryStore())))


@pytest.mark.parametrize("through", ["dbapi", "session"])
def test_autocommit_is_put_in_a_transaction(shop, through):
    engine = sqlalchemy.create_engine(
        alchemy_url(shop.url), isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
    )
    factory = orm.sessionmaker(engine) if through == "session" else lambda: connect(shop.url, autocommit=True)
    seller = shop.seller(then=lambda ctx: 1 / (ctx.attempt - 1), retry=Retry(backoff=0), transaction=factory)
    Workflow("w", seller, store=shop.store).run()
    assert shop.sales() == ["sell"]


def test_objects_added_to_a_session_are_flushed(shop):
    class Base(orm.DeclarativeBase):
        pass

    class Sale(Base):
        __tablename__ = "sales"
        note = orm.mapped_column(sqlalchemy.String, primary_key=True)

    step = agent(lambda ctx: ctx.tx.add(Sale(note="added")), transaction=Shop(shop.url, "session").open)
    Workflow("w", step, store=shop.store).run()
    assert shop.sales() == ["added"]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_a_pools_connection_goes_back_to_the_pool(shop):
    with psycopg_pool.ConnectionPool(shop.url, min_size=1, kwargs={"row_factory": psycopg.rows.dict_row}) as pool:
        steps = [shop.seller(name, transaction=pool.connection) for name in "ab"]
        Workflow("w", *steps, store=shop.store).run()
        assert pool.get_stats()["connections_num"] == 1
    assert shop.sales() == ["a", "b"]


@pytest.mark.parametrize("use", [lambda ctx: ctx.once("x", int), lambda ctx: ctx.ask("x", "?")])
def test_once_and_ask_are_refused(shop, use):
    assert isinstance(cause(Workflow("w", shop.seller(then=use), store=shop.store)), TransactionError)
    assert shop.sales() == []


def test_a_returned_question_commits_with_the_write(shop):
    workflow = Workflow("w", shop.seller(then=lambda ctx: PendingResponse("ok", "?")), store=shop.store)
    workflow.run(run_id="r")
    shop.store.pending()[0].complete(5)
    assert (workflow.resume("r").output, shop.sales()) == (5, ["sell"])


def test_a_result_larger_than_a_packet(shop):
    Workflow("w", shop.seller(then=lambda ctx: b"%" * 20_000_000), store=shop.store).run(run_id="r")
    assert shop.store.get("r").output == b"%" * 20_000_000


def test_a_write_conflict_rolls_back(shop):
    def write(ctx):
        ctx.scope["key"] = ctx.path

    workflow = Workflow("w", parallel(shop.seller("a", write), shop.seller("b", write)), store=shop.store)
    assert isinstance(cause(workflow), WriteConflict)
    assert len(shop.sales()) == 1


@servers_only
def test_an_answer_that_takes_the_entrys_number_renumbers_it(shop):
    calls = []

    def answer(ctx):
        calls.append(ctx.path)
        with SqlStore(shop.url) as elsewhere:
            eventually(elsewhere.pending)[0].complete("yes")

    run = Workflow("w", parallel(human("ok", prompt="?"), shop.seller(then=answer)), store=shop.store).run()
    assert (run.scope["ok"], calls, shop.sales()) == ("yes", ["sell"], ["sell"])


@servers_only
@pytest.mark.parametrize("action", ["cancel", "delete"])
def test_a_run_that_is_cancelled_or_deleted_meanwhile_commits_nothing(shop, action):
    def interfere(ctx):
        with SqlStore(shop.url) as elsewhere:
            getattr(elsewhere, action)("r")

    workflow = Workflow("w", shop.seller(then=interfere), store=shop.store)
    if action == "cancel":
        assert workflow.run(run_id="r").status == "cancelled"
    else:
        with pytest.raises(NoSuchRun):
            workflow.run(run_id="r")
        assert execute(shop.url, "select count(*) from perdure_entries") == [(0,)]
    assert shop.sales() == []


def test_a_thread_that_timed_out_never_commits(shop):
    has_sold, has_closed = threading.Event(), threading.Event()

    def outlast(ctx):
        has_sold.set()
        eventually(lambda: ctx._call.task.is_revoked)

    @contextmanager
    def open_connection():
        try:
            with closing(shop.open()) as connection:
                yield connection
        finally:
            if has_sold.is_set():
                has_closed.set()

    def times_out_after_selling():
        seller = shop.seller(then=outlast, timeout=0.5, transaction=open_connection)
        assert isinstance(failure(Workflow("w", seller, store=shop.store).run).__cause__, StepTimeout)
        return has_sold.is_set()

    # On a busy machine, the time can run out before the agent has begun.
    eventually(times_out_after_selling)
    assert has_closed.wait(PATIENCE)
    assert shop.sales() == []


@servers_only
def test_a_conflict_between_transactions_spends_no_attempt(shop):
    execute(shop.url, "create table stock (id int primary key, n int)", "insert into stock values (0, 0), (1, 0)")
    both_hold_one, calls = threading.Barrier(2), []

    def deadlock(ctx, item):
        calls.append(item)
        shop.sql(ctx.tx, f"update stock set n = n + 1 where id = {item}")
        if calls.count(item) == 1:
            both_hold_one.wait(PATIENCE)
        shop.sql(ctx.tx, f"update stock set n = n + 1 where id = {1 - item}")

    workflow = Workflow("w", for_each("items", agent(deadlock, transaction=shop.open)), store=shop.store)
    assert {record.status for record in workflow.run({"items": [0, 1]}).history} == {"completed"}
    assert len(calls) == 3
    assert execute(shop.url, "select n from stock") == [(2,), (2,)]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
@pytest.mark.parametrize("level", ["REPEATABLE_READ", "SERIALIZABLE"])
def test_stricter_isolation_beside_siblings(shop, level):
    def strict():
        connection = connect(shop.url)
        connection.isolation_level = psycopg.IsolationLevel[level]
        return connection

    Workflow("w", for_each("items", shop.seller(transaction=strict)), store=shop.store).run({"items": [0] * 20})
    assert len(shop.sales()) == len(set(shop.sales())) == 20


@pytest.mark.parametrize("commits", [True, False])
def test_an_uncertain_commit_is_settled_before_any_retry(shop, commits, monkeypatch):
    from perdure._stores.transactions.connections import Connection

    real, calls = Connection.commit, []

    async def lose_the_reply(connection):
        monkeypatch.undo()
        if commits:
            await real(connection)
        raise ConnectionError("the reply was lost")

    monkeypatch.setattr(Connection, "commit", lose_the_reply)
    seller = shop.seller(then=lambda ctx: calls.append(ctx.attempt), retry=Retry(backoff=0))
    assert Workflow("w", seller, store=shop.store).run().status == "completed"
    assert (calls, shop.sales()) == ([1] if commits else [1, 2], ["sell"])


@servers_only
def test_a_connection_that_the_server_ends_spends_no_attempt(shop):
    calls = []

    def cut(ctx):
        calls.append(ctx.attempt)
        if len(calls) == 1 and dialect(shop.url) == "mysql":
            execute(shop.url, f"kill {ctx.tx.thread_id()}")
        elif len(calls) == 1:
            execute(shop.url, f"select pg_terminate_backend({ctx.tx.info.backend_pid}, 5000)")

    Workflow("w", shop.seller(then=cut), store=shop.store).run()
    assert (calls, shop.sales()) == ([1, 1], ["sell"])


def test_an_undo_has_its_own_transaction(shop):
    seller = shop.seller(compensate=lambda result, ctx: shop.sell(ctx.tx, f"undo {result}"))
    workflow = Workflow("w", seller, human("ok", prompt="?"), store=shop.store)
    workflow.run(run_id="r")
    shop.store.cancel("r")
    assert workflow.resume("r").status == workflow.resume("r").status == "cancelled"
    assert shop.sales() == ["sell", "undo sold"]


@servers_only
def test_a_connection_that_another_agent_has_is_refused(shop):
    errors = []
    with closing(shop.open()) as shared:
        options = {"transaction": lambda: nullcontext(shared)}
        second = Workflow("second", shop.seller("second", **options), store=shop.store)
        first = shop.seller("first", lambda ctx: errors.append(cause(second)), **options)
        Workflow("first", first, store=shop.store).run()
    assert "another agent" in str(errors[0]) and shop.sales() == ["first"]


def test_a_session_inside_someone_elses_transaction_is_refused(shop):
    with sqlalchemy.create_engine(alchemy_url(shop.url), poolclass=sqlalchemy.NullPool).begin() as outer:
        seller = shop.seller(transaction=lambda: orm.Session(bind=outer))
        assert "someone else commits" in str(cause(Workflow("w", seller, store=shop.store)))


@servers_only
def test_a_scoped_session_keeps_the_callers_work(shop):
    scoped = orm.scoped_session(Shop(shop.url, "session").open)
    shop.sell(scoped, "mine")
    seller = shop.seller(then=lambda ctx: 1 / 0, transaction=scoped)
    assert isinstance(cause(Workflow("w", seller, store=shop.store)), ZeroDivisionError)
    scoped.commit()
    assert shop.sales() == ["mine"]


@servers_only
def test_an_agent_that_commits_and_then_raises_is_not_retried(shop):
    seller = shop.seller(then=lambda ctx: (shop.sql(ctx.tx, "commit"), 1 / 0), retry=Retry(backoff=0))
    assert isinstance(cause(Workflow("w", seller, store=shop.store)), TransactionError)
    assert shop.sales() == ["sell"]


def test_async_agents_with_sync_connections_do_not_deadlock_their_loop(shop):
    execute(shop.url, "insert into sales values ('')")

    async def update(ctx):
        shop.sql(ctx.tx, "update sales set note = 'updated'")
        await asyncio.sleep(0)

    workflow = Workflow("w", for_each("items", agent(update, transaction=shop.open)), store=shop.store)
    assert asyncio.run(workflow.arun({"items": [1, 2, 3]})).status == "completed"


def test_an_agent_cannot_act_on_its_own_run_in_its_transaction(shop):
    seller = shop.seller(then=lambda ctx: shop.store.send(ctx.run_id, "event", tx=ctx.tx))
    assert "own run" in str(cause(Workflow("w", seller, store=shop.store)))
