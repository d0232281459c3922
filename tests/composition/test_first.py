import asyncio
import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from perdure import (
    NoSuchPending,
    RunFailed,
    Wait,
    Worker,
    Workflow,
    WorkflowChanged,
    WriteConflict,
    agent,
    first,
    for_each,
    human,
    loop,
    parallel,
    sequence,
    sleep,
    wait_for,
    when,
)
from perdure.testing import Clock, check_recovery
from support.processes import PATIENCE, eventually

HOUR = 3600


def boom():
    raise ValueError("boom")


def three_ways(store):
    race = first(
        human("reply", prompt="Well?", answer_type=str),
        wait_for("paid", output_key="payment"),
        sleep(HOUR, name="timeout"),
        winner_key="won",
    )
    return Workflow("w", race, store=store)


def test_only_the_winners_writes_and_result_are_kept(any_store):
    has_written = threading.Event()

    def waiting():
        has_written.set()

    def quick():
        assert has_written.wait(PATIENCE)
        return "quick"

    slow = sequence(agent(lambda: 1, name="slow", output_key="lost"), waiting, wait_for("never", output_key="answer"))
    race = first(slow, agent(quick, output_key="answer"), winner_key="won")
    run = Workflow("w", race, store=any_store).run()
    assert (run.output, dict(run.scope)) == ("quick", {"answer": "quick", "won": "quick"})
    assert [(it.path, it.detail) for it in run.history if it.status == "decided"] == [("first:slow", "quick")]
    assert run.waiting_for == []


@pytest.mark.parametrize("order", ["answer event timer", "event answer timer", "timer answer event"])
def test_of_three_things_that_came_while_nobody_looked_the_earliest_wins(any_store, order):
    workflow = three_ways(any_store)
    with Clock() as clock:
        run = workflow.run()
        for what in order.split():
            clock.advance(1)
            if what == "answer":
                any_store.complete(run.id, "reply", "yes")
            elif what == "event":
                any_store.send(run.id, "paid", 5)
            else:
                clock.advance(HOUR)
        run = workflow.resume(run.id)
    expected = {"answer": {"won": "reply", "reply": "yes"}, "event": {"won": "payment", "payment": 5}}
    assert dict(run.scope) == expected.get(order.split()[0], {"won": "timeout"})
    assert run.waiting_for == [Wait("queued_event", "paid")] * (not order.startswith("event"))


def test_an_answer_and_an_event_that_race_a_running_timer_give_one_winner(any_store):
    race = first(human("reply", prompt="?"), wait_for("paid", output_key="early"), sleep(0.15), winner_key="won")
    workflow = Workflow(
        "w", race, first(wait_for("paid", output_key="late"), human("end", prompt="?")), store=any_store
    )

    def answer(run_id):
        with contextlib.suppress(NoSuchPending):
            any_store.complete(run_id, "reply", "yes")

    with Worker(any_store, workflow), ThreadPoolExecutor() as threads:
        for number in range(6):
            run = workflow.start()
            eventually(lambda run=run: any_store.get(run.id).pending)
            time.sleep(0.03 * number)  # Each round comes closer to the timer. Any of the three may win.
            answering = threads.submit(answer, run.id)
            any_store.send(run.id, "paid", number)
            answering.result()
            run = run.wait(PATIENCE)
            assert len([it for it in run.history if it.status == "decided" and it.path == "first:reply"]) == 1
            assert ("reply" in run.scope) == (run.scope["won"] == "reply")
            assert run.scope["early" if run.scope["won"] == "early" else "late"] == number


def test_the_losers_questions_are_withdrawn(store):
    workflow = Workflow(
        "w", first(human("ok", prompt="?"), wait_for("go", output_key="go")), human("next", prompt="?"), store=store
    )
    run = workflow.run()
    store.send(run.id, "go")
    assert [question.id for question in workflow.resume(run.id).pending] == ["next"]
    with pytest.raises(NoSuchPending, match="withdrawn"):
        store.complete(run.id, "ok", True)


def test_an_event_that_a_losing_branch_had_taken_goes_back_in_its_place(any_store):
    loser = sequence(wait_for("item", output_key="taken"), wait_for("never", output_key="never"))
    later = [wait_for("item", output_key=key) for key in "ab"]
    workflow = Workflow("w", first(loser, human("ok", prompt="?")), *later, store=any_store)
    run = workflow.start()
    for number in (1, 2):
        any_store.send(run.id, "item", number)
    workflow.resume(run.id).pending[0].complete(True)
    assert dict(workflow.resume(run.id).scope) == {"ok": True, "a": 1, "b": 2}


def test_a_returned_event_wakes_a_branch_beside_the_race(store):
    loser = sequence(wait_for("item", output_key="taken"), wait_for("never", output_key="never"))
    workflow = Workflow(
        "w", parallel(first(loser, human("ok", prompt="?")), wait_for("item", output_key="beside")), store=store
    )
    run = workflow.start()
    store.send(run.id, "item", 1)
    workflow.resume(run.id).pending[0].complete(True)
    assert workflow.resume(run.id).scope["beside"] == 1


def test_the_losers_finished_steps_are_undone_newest_first_before_the_next_step(any_store):
    log = []

    def booking(name):
        return agent(lambda: name, name=name, compensate=lambda result, ctx: log.append(f"undo {result}"))

    loser = sequence(booking("hotel"), booking("car"), wait_for("never", output_key="never"))
    winner = sequence(booking("train"), human("ok", prompt="?"))
    after = agent(lambda: log.append("after"), name="after")
    workflow = Workflow("w", booking("before"), first(loser, winner), after, human("end", prompt="?"), store=any_store)
    run = workflow.run()
    run.pending[0].complete(True)
    workflow.resume(run.id)
    assert log == ["undo car", "undo hotel", "after"]
    any_store.cancel(run.id)
    workflow.resume(run.id)
    assert log[3:] == ["undo train", "undo before"]


def test_a_loser_in_flight_that_needs_undoing_is_left_to_finish_and_is_undone(store):
    has_begun, may_end, log = threading.Event(), threading.Event(), []

    def book():
        has_begun.set()
        assert may_end.wait(PATIENCE)
        return "seat"

    def listen(event):
        if event.kind == "decided":
            may_end.set()

    booking = agent(book, output_key="seat", compensate=lambda result, ctx: log.append(result))
    run = Workflow(
        "w", first(booking, agent(lambda: has_begun.wait(PATIENCE), name="quick")), listeners=[listen], store=store
    ).run()
    assert (log, dict(run.scope)) == (["seat"], {})


def test_a_loser_in_flight_is_cancelled_and_not_waited_for(store):
    log, has_begun = [], asyncio.Event()

    async def slow():
        try:
            has_begun.set()
            await asyncio.Event().wait()
        finally:
            log.append("cancelled")

    async def main():
        timer = sequence(has_begun.wait, sleep(0.05), name="timer")
        run = await Workflow("w", first(slow, timer, winner_key="won"), store=store).arun()
        await asyncio.sleep(0)
        # When the loop closes it cancels whatever is left, so the log is read before that.
        return run.scope["won"], list(log)

    assert asyncio.run(main()) == ("timer", ["cancelled"])


def test_it_fails_only_once_every_branch_has_failed(store):
    broken = [True]

    def flaky():
        if broken:
            raise KeyError("down")
        return "up"

    waiting = Workflow("waiting", first(boom, human("ok", prompt="?")), store=store)
    run = waiting.run()
    assert run.status == "waiting"
    run.pending[0].complete(1)
    assert waiting.resume(run.id).output == 1

    failing = Workflow("failing", first(boom, flaky), store=store)
    with pytest.raises(RunFailed, match="boom"):
        failing.run(run_id="r")
    broken.clear()
    assert failing.resume("r").output == "up"


def test_a_race_that_loses_while_it_undoes_a_loser_of_its_own_finishes_that_first(store):
    log, (is_booked, is_undoing, is_paid) = [], (threading.Event() for _ in range(3))

    def release(result, ctx):
        is_undoing.set()
        eventually(lambda: any(it.path == "outer" for it in store.get(ctx.run_id).history))
        log.append("released")

    booking = sequence(agent(lambda: 1, name="book", compensate=release), is_booked.set, human("ok", prompt="?"))
    inner = first(booking, agent(lambda: is_booked.wait(PATIENCE), name="quick"))
    pay = agent(lambda: is_undoing.wait(PATIENCE), name="pay", compensate=lambda result, ctx: log.append("refunded"))
    paying = sequence(pay, agent(is_paid.set, name="paid"), human("sure", prompt="?"))
    outer = first(inner, paying, agent(lambda: is_paid.wait(PATIENCE), name="quicker"), name="outer", winner_key="won")
    run = Workflow("w", outer, lambda: log.append("next"), store=store).run()
    assert (run.scope["won"], log) == ("quicker", ["released", "refunded", "next"])


def test_a_skipped_agent_does_not_win(store):
    skipped = agent(lambda absent: 1, name="skipped", optional=True)
    assert (
        Workflow("w", first(skipped, agent(lambda: 2, name="two"), winner_key="won"), store=store).run().scope["won"]
        == "two"
    )
    untaken = first(when(lambda: False, sleep(60, name="timeout")), human("ok", prompt="?"))
    assert Workflow("w", untaken, store=store).run().status == "waiting"
    assert Workflow("w", first(skipped), store=store).run().status == "completed"
    with pytest.raises(RunFailed, match="boom"):
        Workflow("w", first(skipped, boom), store=store).run()


def test_each_item_and_each_pass_has_a_race_of_its_own(store):
    race = first(human("ok", prompt="{item}?"), sleep(HOUR), winner_key="won")
    each = for_each("items", race, collect="won", output_key="winners", concurrency=1)
    workflow = Workflow("w", loop(each, max_iterations=2), store=store)
    with Clock() as clock:
        run = workflow.run({"items": [0, 1, 2]})
        for answered in (1, 2):
            run.pending[answered].complete(True)
            clock.advance(HOUR + 1)
            run = workflow.resume(run.id)
            assert run.scope["winners"] == ["ok" if item == answered else "sleep" for item in range(3)]
    assert run.status == "completed"


def test_forks_and_waits_inside_a_loser_are_closed(store):
    inner = first(
        for_each("items", human("each", prompt="?")), parallel(wait_for("a", output_key="a"), sleep(timedelta(days=1)))
    )
    workflow = Workflow(
        "w", first(inner, wait_for("go", output_key="go"), name="outer"), wait_for("end", output_key="end"), store=store
    )
    run = workflow.run({"items": [1, 2]})
    assert len(run.pending) == 2
    store.send(run.id, "go", 1)
    run = workflow.resume(run.id)
    assert (run.pending, run.wake_at, run.waiting_for) == ([], None, [Wait("event", "end", "end")])


def test_a_racer_may_not_write_what_a_parallel_branch_writes(store):
    def writer(name):
        return agent(lambda ctx: ctx.scope.update(key=name), name=name)

    with pytest.raises(RunFailed) as failed:
        Workflow("w", parallel(first(writer("a")), writer("b")), store=store).run()
    assert isinstance(failed.value.__cause__, WriteConflict)


def test_a_decided_race_fits_changed_code_and_an_open_one_notices_a_lost_branch(store):
    def build(*more, branch=True):
        loser = sequence(wait_for("a", output_key="a"), wait_for("b", output_key="b"))
        return Workflow(
            "w", first(human("ok", prompt="?"), *[loser] * branch), human("end", prompt="?"), *more, store=store
        )

    run = build().run()
    with pytest.raises(WorkflowChanged, match="is gone"):
        build(branch=False).resume(run.id)
    run.pending[0].complete(True)
    build().resume(run.id).pending[0].complete(True)
    assert build(agent(lambda: 7, name="added")).resume(run.id).output == 7


def test_a_race_with_an_undo_survives_every_crash():
    def build(undone):
        booking = agent(lambda: 1, name="book", compensate=lambda result, ctx: undone.add(result))
        loser = sequence(booking, wait_for("never", output_key="never"))
        return Workflow("w", first(loser, human("ok", prompt="?"), sleep(HOUR), winner_key="won"))

    report = check_recovery(build, setup=lambda: set(), observe=lambda undone: sorted(undone), answers={"ok": True})
    assert any(point.step == "book/undo" for point in report.crash_points)
