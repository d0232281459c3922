"""`check_recovery(mode="kill")` forks a process whose connections and pools are open."""

import asyncio
from contextlib import ExitStack, closing

import psycopg_pool
import pytest
import sqlalchemy

from perdure import SqlStore, Workflow, agent
from perdure.testing import check_recovery
from support.databases import alchemy_url, connect, execute


def session_query(url):
    return "select connection_id()" if url.startswith("mysql") else "select pg_backend_pid()"


def ask(connection, sql):
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def check(url, step):
    """The step records its session and counts as a sale. Returns the sessions that the children used."""
    execute(url, "create table sales (session bigint)")
    sessions = set()

    def observe():
        found = [session for (session,) in execute(url, "select session from sales")]
        sessions.update(found)
        return len(found)

    with SqlStore(url) as store:
        workflow = Workflow("w", step, store=store)
        check_recovery(workflow, setup=lambda: execute(url, "delete from sales"), observe=observe, mode="kill")
    assert sessions
    return sessions


@pytest.mark.parametrize(("kind", "holder"), [("postgres", "pool"), ("postgres", "engine"), ("mariadb", "engine")])
def test_a_pool_gives_each_child_connections_of_its_own(new_database, kind, holder):
    url = new_database(kind)
    with ExitStack() as stack:
        if holder == "pool":
            pool = stack.enter_context(psycopg_pool.ConnectionPool(url, min_size=1, max_size=2, timeout=10))
            # A request before the pool is full would make it grow here, and it would then take turns.
            pool.wait()
            borrow = pool.connection
        else:
            engine = sqlalchemy.create_engine(alchemy_url(url) + "?ssl_disabled=true" * (kind == "mariadb"))
            stack.callback(engine.dispose)

            def borrow():
                return closing(engine.raw_connection())

        def sell(ctx):
            # The second connection makes the pool grow, which takes the threads that the fork has lost.
            with borrow() as second:
                ask(second, "select 1")
            insert = f"insert into sales {session_query(url)}"
            ctx.tx.execute(insert if holder == "pool" else sqlalchemy.text(insert))

        with borrow() as connection:
            ours = ask(connection, session_query(url))
        assert ours not in check(url, agent(sell, transaction=borrow if holder == "pool" else engine.connect))
        with borrow() as connection:
            assert ask(connection, session_query(url)) == ours


def test_an_async_pool_opens_again_in_each_child(new_database):
    url = new_database("postgres")
    pool = psycopg_pool.AsyncConnectionPool(url, min_size=1, open=False, timeout=10)

    async def session():
        async with pool.connection() as connection:
            await connection.execute("select 1")
            return connection.info.backend_pid

    async def sell(ctx):
        await ctx.tx.execute("insert into sales select pg_backend_pid()")

    async def main():
        async with pool:
            await pool.wait()
            ours = await session()
            assert ours not in await asyncio.to_thread(check, url, agent(sell, transaction=pool.connection))
            assert await session() == ours

    asyncio.run(main())


def test_a_plain_connection_reconnects_in_each_child(server_url):
    with closing(connect(server_url, autocommit=True, ssl_disabled=True)) as connection:
        # By the sixth time, psycopg has prepared the statement in the parent's session.
        (ours,) = {ask(connection, session_query(server_url)) for _ in range(7)}

        def sell():
            session = ask(connection, session_query(server_url))
            execute(server_url, "delete from sales", f"insert into sales values ({session})")

        assert ours not in check(server_url, sell)
        assert ask(connection, session_query(server_url)) == ours
