"""The order in which workers take runs: priorities, start times and conversations."""

import threading
import time
from datetime import datetime, timedelta, timezone

import pytest

from fleet.service import Gauge
from perdure import InvalidArgument, Limit, SqlStore, Wait, Worker, Workflow, agent, child, human, sleep, when
from perdure.testing import Clock
from support.databases import connect, execute
from support.processes import PATIENCE, eventually
from support.waiting import Latch


def noting(store, order, *before, name="w", **options):
    return Workflow(name, *before, agent(lambda n: order.append(n), name="note"), store=store, **options)


def test_a_higher_priority_goes_first_across_workflows_and_equal_ones_keep_their_order(any_store, perdure_clock):
    order = []
    workflows = [noting(any_store, order, name=name) for name in "ab"]
    for number, priority in enumerate([-1, 0, 0, 5, 1_000_000, 5, -1_000_000]):
        run = workflows[number % 2].start({"n": number}, priority=priority)
        perdure_clock.advance(0.002)  # Runs of one millisecond have no order.
    Worker(any_store, workflows, concurrency=1).run_until_idle()
    assert (order, run.priority) == ([4, 3, 5, 1, 2, 0, 6], -1_000_000)


def test_a_premium_run_overtakes_those_that_a_busy_worker_has_already_found(any_store):
    order, may_go = [], threading.Event()
    workflow = noting(any_store, order, agent(lambda: may_go.wait(PATIENCE), name="hold"))
    runs = [workflow.start({"n": number}) for number in range(20)]
    with Worker(any_store, workflow, concurrency=1):
        eventually(lambda: any_store.runs("running"))
        workflow.start({"n": "premium"}, priority=1)
        time.sleep(0.1)  # A worker trusts a search for this long at most.
        may_go.set()
        runs[5].wait(PATIENCE)
    assert order[1] == "premium"


def test_a_priority_lasts_through_answers_and_timers(any_store):
    order = []
    workflow = noting(
        any_store, order, when(lambda n: n == "asked", human("ok", prompt="?")), when(lambda n: n == "slept", sleep(60))
    )
    with Clock() as clock:
        for name, priority in [("asked", 2), ("slept", 1)]:
            workflow.start({"n": name}, run_id=name, priority=priority)
        Worker(any_store, workflow).run_until_idle()
        workflow.start({"n": "plain"})
        any_store.complete("asked", "ok", True)
        clock.advance(61)
        Worker(any_store, workflow, concurrency=1).run_until_idle()
    assert order == ["asked", "slept", "plain"]


@pytest.mark.parametrize("priority", [0, 1])
def test_a_run_does_not_begin_before_its_time(any_store, priority):
    order, at = [], datetime.now(timezone.utc).replace(microsecond=0) + timedelta(hours=1)
    workflow = noting(any_store, order)
    with Clock() as clock:
        run = workflow.start({"n": 1}, at=at, priority=priority)
        assert (run.status, run.wake_at, run.waiting_for) == ("queued", at, [Wait("timer", "start", "", at)])
        any_store.send(run.id, "early")
        assert (Worker(any_store, workflow).run_until_idle(), workflow.resume(run.id).status) == (0, "queued")
        assert any_store.stats().oldest_due is None
        clock.advance_to(at)
        Worker(any_store, workflow).run_until_idle()
    assert order == [1]


def test_a_start_in_a_transaction_keeps_its_priority_and_its_limit(store_url):
    order = []
    with SqlStore(store_url) as store:
        workflow = noting(store, order, limits=Limit(concurrent=1))
        workflow.start({"n": "plain"})
        with connect(store_url) as db:
            workflow.start({"n": "lost"}, priority=9, tx=db)
            db.rollback()
            workflow.start({"n": "premium"}, priority=1, tx=db)
            db.commit()
        Worker(store, workflow).run_until_idle()
        workflow.start({"n": "deleted"}, run_id="deleted")
        store.delete("deleted")
    assert (order, execute(store_url, "select count(*) from perdure_run_queue")) == (["premium", "plain"], [(0,)])


@pytest.mark.parametrize(
    "options",
    [{"priority": 1_000_001}, {"priority": 1.5}, {"priority": "high"}, {"at": datetime(2030, 1, 1)}, {"at": 60}],
)
def test_what_is_no_priority_or_time_is_refused(store, options):
    with pytest.raises(InvalidArgument, match=f"{next(iter(options))} must be"):
        noting(store, []).start(**options)


def test_a_conversations_runs_go_one_at_a_time_in_order_whatever_their_workflow_or_priority(any_store):
    gauge, order = Gauge(), {"x": [], "y": []}

    def reply(n, ctx):
        with gauge.inside(ctx.conversation_id):
            time.sleep(0.005)
            order[ctx.conversation_id].append(n)

    workflows = [Workflow(name, reply, store=any_store) for name in "ab"]
    with Worker(any_store, workflows), Worker(any_store, workflows):
        runs = [
            workflows[n % 3 == 0].start({"n": n}, conversation_id=chat, priority=n % 2)
            for n in range(10)
            for chat in "xy"
        ]
        for run in runs:
            run.wait(PATIENCE)
    assert (gauge.most, order) == ({"x": 1, "y": 1}, {"x": list(range(10)), "y": list(range(10))})


def test_a_run_keeps_its_turn_while_its_children_work_and_not_while_they_wait(any_store, perdure_clock):
    order = []

    def work(n):
        order.append(f"child {n}")
        time.sleep(0.3 if n == 0 else 0)  # The next run would begin in this time.

    inner = Workflow("inner", work, when(lambda n: n == 1, human("ok", prompt="?")))
    workflow = noting(any_store, order, child(Workflow("middle", child(inner))))
    for number in range(3):
        workflow.start({"n": number}, conversation_id="c")
        perdure_clock.advance(0.002)  # Runs of one millisecond have no order.
    with Worker(any_store, workflow):
        eventually(lambda: 2 in order)
    assert order == ["child 0", 0, "child 1", "child 2", 2]


def test_a_long_conversation_holds_up_no_other_run(any_store):
    may_end = Latch()
    workflow = Workflow("w", agent(lambda ctx: ctx.conversation_id and may_end.hold(), name="reply"), store=any_store)
    runs = [workflow.start(conversation_id="c") for _ in range(30)]
    with Worker(any_store, workflow, concurrency=2):
        assert workflow.start().wait(PATIENCE).status == "completed"
        may_end.release()
        assert runs[-1].wait(PATIENCE).output is True


def test_a_run_that_waits_lets_the_next_of_its_conversation_begin_and_later_waits_its_turn(any_store):
    order, has_begun, may_end = [], threading.Event(), threading.Event()

    def hold():
        has_begun.set()
        assert may_end.wait(PATIENCE)

    workflow = noting(any_store, order, when(lambda n: n == 0, human("ok", prompt="?"), otherwise=hold))
    asking = workflow.start({"n": 0}, conversation_id="c")
    workflow.start({"n": "later"}, conversation_id="c", at=datetime.now(timezone.utc) + timedelta(days=1))
    workflow.start({"n": 1}, conversation_id="c")
    last = workflow.start({"n": 2}, conversation_id="c")
    with Worker(any_store, workflow):
        assert has_begun.wait(PATIENCE)
        any_store.complete(asking.id, "ok", True)
        with pytest.raises(TimeoutError):
            asking.wait(0.3)
        may_end.set()
        last.wait(PATIENCE)
    assert order == [1, 0, 2]
