"""Prepared statements on PostgreSQL, directly and behind PgBouncer."""

import asyncio
import re
from contextlib import contextmanager
from uuid import uuid4

import pytest

from perdure import SqlStore, Workflow, agent, loop
from support import servers
from support.databases import connect, execute
from support.processes import eventually
from support.proxy import Proxy


@pytest.fixture
def url(new_database):
    return new_database("postgres")


@contextmanager
def watched(url):
    """Gives a URL for the same database, and the list of the writes that are sent to it."""
    with Proxy(url) as proxy:
        writes = []
        proxy.on_request = lambda link, data: b"COMMIT" in data and writes.append(data.decode(errors="replace"))
        yield proxy.url, writes


@contextmanager
def own_pooler(postgres, pool_size, **settings):
    pooler = servers.PgBouncer()
    pooler.postgres, pooler.pool_size, pooler.settings = postgres, pool_size, settings
    with pooler:
        yield pooler


def count_to(store, end):
    """Runs `end` steps, and checks that each ran once and that the store has the result."""
    seen = []
    step = agent(lambda number: seen.append(number) or number + 1, name="add", output_key="number")
    run = Workflow("count", loop(step, max_iterations=end), store=store).run({"number": 0}, labels={"by": "a test's"})
    assert (seen, store.get(run.id).scope["number"]) == (list(range(end)), end)
    assert run.id in [found.id for found in store.runs(status="completed", labels={"by": "a test's"})]


def repeated(writes):
    return [write for write in writes if "ROLLBACK" in write]


def test_a_step_is_one_request_that_executes_a_prepared_statement(url):
    SqlStore(url).runs()
    with watched(url) as (proxied, writes):
        count_to(SqlStore(proxied, lease=3600), 20)
    assert execute(url, "select count(*) from perdure_entries") == [(len(writes),)]
    assert all("EXECUTE perdure_entries_" in write and ("INSERT" in write) <= ("PREPARE" in write) for write in writes)
    assert sum("PREPARE" not in write for write in writes) >= 10


def test_a_plan_for_empty_tables_is_not_kept(url):
    with watched(url) as (proxied, writes):
        store = SqlStore(proxied)

        def is_prepared_twice():
            count_to(store, 1)
            names = re.findall(r"PREPARE (\w+)", "".join(writes))
            return len(names) > len(set(names))

        eventually(is_prepared_twice)
    assert repeated(writes) == []


def test_a_statement_is_prepared_again_where_a_pooler_has_lost_it(url, pgbouncer):
    pooled = pgbouncer.before(url)
    # The pooler opens a server connection for each open transaction, and later takes them in turn.
    clients = [connect(pooled) for _ in range(pgbouncer.pool_size)]
    for client in clients:
        client.execute("select 1")
    for client in clients:
        client.commit()
        client.close()
    with watched(pooled) as (proxied, writes):
        count_to(SqlStore(proxied), 40)
    assert 0 < len(repeated(writes)) < 16


def test_stores_that_share_a_server_connection_keep_to_their_own_tables(url, postgres, pgbouncer):
    with own_pooler(postgres, 1) as pooler, watched(pooler.before(url)) as (proxied, writes):
        stores = [SqlStore(proxied, table_prefix=prefix) for prefix in ("a_", "b_", "a_")]
        for store in stores * 2:
            count_to(store, 3)
    assert execute(url, "select (select count(*) from a_runs), (select count(*) from b_runs)") == [(4, 2)]
    assert repeated(writes) == []


def test_a_pooler_that_discards_every_statement_gets_plain_sql(url, postgres, pgbouncer):
    with (
        own_pooler(postgres, 1, server_reset_query_always=1) as pooler,
        watched(pooler.before(url)) as (proxied, writes),
    ):
        count_to(SqlStore(proxied, pool_size=1), 60)
    assert len(repeated(writes)) == 16
    assert "EXECUTE" not in writes[-1]


def test_a_role_that_may_not_use_plpgsql_gets_plain_sql(url):
    SqlStore(url).runs()
    role = f"app_{uuid4().hex[:8]}"
    execute(
        url,
        f"create user {role} password 'secret'",
        f"grant select, insert, update, delete on all tables in schema public to {role}",
        "revoke usage on language plpgsql from public",
    )
    with watched(url.replace("//postgres@", f"//{role}:secret@")) as (proxied, writes):
        count_to(SqlStore(proxied, pool_size=1), 5)
    assert len(repeated(writes)) == 1


@pytest.mark.parametrize("count", [3, 40])
def test_runs_that_commit_together_are_all_indexed(store_url, count):
    async def echo(text):
        return text

    async def run_all(workflow):
        return await asyncio.gather(*(workflow.arun({"text": t}, run_id=t, labels={"text": t}) for t in texts))

    texts = [f"it's $1 \\ é{number}" for number in range(count)]
    with SqlStore(store_url) as store:
        asyncio.run(run_all(Workflow("echo", echo, store=store)))
        assert [store.runs(status="completed", labels={"text": text})[0].output for text in texts] == texts
    assert execute(store_url, "select distinct seq, owner, lease_until, wake_at from perdure_runs") == [
        (1, *[None] * 3)
    ]
