"""Workers, `start` and `Run.wait`, within one process."""

import asyncio
import sys
import threading

import pytest

from perdure import (
    InvalidArgument,
    RunConflict,
    RunFailed,
    SqlStore,
    StoreError,
    WaitTimeout,
    Worker,
    Workflow,
    agent,
    human,
    sleep,
)
from support.processes import PATIENCE, eventually
from support.servers import free_port


def double(n):
    return 2 * n


def test_start_only_records_and_can_be_repeated(any_store, call):
    ran = []
    workflow = Workflow("w", lambda n: ran.append(n), store=any_store)
    assert [call(workflow.start, {"n": 1}, run_id="r").status for _ in range(2)] == ["queued"] * 2
    with pytest.raises(RunConflict):
        workflow.start({"n": 2}, run_id="r")
    assert not ran
    assert call(Worker(any_store, [workflow]).run_until_idle) == 1
    assert (workflow.start({"n": 1}, run_id="r").status, ran) == ("completed", [1])


def test_a_backlog_is_worked_off_oldest_first(any_store):
    ran = []
    workflow = Workflow("w", lambda n: ran.append(n), store=any_store)
    for n in range(20):
        workflow.start({"n": n})
    Worker(any_store, workflow, concurrency=1).run_until_idle()
    assert sorted(ran) == list(range(20))
    assert ran.index(0) < ran.index(19)


def test_queued_and_answered_runs_are_taken_up(any_store):
    workflow = Workflow("w", human("n", prompt="?"), double, store=any_store)
    with Worker(any_store, [workflow]):
        run = workflow.start().wait(PATIENCE)
        assert run.status == "waiting"
        run.pending[0].complete(21)
        assert run.wait(PATIENCE).output == 42


def test_an_async_worker_runs_agents_on_the_callers_loop(any_store):
    async def main():
        async def is_here():
            return asyncio.get_running_loop() is loop

        loop, workflow = asyncio.get_running_loop(), Workflow("w", is_here, store=any_store)
        async with Worker(any_store, [workflow]):
            return await (await workflow.astart()).await_(PATIENCE)

    assert asyncio.run(main()).output is True


def test_a_deadline_is_met_without_anyone_resuming(any_store):
    workflow = Workflow("w", human("n", prompt="?", timeout=0.2, default=4), sleep(0.01), double, store=any_store)
    workflow.run(run_id="r")
    with Worker(any_store, [workflow]):
        eventually(lambda: any_store.get("r").output == 8)


def test_concurrency_is_reached_and_not_passed(store):
    inside, peaks, together = set(), [], threading.Barrier(3)

    def work(ctx):
        inside.add(ctx.run_id)
        together.wait(PATIENCE)
        peaks.append(len(inside))
        together.wait(PATIENCE)
        inside.remove(ctx.run_id)

    workflow = Workflow("w", work, store=store)
    for _ in range(9):
        workflow.start()
    Worker(store, [workflow], concurrency=3).run_until_idle()
    assert peaks == [3] * 9


def test_several_workers_share_a_queue_without_repeating_a_step(store_url):
    ran = []
    workflow = Workflow("w", lambda n: ran.append(n), store=SqlStore(store_url))
    runs = [workflow.start({"n": n}) for n in range(60)]
    with Worker(SqlStore(store_url), workflow, 4), Worker(SqlStore(store_url), workflow, 4):
        assert all(run.wait(PATIENCE).status == "completed" for run in runs)
    assert sorted(ran) == list(range(60))


def test_each_run_gets_the_version_that_started_it(any_store):
    old, new, other = (Workflow("w", lambda v=v: v, version=v, store=any_store) for v in (None, "2", "3"))
    runs = [workflow.start() for workflow in (old, new, other)]
    Worker(any_store, [old, new]).run_until_idle()
    now = [any_store.get(run.id) for run in runs]
    assert [(run.status, run.output) for run in now] == [("completed", None), ("completed", "2"), ("queued", None)]


def test_runs_whose_code_changed_are_reported_and_block_nothing(any_store, caplog):
    gate = human("n", prompt="?")
    old, new = (Workflow("w", agent(lambda: 1, name=name), gate, store=any_store) for name in ("old", "new"))
    for number in range(8):
        old.run(run_id=f"old{number}").pending[0].complete(1)
    fresh = new.start()
    worker = Worker(any_store, [new], concurrency=1)
    assert worker.run_until_idle() == 1
    assert any_store.get(fresh.id).status == "waiting"
    assert len(worker.changed) == len(caplog.records) == 8
    assert '"old" is gone' in worker.changed["old0"]


def test_a_failure_is_logged_and_raised_by_wait(store, caplog):
    workflow = Workflow("w", lambda n: 1 / n, store=store)
    failing, fine = workflow.start({"n": 0}), workflow.start({"n": 1})
    Worker(store, [workflow]).run_until_idle()
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        failing.wait()
    assert fine.wait().output == 1
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_wait_times_out_and_says_why(any_store):
    with pytest.raises(WaitTimeout, match="still queued"):
        Workflow("w", store=any_store).start().wait(0.05)


@pytest.mark.parametrize("grace", [0, PATIENCE])
def test_stopping_hands_runs_back(any_store, grace):
    entered, go_on, ran = threading.Event(), threading.Event(), []

    def slow():
        ran.append("slow")
        entered.set()
        go_on.wait(PATIENCE)

    workflow = Workflow("w", slow, lambda: ran.append("next"), store=any_store)
    workflow.start(run_id="r")
    with Worker(any_store, [workflow], grace=grace) as worker:
        assert entered.wait(PATIENCE)
        worker.stop()
        if grace:
            go_on.set()
    go_on.set()
    assert (any_store.get("r").status, ran) == ("queued", ["slow"])
    workflow.resume("r")
    assert ran == (["slow", "next"] if grace else ["slow", "slow", "next"])


def test_a_stop_that_overtakes_run_is_not_lost(store):
    worker = Worker(store, Workflow("w"))
    worker.stop()
    worker.run()
    Workflow("w", store=store).start()
    assert worker.run_until_idle() == 1


def test_an_unreachable_store_ends_run_until_idle():
    with pytest.raises(StoreError, match="running and reachable"):
        Worker(SqlStore(f"postgresql://127.0.0.1:{free_port()}/none"), Workflow("w")).run_until_idle()


@pytest.mark.parametrize("workflows", [[], [double], [Workflow("w"), Workflow("w")]])
def test_bad_workflows_are_refused(store, workflows):
    with pytest.raises(InvalidArgument):
        Worker(store, workflows)


def test_an_agent_that_exits_fails_its_run_and_not_the_worker(store):
    workflow = Workflow("w", lambda: sys.exit(2), store=store)
    run = workflow.start()
    Worker(store, workflow).run_until_idle()
    assert store.get(run.id).error.type == "SystemExit"


def test_old_and_new_workers_overlap_in_a_deploy(store_url):
    ran, gate = [], human("ok", prompt="?")
    old, new = (
        Workflow("w", agent(lambda ctx: ran.append(ctx.run_id), name=name), gate, store=SqlStore(store_url))
        for name in ("old", "new")
    )
    with Worker(old.store, old, 2), Worker(new.store, new, 2):
        runs = [old.start() for _ in range(20)]
        for run in runs:
            run.wait(PATIENCE).pending[0].complete(True)
        assert {run.wait(PATIENCE).status for run in runs} == {"completed"}
    assert sorted(ran) == sorted(run.id for run in runs)
