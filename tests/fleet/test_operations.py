"""Retrying, cancelling, counting and erasing runs, and a worker's health."""

import threading
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest

from perdure import (
    InvalidArgument,
    LlmAgent,
    NoSuchRun,
    RunConflict,
    SqlStore,
    Wait,
    Worker,
    Workflow,
    agent,
    child,
    for_each,
    human,
    parallel,
    sleep,
    wait_for,
)
from perdure.testing import Clock
from support.databases import connect, execute
from support.processes import PATIENCE, eventually
from support.stores import DictStore
from support.waiting import Latch


def flaky(store, broken, calls, name="w", **options):
    before = agent(lambda: calls.append(name), name="before", compensate=lambda result, ctx: None)
    return Workflow(name, before, agent(lambda: 1 / (not broken), name="divide"), store=store, **options)


def test_failed_runs_are_queued_by_filter_and_go_on_at_the_failed_step(any_store, call):
    broken, calls = [True], []
    workflows = [flaky(any_store, broken, calls, name) for name in "ab"]
    with Clock() as clock:
        for id, workflow, tenant in [("old", 0, "x"), ("a-x", 0, "x"), ("a-y", 0, "y"), ("b-x", 1, "x")]:
            workflows[workflow].start(run_id=id, labels={"tenant": tenant})
            Worker(any_store, workflows).run_until_idle()
            clock.advance(timedelta(days=id == "old"))
        broken.clear()
        assert call(any_store.retry, workflow="a", labels={"tenant": "x"}, since=3600) == 1
        assert [run.id for run in any_store.runs("queued")] == ["a-x"]
        assert (any_store.retry("a-x"), any_store.retry("a-y", workflow="b"), any_store.retry(workflow=[])) == (0, 0, 0)
        assert any_store.retry(since=datetime.now(timezone.utc) + timedelta(hours=1)) == 2
        assert any_store.retry() == 1
        Worker(any_store, workflows).run_until_idle()
    assert ([run.status for run in any_store.runs()], len(calls)) == (["completed"] * 4, 4)


def test_retrying_everything_retries_each_child_once(any_store):
    broken, calls = [True], []
    parent = Workflow("parent", for_each("items", child(flaky(None, broken, calls))), store=any_store)
    run = parent.start({"items": [1, 2, 3]})
    Worker(any_store, parent).run_until_idle()
    broken.clear()
    assert any_store.retry() == 4
    Worker(any_store, parent).run_until_idle()
    assert (any_store.get(run.id).output, len(calls)) == ([1, 1, 1], 3)


def test_a_run_that_was_undone_is_not_retried(store):
    workflow = flaky(store, [True], [], compensate_on_failure=True)
    run = workflow.start()
    Worker(store, workflow).run_until_idle()
    assert store.retry() == 0
    with pytest.raises(RunConflict, match="undone"):
        store.retry(run.id)
    with pytest.raises(NoSuchRun):
        store.retry("absent")
    with pytest.raises(InvalidArgument, match="time zone"):
        store.retry(since=datetime(2026, 1, 1))


def test_a_cancellation_says_who_and_why_and_commits_with_a_transaction(store_url):
    with SqlStore(store_url) as store:
        run = Workflow("w", human("ok", prompt="?"), store=store).run()
        with connect(store_url) as db:
            store.cancel(run.id, by="bob", tx=db)
            db.rollback()
            assert store.get(run.id).cancellation is None
            store.cancel(run.id, by="ann", reason="duplicate", tx=db)
            db.commit()
        run = store.cancel(run.id, by="late")
    assert (run.cancellation.by, run.cancellation.reason, run.cancellation.at) == ("ann", "duplicate", run.updated_at)


def test_a_cancellation_in_a_transaction_takes_the_children_along(store_url):
    with SqlStore(store_url) as store, closing(connect(store_url)) as db:
        asking = Workflow("inner", human("ok", prompt="?"))
        run = Workflow("w", child(Workflow("middle", child(asking))), store=store).run()
        store.cancel(run.id, tx=db)
        db.rollback()
        assert len(store.pending()) == 1
        store.cancel(run.id, tx=db)
        db.commit()
        assert ([each.status for each in store.runs()], store.pending()) == (["cancelled"] * 3, [])


def test_retrying_everything_leaves_out_a_child_whose_failure_was_collected(store):
    inner = child(Workflow("middle", child(Workflow("inner", lambda item: 1 / item))))
    run = Workflow("w", for_each("items", inner, on_failure="collect"), store=store).run({"items": [0]})
    assert (store.retry(), store.retry(run.children[0])) == (0, 1)


def test_a_run_says_what_it_waits_for(any_store):
    workflow = Workflow("w", parallel(wait_for("paid", output_key="payment", timeout=60), sleep(3600)), store=any_store)
    run = workflow.run()
    any_store.send(run.id, "payed")
    (listed,) = any_store.runs()
    assert listed.waiting_for == [
        Wait("event", "paid", "payment", run.wake_at),
        Wait("timer", "sleep", "sleep", run.wake_at + timedelta(seconds=3540)),
        Wait("queued_event", "payed"),
    ]


def chat(store, *more):
    return Workflow("chat", LlmAgent("bot", lambda messages: str(len(messages)), "Hi"), *more, store=store)


def test_stats_count_runs_questions_and_the_longest_wait(any_store, call):
    asking = Workflow("asking", for_each("items", human("ok", prompt="?")), store=any_store)
    with Clock() as clock:
        asking.run({"items": [1, 2]}, labels={"tenant": "a"})
        chat(any_store).run(conversation_id="c")
        assert any_store.stats().oldest_due is None
        asking.start(priority=-5)
        clock.advance(100)
        asking.start(labels={"tenant": "a"})
        clock.advance(50)
        stats, of_tenant = call(any_store.stats), any_store.stats("asking", {"tenant": "a"})
    assert stats.counts == {"asking": {"queued": 2, "waiting": 1}, "chat": {"completed": 1}}
    assert (stats.open_questions, stats.by_status["queued"], stats.counts["chat"]["failed"]) == (2, 2, 0)
    assert 150 <= stats.oldest_due.total_seconds() < 150 + PATIENCE
    assert (of_tenant.by_status, of_tenant.oldest_due.total_seconds() < 100) == ({"queued": 1, "waiting": 1}, True)


def test_a_conversation_is_no_queued_run_in_the_tables(store_url):
    with SqlStore(store_url) as store:
        for _ in range(2):
            chat(store).run(conversation_id="c")
    assert execute(store_url, "select count(*) from perdure_runs where status = 'queued' or wake_at is not null") == [
        (0,)
    ]
    execute(store_url, "update perdure_runs set status = 'queued', wake_at = 1 where status = 'conversation'")
    execute(store_url, "delete from perdure_meta where version = -3")
    with SqlStore(store_url) as store:
        assert chat(store).run(conversation_id="c").output == "5"
    assert execute(store_url, "select count(*) from perdure_runs where status = 'queued' or wake_at is not null") == [
        (0,)
    ]


def test_erasing_a_tenant_leaves_nothing_of_it_and_all_of_the_others(any_store, call):
    workflow = chat(any_store, child(Workflow("inner", human("ok", prompt="?"))))
    chat(any_store).run(conversation_id="pruned", labels={"tenant": "a"})
    any_store.prune(0)
    for tenant in "ab":
        workflow.run(conversation_id=f"chat-{tenant}", labels={"tenant": tenant})
        workflow.start(labels={"tenant": tenant}, priority=1)
    assert call(any_store.erase, labels={"tenant": "a"}) == 3
    assert [run.labels["tenant"] for run in any_store.runs()] == ["b"] * 3
    assert [chat(any_store).run(conversation_id=id).output for id in ("pruned", "chat-a", "chat-b")] == ["1", "1", "3"]


def test_erasing_stops_a_run_that_is_under_way_and_what_it_still_remembers(store_url):
    has_begun, was_erased = threading.Event(), Latch()

    def model(messages):
        has_begun.set()
        was_erased.hold()
        return "private"

    with SqlStore(store_url) as store, SqlStore(store_url) as other:
        workflow = Workflow("chat", LlmAgent("bot", model, "Hi"), store=store)
        workflow.start(conversation_id="c", labels={"tenant": "a"})
        with Worker(store, workflow):
            assert has_begun.wait(PATIENCE)
            assert other.erase({"tenant": "a"}) == 1
            was_erased.release()
    for table in ("runs", "entries", "labels", "snapshots", "run_queue"):
        assert execute(store_url, f"select count(*) from perdure_{table}") == [(0,)]


@pytest.mark.parametrize("labels", [None, {}])
def test_erasing_needs_labels(store, labels):
    chat(store).run()
    with pytest.raises(InvalidArgument, match="erase needs labels="):
        store.erase(labels)
    assert len(store.runs()) == 1


def test_health_shows_the_load_and_whether_the_store_answers():
    class Flaky(DictStore):
        is_down = False

        def load(self, run_id, start):
            if self.is_down:
                raise ConnectionError("no route")
            return super().load(run_id, start)

    store, may_end = Flaky(), threading.Event()
    workflow = Workflow("w", agent(lambda: may_end.wait(PATIENCE), name="hold"), store=store)
    worker = Worker(store, workflow, concurrency=1)
    assert (bool(worker.health()), worker.health().error) == (False, "the worker is not running")
    with worker:
        eventually(worker.health)
        workflow.start()
        eventually(lambda: worker.health().running == 1)
        store.is_down = True
        eventually(lambda: not worker.health().reaches_store)
        assert "no route" in worker.health().error
        store.is_down = False
        may_end.set()
        eventually(lambda: worker.health() and worker.health().running == 0)
    assert not worker.health().is_running
