"""Sleeps, events and deadlines."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from perdure import (
    QuestionExpired,
    Retry,
    RunConflict,
    RunFailed,
    StepTimeout,
    Workflow,
    agent,
    human,
    loop,
    parallel,
    sleep,
    wait_for,
)
from perdure.testing import Clock
from support.processes import PATIENCE, eventually


def test_a_short_sleep_is_waited_out_and_a_long_one_parks(any_store):
    workflow = Workflow("w", sleep(0.01, name="nap"), sleep(timedelta(days=3)), store=any_store)
    run = workflow.run(run_id="r")
    assert (run.status, [record.path for record in run.history]) == ("waiting", ["nap"])
    assert run.wake_at - run.history[0].at == timedelta(days=3)
    assert workflow.resume("r").wake_at == run.wake_at


def test_a_long_backoff_parks(store):
    run = Workflow("w", agent(lambda: 1 / 0, retry=Retry(backoff=60)), store=store).run()
    assert (run.status, run.wake_at - run.history[0].at) == ("waiting", timedelta(seconds=60))


def test_events_may_come_first_queue_in_order_and_are_used_once(any_store, call):
    def note(ctx, value):
        ctx.scope.append("seen", value)

    workflow = Workflow("w", loop(wait_for("tick", output_key="value"), note, max_iterations=3), store=any_store)
    workflow.start(run_id="r")
    for value, key in [(None, "a"), ("repeat", "a"), (False, None)]:
        call(any_store.send, "r", "tick", value, key)
    any_store.send("r", "other", 0)
    assert workflow.resume("r").scope["seen"] == [None, False]
    any_store.send("r", "tick", 3, "b")
    assert workflow.resume("r").scope["seen"] == [None, False, 3]
    any_store.send("r", "tick", 3, "b")
    with pytest.raises(RunConflict, match="completed"):
        any_store.send("r", "tick", 4)


def test_an_event_reaches_a_run_that_is_busy_elsewhere(any_store):
    received = threading.Event()

    def send_and_stay():
        any_store.send("r", "go", 1)
        return received.wait(PATIENCE)

    waiter = Workflow("inner", wait_for("go", output_key="go"), received.set)
    assert Workflow("w", parallel(waiter, send_and_stay), store=any_store).run(run_id="r").output is True


def past_deadline(workflow):
    workflow.run(run_id="r")
    return eventually(lambda: (run := workflow.resume("r")).status != "waiting" and run)


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda **options: human("v", prompt="?", timeout=0.05, **options), QuestionExpired),
        (lambda **options: wait_for("e", output_key="v", timeout=0.05, **options), StepTimeout),
    ],
)
def test_past_the_deadline_the_default_is_used_or_the_run_fails(store, step, error):
    assert past_deadline(Workflow("w", step(default=False), store=store)).output is False
    store.delete("r")
    with pytest.raises(RunFailed) as failed:
        past_deadline(Workflow("w", step(), store=store))
    assert isinstance(failed.value.__cause__, error)


def test_a_late_answer_is_refused_without_a_worker(any_store):
    run = Workflow("w", human("ok", prompt="?", timeout=0.05, default=False), store=any_store).run(run_id="r")
    eventually(lambda: not any_store.pending())
    with pytest.raises(QuestionExpired):
        any_store.complete(run.id, "ok", True)


def test_an_answer_in_time_stands_however_late_the_run_is_resumed(store, perdure_clock):
    workflow = Workflow("w", human("ok", prompt="?", timeout=3600, default=False), store=store)
    workflow.run(run_id="r").pending[0].complete(True)
    workflow.run(run_id="later")
    perdure_clock.advance(3601)
    assert (workflow.resume("r").output, workflow.resume("later").output) == (True, False)


def test_exactly_one_of_answer_and_timeout_wins(any_store):
    def race(number):
        gate = human("by", prompt="?", timeout=0.001 * (number + 1), default="timeout")
        workflow = Workflow("w", gate, store=any_store)

        def answer():
            try:
                any_store.complete(run.id, "by", "answer")
            except QuestionExpired:
                return "timeout"
            return "answer"

        run = workflow.run()
        with ThreadPoolExecutor() as threads:
            winner = threads.submit(answer)
            eventually(lambda: workflow.resume(run.id).status == "completed")
        return any_store.get(run.id).output == winner.result()

    assert all(map(race, range(20)))


def test_the_newest_record_is_the_last_one_whatever_the_clock_says(any_store):
    def note(ctx):
        return ctx.iteration

    workflow = Workflow(
        "w", loop(agent(note, output_key="pass"), human("ok", prompt="?"), max_iterations=2), store=any_store
    )
    with Clock() as clock:
        clock.advance(timedelta(days=365))
        workflow.run(run_id="r").pending[0].complete(True)
    run = workflow.resume("r")
    assert run.history[0].at > run.history[-1].at
    assert (any_store.get("r").scope["pass"], run.pending[0].id) == (1, "ok[1]")
