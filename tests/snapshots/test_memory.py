"""The memory of owners and readers, measured in processes of their own."""

import os
import re
import signal
import threading
import time
from functools import partial
from pathlib import Path

from perdure import MemoryStore, SqlStore, Worker, Workflow, agent, loop
from snapshots.long_runs import noise
from support.databases import connect
from support.processes import KILLED, Child, in_child, say
from support.steps import gate

MEGABYTE = 1 << 20
REWRITES = 80


def peak():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10


def rewriting(store, rewrites=REWRITES):
    edit = agent(lambda ctx: noise(ctx.iteration, MEGABYTE), name="edit", output_key="document")
    return Workflow("w", loop(edit, max_iterations=rewrites), gate(), store=store)


def own(url):
    rewriting(SqlStore(url), 3).run()
    before = peak()
    rewriting(SqlStore(url)).run(run_id="r")
    say(peak() - before)


def read(url):
    store = SqlStore(url)
    store.runs("failed")
    before, history = peak(), store.get("r").history
    assert all(history[number].result == noise(number, MEGABYTE) for number in range(0, REWRITES, 7))
    assert history[-2].writes["document"] == store.get("r").scope["document"] == noise(REWRITES - 1, MEGABYTE)
    say(peak() - before)


def test_old_versions_of_a_value_are_not_held(new_database):
    url = new_database("sqlite")
    assert in_child(own, url) < 55
    assert in_child(read, url) < 55


def own_in_transactions(url):
    def edit(ctx):
        return noise(ctx.iteration, MEGABYTE // 4)

    def run(passes):
        step = agent(edit, output_key="document", transaction=partial(connect, url))
        Workflow("w", loop(step, max_iterations=passes), store=SqlStore(url)).run()

    run(3)
    before = peak()
    run(160)
    say(peak() - before)


def test_old_versions_from_transactions_are_not_held(new_database):
    assert in_child(own_in_transactions, new_database("sqlite")) < 25


def book(ctx):
    ctx.scope[f"booking{ctx.iteration}"] = 1


def compensable_steps():
    before = peak()
    Workflow("w", loop(agent(book, compensate=lambda: None), max_iterations=2000), store=MemoryStore()).run()
    say(peak() - before)


def test_undoable_steps_share_their_scopes():
    assert in_child(compensable_steps) < 30


def hoarding(store):
    def keep(ctx):
        ctx.scope[f"part{ctx.iteration}"] = bytes([ctx.iteration]) * 4 * MEGABYTE

    return Workflow("large", loop(keep, max_iterations=25), gate(), store=store)


def work_within(url, megabytes):
    """Works, and dies as a container does when the process takes this much more memory."""
    store = SqlStore(url)
    worker = Worker(store, [hoarding(store), Workflow("small", lambda: 1, store=store)], max_recoveries=1)
    store.runs("failed")
    limit = peak() + megabytes

    def watch():
        while peak() < limit:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    worker.run_until_idle()


def test_a_run_too_large_to_load_counts_as_a_recovery(new_database):
    url = new_database("sqlite")
    with SqlStore(url) as store:
        hoarding(store).run(run_id="large").pending[0].complete(1)
        Workflow("small", lambda: 1, store=store).start(run_id="small")
        endings = []
        for _ in range(3):
            with Child(work_within, url, 50) as worker:
                endings.append(worker.wait())
        assert endings == [KILLED, KILLED, 0]
        assert {run.id: run.status for run in store.runs()} == {"large": "failed", "small": "completed"}
        assert store.get("large").error.type == "TooManyRecoveries"
        assert hoarding(store).resume("large").output == 1
