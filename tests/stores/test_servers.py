"""What only PostgreSQL and MySQL have: roles, schemas, poolers."""

import asyncio
import os
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from perdure import SqlStore, StoreError, Worker, Workflow, agent, human
from support.databases import connect, dialect, execute
from support.servers import free_port


def works(store):
    with store:
        return Workflow("w", lambda: "fine", store=store).run().output == "fine"


@pytest.fixture
def server(server_url, request):
    return request.getfixturevalue("mariadb" if dialect(server_url) == "mysql" else "postgres")


@pytest.fixture
def role(server, server_url):
    """The name and URL of a role that has a password and no privileges."""
    name, database = f"app_{uuid4().hex[:8]}", urlsplit(server_url).path[1:]
    if dialect(server_url) == "mysql":
        server.execute(f"create user {name} identified by 'hunter2/@'")
        server.execute(f"grant select, insert, update, delete on {database}.* to {name}")
    else:
        server.execute(f"create user {name} password 'hunter2/@'")
    return name, f"{dialect(server_url)}://{name}:hunter2%2F%40@127.0.0.1:{server.port}/{database}"


def test_a_role_that_may_not_create_tables_uses_ones_made_for_it(server_url, role):
    name, url = role
    with pytest.raises(StoreError, match="schema_sql"):
        works(SqlStore(url))
    execute(server_url, *SqlStore(url).schema_sql().split(";\n")[:-1])
    if dialect(url) == "postgresql":
        execute(server_url, f"grant select, insert, update, delete on all tables in schema public to {name}")
    workflow = Workflow(
        "w", agent(lambda: 1, transaction=lambda: connect(url)), store=SqlStore(url, create_tables=False)
    )
    run = workflow.start()
    Worker(workflow.store, workflow).run_until_idle()
    assert run.wait(0).output == 1


@pytest.mark.parametrize("has_table", [False, True], ids=["older tables", "no grant"])
def test_a_role_that_cannot_have_snapshots_goes_on_without(postgres, new_database, has_table, caplog):
    owner_url, name = new_database("postgres"), f"app_{has_table}_{os.getpid()}".lower()
    execute(owner_url, *SqlStore(owner_url).schema_sql().split(";\n")[:-1], f"create user {name} password 'x'")
    execute(owner_url, f"grant all on perdure_meta, perdure_runs, perdure_entries, perdure_labels to {name}")
    if not has_table:
        execute(owner_url, "drop table perdure_snapshots", "delete from perdure_meta where version <> 1")
    with SqlStore(f"postgresql://{name}:x@127.0.0.1:{postgres.port}{urlsplit(owner_url).path}") as store:
        Workflow("w", lambda: bytes(600_000), store=store).run(run_id="r")
        assert [run.output for run in store.runs()] == [bytes(600_000)]
    assert caplog.text.count("has no table of snapshots") == 1


def test_no_error_or_repr_shows_the_password(server, role):
    _, url = role
    for broken in (url.replace("hunter2", "hunter2x"), url + "x", url.replace(f":{server.port}", f":{free_port()}")):
        with pytest.raises(StoreError) as caught:
            works(store := SqlStore(broken))
        assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(store) + repr(vars(store))


def test_a_schema_and_a_prefix_keep_stores_apart(server_url, new_database):
    schema = urlsplit(new_database("mariadb")).path[1:] if dialect(server_url) == "mysql" else "Agents"
    stores = [SqlStore(server_url, schema=schema), SqlStore(server_url, table_prefix="Other_"), SqlStore(server_url)]
    for number, store in enumerate(stores):
        step = agent(lambda: 1, transaction=lambda: connect(server_url))
        Workflow("w", step, store=store).run(run_id=f"r{number}")
    assert [store.run_ids() for store in stores] == [["r0"], ["r1"], ["r2"]]


def test_the_pool_size_is_kept(server, server_url):
    store, database = SqlStore(server_url, pool_size=2), urlsplit(server_url).path[1:]
    workflow = Workflow("w", lambda: 1, store=store)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: store.get(workflow.run().id).output == 1, range(50)))
    clients = (
        "information_schema.processlist where db"
        if dialect(server_url) == "mysql"
        else "pg_stat_activity where datname"
    )
    assert 1 <= server.execute(f"select count(*) from {clients} = '{database}'")[0][0] <= 2


def test_eight_clients_behind_pgbouncer_see_only_their_own_data(pgbouncer, new_database):
    url = pgbouncer.before(new_database("postgres"))
    execute(url, "create table sales (note text)")

    def client(name):
        def sell(ctx, secret):
            ctx.tx.execute("insert into sales values (%s)", [secret], prepare=False)
            return secret

        store = SqlStore(url)
        workflow = Workflow(
            name, human("secret", prompt="{asked}"), agent(sell, transaction=lambda: connect(url)), store=store
        )
        for number in range(15):
            run_id = f"{name}-{number}"
            workflow.run({"asked": run_id}, run_id=run_id, labels={"client": name})
            (question,) = store.pending(labels={"client": name})
            question.complete(question.prompt)
            Worker(store, workflow).run_until_idle()
            assert store.get(run_id).output == run_id
        return [run.id for run in store.runs(workflow=name)] == [f"{name}-{number}" for number in range(15)]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(client, "abcdefgh"))
    assert execute(url, "select count(*), count(distinct note) from sales") == [(120, 120)]


def test_long_entries_that_commit_together_are_stored_whole(server_url):
    async def run_all(workflow):
        return await asyncio.gather(*(workflow.arun({"text": text}, run_id=text[0]) for text in texts))

    async def echo(text):
        return text

    texts = [letter * 70_000 for letter in "abcdefghijklmnop"]
    with SqlStore(server_url) as store:
        asyncio.run(run_all(Workflow("echo", echo, store=store)))
        assert [store.get(text[0]).output for text in texts] == texts
