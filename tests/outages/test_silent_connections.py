"""The store's own connections go silent, while new ones work."""

import asyncio
import os
import threading
import time
from contextlib import closing

import pytest

from outages.shop import in_background
from perdure import SqlStore, Worker, Workflow, agent, for_each, loop
from support.databases import connect, execute
from support.processes import PATIENCE, eventually
from support.stores import AsyncDictStore, DictStore

LEASE_UNTIL = "select lease_until from perdure_runs where id = '{}'"
# With this lease a silent request is not given up for ten seconds.
LONG_LEASE = 3600


def held_open(store, count=1):
    """Starts runs whose step waits. Returns their futures, and the event that lets the steps end."""
    entered, go = threading.Semaphore(0), threading.Event()
    workflow = Workflow("held", agent(lambda: entered.release() or go.wait(PATIENCE), name="step"), store=store)
    runs = [in_background(workflow.run, run_id=f"r{number}") for number in range(count)]
    assert all(entered.acquire(timeout=PATIENCE) for _ in runs)
    return runs, go


def await_renewals(url, run_id, count):
    for _ in range(count):
        before = execute(url, LEASE_UNTIL.format(run_id))
        eventually(lambda before=before: execute(url, LEASE_UNTIL.format(run_id)) > before)


def test_calls_and_workers_go_on_with_a_new_connection(url, proxy):
    store = SqlStore(proxy.url, lease=3)
    workflow = Workflow("w", lambda: 1, store=store)
    workflow.run(run_id="old")
    proxy.silence()
    assert in_background(store.runs).result(PATIENCE)[0].id == "old"
    with Worker(store, workflow):
        workflow.start().wait(PATIENCE)
        proxy.silence()
        assert Workflow("w", lambda: 1, store=SqlStore(url)).start().wait(PATIENCE).output == 1


@pytest.mark.parametrize("delivered", [False, True], ids=["request lost", "reply lost"])
@pytest.mark.parametrize("size", [10, 3 << 20], ids=["small", "large"])
def test_a_silent_write_is_settled_and_its_step_runs_once(proxy, delivered, size):
    calls, value = [], os.urandom(size)

    def step():
        calls.append(1)
        proxy.silence_at(b"COMMIT", delivered=delivered)
        return value

    store = SqlStore(proxy.url, lease=3)
    run = in_background(Workflow("w", step, store=store).run).result(PATIENCE)
    assert proxy.swallowed.is_set()
    assert (store.get(run.id).output, calls, len(store.load(run.id, 0))) == (value, [1], 2)


def test_a_silent_attempt_to_connect_is_overtaken(proxy):
    proxy.silence_at(b"")
    assert in_background(SqlStore(proxy.url + "&connect_timeout=600", lease=1).runs).result(PATIENCE) == []
    assert proxy.swallowed.is_set()


def test_a_stuck_write_holds_up_no_other_run(proxy):
    store = SqlStore(proxy.url, lease=LONG_LEASE)
    workflow = Workflow("w", loop(lambda: 1, max_iterations=150), store=store)
    store.runs()
    proxy.silence()
    stuck = in_background(workflow.run)
    assert proxy.swallowed.wait(PATIENCE)
    assert workflow.run().status == "completed"
    assert not stuck.done()


def test_leases_are_renewed_together_while_every_other_connection_is_stuck(url, proxy):
    store, renewals = SqlStore(proxy.url, lease=2, pool_size=1), []
    runs, go = held_open(store, 3)

    def on_request(link, data):
        link.is_silent |= b"perdure_entries" in data
        if b"SET lease_until" in data:
            renewals.append(data.decode(errors="replace"))

    proxy.on_request = on_request
    assert proxy.swallowed.wait(PATIENCE)
    await_renewals(url, "r0", 3)
    owners = [str(owner) for (owner,) in execute(url, "select owner from perdure_runs")]
    assert renewals and all(owner in renewal for owner in owners for renewal in renewals)
    proxy.on_request = lambda *_: None
    go.set()
    assert {run.result(PATIENCE).status for run in runs} == {"completed"}


def test_a_silent_renewal_is_followed_by_one_on_a_new_connection(url, proxy):
    (run,), go = held_open(SqlStore(proxy.url, lease=2))
    proxy.silence_at(b"SET lease_until")
    assert proxy.swallowed.wait(PATIENCE)
    await_renewals(url, "r0", 1)
    go.set()
    assert run.result(PATIENCE).status == "completed"


def test_a_locked_row_stops_no_other_renewal(url):
    runs, go = held_open(SqlStore(url, lease=1), 2)
    with closing(connect(url)) as locker:
        locker.cursor().execute("update perdure_runs set asking = 1 where id = 'r0'")
        await_renewals(url, "r1", 2)
    go.set()
    assert {run.result(PATIENCE).status for run in runs} == {"completed"}


@pytest.mark.parametrize("url", ["postgres", "mariadb"], indirect=True)
def test_an_idle_connection_is_pinged_and_then_closed(proxy):
    store, requests = SqlStore(proxy.url, lease=1), []
    store.runs()
    proxy.on_request = lambda link, data: requests.append(data)
    (link,) = proxy.links
    assert link.has_closed.wait(PATIENCE)
    assert len(requests) > 1, "only the goodbye was sent"
    assert store.runs() == []


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_writes_that_are_slower_than_their_first_deadline_still_end(url):
    store = SqlStore(url, lease=3)
    workflow = Workflow("w", lambda: 1, store=store)
    workflow.run()
    execute(
        url,
        "create function slowly() returns trigger language plpgsql as 'begin perform pg_sleep(1.8); return null; end'",
        "create trigger slowly after insert or delete on perdure_runs for each row execute function slowly()",
    )
    assert workflow.start().status == "queued"
    assert store.prune(older_than=0) == 1


def test_a_custom_stores_slow_delete_is_called_once():
    class Slow(DictStore):
        lease, deletes = 1, 0

        def delete(self, run_id):
            self.deletes += 1
            time.sleep(1.3)  # This is past the first deadline.
            super().delete(run_id)

    store = Slow()
    Workflow("w", lambda: 1, store=store).run()
    assert (store.prune(older_than=0), store.deletes) == (1, 1)


@pytest.mark.parametrize("kind", [DictStore, AsyncDictStore])
def test_a_custom_store_whose_call_hangs_is_called_again(kind):
    hung, test_is_over = [], threading.Event()

    def hangs(seq):
        return seq == 2 and not hung and not hung.append(seq)

    def append(self, run_id, seq, entry):
        return test_is_over.wait() if hangs(seq) else kind.append(self, run_id, seq, entry)

    async def append_async(self, run_id, seq, entry):
        return await (asyncio.Event().wait() if hangs(seq) else kind.append(self, run_id, seq, entry))

    store = type("Hanging", (kind,), {"lease": 3, "append": append if kind is DictStore else append_async})()
    workflow = Workflow("w", lambda: 1, store=store)

    async def main():
        async with Worker(store, workflow):
            return await (await workflow.astart()).await_(PATIENCE)

    try:
        assert (asyncio.run(main()).output, hung) == (1, [2])
    finally:
        test_is_over.set()


def test_a_busy_sqlite_owner_renews_between_its_transactions(new_database):
    url, leases = new_database("sqlite"), set()

    def write(ctx):
        leases.add(ctx.tx.execute("select lease_until from perdure_runs").fetchone())
        time.sleep(0.01)  # This is the work, during which the other items queue for the lock.
        return len(leases)

    step = agent(write, transaction=lambda: connect(url))
    workflow = Workflow("w", for_each("items", step), store=SqlStore(url, lease=0.4))
    assert workflow.run({"items": list(range(60))}).output[-1] >= 3
