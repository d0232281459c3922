"""Cancellation and compensation."""

import asyncio
import threading

import pytest

from perdure import (
    InvalidWorkflow,
    NoSuchPending,
    Retry,
    RunFailed,
    Workflow,
    WorkflowChanged,
    agent,
    for_each,
    human,
)
from support.processes import PATIENCE, eventually

GATE = human("ok", prompt="?")


@pytest.fixture
def undone():
    return []


@pytest.fixture
def booking(undone):
    def booking(name, body=lambda ctx: ctx.path, **options):
        return agent(body, name=name, **{"compensate": lambda result, ctx: undone.append(result)} | options)

    return booking


def test_a_cancelled_run_withdraws_its_questions_and_stays_cancelled(any_store, call):
    workflow = Workflow("w", GATE, store=any_store)
    (question,) = workflow.run(run_id="r").pending
    assert call(any_store.cancel, "r").status == any_store.cancel("r").status == "cancelled"
    with pytest.raises(NoSuchPending):
        question.complete(True)
    assert (any_store.pending(), workflow.resume("r").status) == ([], "cancelled")


def test_a_completed_run_stays_completed(store):
    assert store.cancel(Workflow("w", store=store).run().id).status == "completed"


def test_cancelling_stops_an_agent_in_flight(any_store):
    stopped = threading.Event()

    async def hang():
        try:
            await any_store.acancel("r")
            await asyncio.Event().wait()
        finally:
            stopped.set()

    assert Workflow("w", hang, lambda: 1 / 0, store=any_store).run(run_id="r").status == "cancelled"
    assert stopped.wait(PATIENCE)


def test_finished_steps_are_undone_newest_first(any_store, booking, undone):
    skipped = booking("skipped", lambda absent: None, optional=True)
    rooms = for_each("items", booking("room"), concurrency=1)
    workflow = Workflow("w", booking("flight"), skipped, rooms, GATE, booking("never"), store=any_store)
    workflow.run({"items": [1, 2]}, run_id="r")
    assert any_store.cancel("r").status == "compensating"
    assert workflow.resume("r").status == workflow.resume("r").status == "cancelled"
    assert undone == ["room[1]", "room[0]", "flight"]


def test_a_step_in_flight_that_can_be_undone_finishes_and_is_undone(store, booking, undone):
    def pay(ctx):
        store.cancel("r")
        eventually(lambda: ctx.once("charge", lambda: True))
        ctx.scope["paid"] = True
        return "charge"

    assert Workflow("w", booking("pay", pay), booking("never"), store=store).run(run_id="r").status == "cancelled"
    assert undone == ["charge"]


@pytest.mark.parametrize("compensates", [True, False])
def test_a_failure_is_undone_only_on_request(store, booking, undone, compensates):
    workflow = Workflow("w", booking("a"), lambda: 1 / 0, store=store, compensate_on_failure=compensates)
    for _ in range(2):
        with pytest.raises(RunFailed) as failed:
            workflow.resume("r") if store.run_ids() else workflow.run(run_id="r")
    assert (failed.value.run.status, undone) == ("failed", ["a"] if compensates else [])


def test_a_failed_undo_is_resumed_without_repeating_the_others(any_store, booking, undone):
    outcomes = iter([0, 0, 1])
    flaky = booking("b", compensate=lambda result: undone.append(1 / next(outcomes)), retry=Retry(2, backoff=0))
    workflow = Workflow("w", booking("a"), flaky, booking("c"), GATE, store=any_store)
    workflow.run(run_id="r")
    any_store.cancel("r")
    with pytest.raises(RunFailed) as failed:
        workflow.resume("r")
    assert (failed.value.run.status, undone) == ("compensating", ["c"])
    assert (workflow.resume("r").status, undone) == ("cancelled", ["c", 1, "a"])


def test_an_undo_that_was_removed_is_not_passed_over_in_silence(store, booking):
    Workflow("w", booking("pay"), GATE, store=store).run(run_id="r")
    store.cancel("r")
    changed = Workflow("w", booking("pay", compensate=None), GATE, store=store)
    with pytest.raises(WorkflowChanged, match="has to be undone"):
        changed.resume("r")
    run = changed.resume("r", accept_changes=True)
    assert run.status == "cancelled" and "undone" not in [record.status for record in run.history]


def test_a_nested_workflow_cannot_compensate_alone():
    with pytest.raises(InvalidWorkflow, match="as a whole"):
        Workflow("outer", Workflow("inner", GATE, compensate_on_failure=True))
