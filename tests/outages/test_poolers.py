"""`transaction=` behind a PgBouncer whose server connections are all held by agents."""

from collections import Counter

import pytest

from outages.shop import in_background, sell, sold
from perdure import SqlStore, Worker, Workflow, agent, for_each, parallel, sequence, wait_for
from support import servers
from support.databases import connect
from support.processes import PATIENCE, eventually

pytestmark = pytest.mark.parametrize("url", ["postgres"], indirect=True)


@pytest.fixture(scope="module")
def pooler(postgres, pgbouncer):
    pooler = servers.PgBouncer()
    pooler.postgres, pooler.pool_size = postgres, 1
    pooler.settings = {"stats_users": "postgres"}
    with pooler:
        yield pooler


def await_waiting_client(pooler, url):
    """Returns once another client of this database is queued for the one server connection."""
    name = url.rpartition("/")[2]
    with connect(pooler.before(pooler.postgres.url("pgbouncer")), autocommit=True) as console:
        eventually(lambda: any(row[0] == name and row[3] for row in console.execute("show pools")))


def test_a_step_commits_while_its_owners_poll_waits_for_its_connection(url, pooler):
    pooled, entries = pooler.before(url), Counter()

    def step(ctx):
        entries[ctx.run_id] += 1
        sell(ctx)
        await_waiting_client(pooler, url)

    workflow = Workflow("w", agent(step, transaction=lambda: connect(pooled)), store=SqlStore(pooled))
    runs = [workflow.start() for _ in range(4)]
    with Worker(workflow.store, workflow):
        assert {run.wait(PATIENCE).status for run in runs} == {"completed"}
    assert (sold(url), set(entries.values())) == (4, {1})


def test_the_branches_of_one_run_share_a_single_connection(url, pooler):
    pooled, entries = pooler.before(url), Counter()

    def step(item, ctx):
        entries[item] += 1
        sell(ctx)
        return item

    item = sequence(
        agent(lambda: 1, name="before"), agent(step, transaction=lambda: connect(pooled)), lambda item: -item
    )
    workflow = Workflow("w", for_each("items", item, concurrency=6), store=SqlStore(pooled))
    run = in_background(workflow.run, {"items": list(range(12))}).result(PATIENCE)
    assert run.output == workflow.store.get(run.id).output == [-item for item in range(12)]
    assert (sold(url), set(entries.values())) == (12, {1})


def test_a_step_whose_number_is_taken_catches_up_on_its_own_connection(url, pooler):
    pooled, direct, entries = pooler.before(url), SqlStore(url), []

    def step(ctx):
        entries.append(1)
        sell(ctx)
        direct.send(ctx.run_id, "tick", "from outside")

    branches = parallel(agent(step, transaction=lambda: connect(pooled)), wait_for("tick", output_key="tick"))
    run = in_background(Workflow("w", branches, store=SqlStore(pooled)).run).result(PATIENCE)
    assert (run.scope["tick"], sold(url), entries) == ("from outside", 1, [1])


def test_a_step_starts_another_run_in_its_transaction(url, pooler):
    store = SqlStore(pooler.before(url))
    other = Workflow("other", lambda: 1, store=store)
    step = agent(lambda ctx: other.start(run_id="next", tx=ctx.tx).id, transaction=lambda: connect(pooler.before(url)))
    assert in_background(Workflow("w", step, store=store).run).result(PATIENCE).output == "next"
    assert store.get("next").status == "queued"


def test_a_step_makes_five_round_trips_on_its_connection(url, proxy):
    requests = []

    def open_connection():
        connection = connect(proxy.url)
        proxy.on_request = lambda link, data: requests.append(data)
        return connection

    Workflow("w", agent(sell, transaction=open_connection), store=SqlStore(url)).run()
    # They are BEGIN, the check, the agent's own statement, the checkpoint and COMMIT. The goodbye has no answer.
    assert len([request for request in requests if not request.startswith(b"X")]) == 5
