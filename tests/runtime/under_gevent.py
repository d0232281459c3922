"""Programs that run under gevent's monkey patching. Each has a process of its own, which patches first."""

import asyncio
import os
import sqlite3
import threading
import time

import gevent
from gevent.event import Event

from perdure import LlmAgent, SqlStore, StepTimeout, Worker, Workflow, agent, for_each, human, parallel
from support import programs
from support.processes import PATIENCE
from support.stores import AsyncDictStore, DictStore


def branches_run_at_once(store):
    group = threading.Barrier(4)
    each = for_each("items", lambda: group.wait(PATIENCE) >= 0, output_key="all")
    workflow = Workflow("w", parallel(each, agent(lambda: group.wait(PATIENCE), name="fourth")), store=store)
    assert workflow.run({"items": [1, 2, 3]}).scope["all"] == [True] * 3


def a_timeout_fires(store):
    step = agent(lambda: Event().wait(PATIENCE), timeout=0.05, on_error=lambda error: type(error) is StepTimeout)
    assert Workflow("w", step, store=store).run().output is True


def a_wait_lets_other_greenlets_run(store):
    workflow = Workflow("w", human("ok", prompt="Fine?"), store=store)
    waiting = gevent.spawn(workflow.start(run_id="waits").wait, PATIENCE)
    gevent.sleep(0)
    with Worker(store, workflow):
        waiting.get(timeout=PATIENCE).pending[0].complete("yes")
        assert store.get("waits").wait(PATIENCE).output == "yes"


def many_greenlets_share_a_descriptor(store):
    group, files = threading.Barrier(100), []

    def meet(ctx):
        group.wait(PATIENCE)
        files.append(len(os.listdir("/dev/fd")))
        return ctx.once("who", lambda: id(gevent.getcurrent()))

    runs = [gevent.spawn(Workflow("w", meet, store=store).run) for _ in range(100)]
    assert [run.get(timeout=PATIENCE).output for run in runs] == list(map(id, runs))
    assert max(files) < 100


def async_agents_leave_the_callers_thread_free_for_asyncio(store):
    assert programs.mixed(store).run().output == 6
    assert asyncio.run(programs.mixed(store).arun()).output == 6


def a_stream_has_tokens(store):
    async def later(ctx):
        ctx.emit("from the loop")

    workflow = Workflow("w", later, LlmAgent("a", lambda messages: "hi", "go"), store=store)
    assert [event.data for event in workflow.stream() if event.kind in ("emitted", "token")] == ["from the loop", "hi"]


def killing_a_greenlet_releases_its_run(store):
    for number, options in enumerate([{}, {"timeout": PATIENCE}]):
        has_begun = Event()
        step = agent(lambda has_begun=has_begun: has_begun.set() or time.sleep(PATIENCE), **options)
        running = gevent.spawn(Workflow("w", step, store=store).run, run_id=f"killed{number}")
        assert has_begun.wait(PATIENCE)
        running.kill()
        assert store.get(f"killed{number}").status == "queued"


def an_agents_own_gevent_timeout_fails_only_its_step(store):
    def time_out():
        with gevent.Timeout(0.001):
            time.sleep(PATIENCE)

    workflow = Workflow("timing", agent(time_out, on_error=lambda error: type(error).__name__), store=store)
    with Worker(store, workflow):
        assert workflow.start().wait(PATIENCE).output == "Timeout"


def transactions_that_yield_take_turns(path):
    def sell(ctx, item):
        ctx.tx.execute("insert into sales values (?)", [item])
        time.sleep(0.001)

    sqlite3.connect(path).execute("create table sales (item int)")
    step = agent(sell, transaction=lambda: sqlite3.connect(path))
    workflow = Workflow("w", for_each("items", step), store=SqlStore(path))
    gevent.joinall([gevent.spawn(workflow.run, {"items": [1, 2, 3]}) for _ in range(4)], PATIENCE, raise_error=True)
    assert sqlite3.connect(path).execute("select sum(item) from sales").fetchone() == (24,)


def parent_and_child_work_after_a_fork(store):
    child = os.fork()
    outputs = [programs.mixed(store).run().output for _ in range(3)]
    if not child:
        os._exit(outputs != [6] * 3)
    assert (outputs, os.waitpid(child, 0)[1]) == ([6] * 3, 0)


def run_all(folder):
    """Returns the number of checks."""
    checks = [
        branches_run_at_once,
        a_timeout_fires,
        a_wait_lets_other_greenlets_run,
        many_greenlets_share_a_descriptor,
        async_agents_leave_the_callers_thread_free_for_asyncio,
        a_stream_has_tokens,
        killing_a_greenlet_releases_its_run,
        an_agents_own_gevent_timeout_fails_only_its_step,
    ]
    stores = [SqlStore(f"{folder}/runs.db"), DictStore(), AsyncDictStore()]
    for store in stores:
        for check in checks:
            check(store)
    transactions_that_yield_take_turns(f"{folder}/shop.db")
    parent_and_child_work_after_a_fork(stores[0])
    return len(checks) * len(stores) + 2


def app(environ, start_response):
    start_response("200 OK", [])
    return [str(run_all(environ["QUERY_STRING"])).encode()]
