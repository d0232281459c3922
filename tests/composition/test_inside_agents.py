"""Timers that code decides on, tokens that other libraries spend, and retries that a predicate decides on."""

import asyncio
from datetime import date, datetime, timedelta, timezone

import pytest

from perdure import (
    BudgetExceeded,
    InvalidArgument,
    LlmAgent,
    PendingResponse,
    Retry,
    RunFailed,
    StepTimeout,
    Usage,
    Wait,
    Workflow,
    agent,
    sleep,
)
from perdure.testing import Clock, ScriptedModel, check_recovery, make_context
from support.waiting import Latch

DAY = timedelta(days=1)


@pytest.mark.parametrize("given", [DAY, DAY.total_seconds(), "time"])
def test_a_function_says_once_how_long_to_sleep(any_store, given):
    calls, due = [], datetime.now(timezone(timedelta(hours=5))) + DAY
    workflow = Workflow("w", sleep(lambda delay: calls.append(1) or delay), store=any_store)
    with Clock() as clock:
        run = workflow.run({"delay": due if given == "time" else given})
        assert abs(run.wake_at - due) < timedelta(minutes=1)
        assert run.waiting_for == [Wait("timer", "sleep", "sleep", run.wake_at)]
        assert workflow.resume(run.id).status == "waiting"
        clock.advance(DAY * 1.1)
        assert (workflow.resume(run.id).status, calls) == ("completed", [1])


@pytest.mark.parametrize("past", [datetime(1960, 1, 1, tzinfo=timezone.utc), -DAY, 0])
def test_a_time_that_has_passed_is_no_wait(past):
    assert Workflow("w", sleep(lambda: past)).run().status == "completed"


@pytest.mark.parametrize("wrong", [datetime(2030, 1, 1), date(2030, 1, 1), "5", None, -1])
def test_what_is_no_time_fails_the_step(wrong):
    with pytest.raises(RunFailed, match="what the function of 'sleep' returns must be"):
        Workflow("w", sleep(lambda: wrong)).run()


def test_a_timer_in_an_agent_keeps_its_end_and_earlier_effects(any_store):
    effects = []

    def remind(ctx):
        for day in range(2):
            ctx.once(f"mail{day}", effects.append, day)
            ctx.sleep(f"day{day}", DAY)
        return ctx.ask("ok", "Paid?", bool)

    workflow = Workflow("w", remind, store=any_store)
    with Clock() as clock:
        run = workflow.run()
        assert run.waiting_for == [Wait("timer", "remind", "remind", run.wake_at)]
        clock.advance(DAY / 2)
        assert (workflow.resume(run.id).wake_at, effects) == (run.wake_at, [0])
        clock.advance(DAY)
        assert (workflow.resume(run.id).status, effects) == ("waiting", [0, 1])
        clock.advance(DAY)
        run = workflow.resume(run.id)
        assert (run.wake_at, run.waiting_for, [it.name for it in run.checkpoints]) == (None, [], ["mail0", "mail1"])
        run.pending[0].complete(True)
        assert workflow.resume(run.id).output is True


def test_a_short_timer_is_waited_out_in_place_and_may_end_in_a_returned_question(store):
    async def slow(ctx):
        await ctx.asleep("moment", 0.02)
        return PendingResponse("ok", "?")

    workflow = Workflow("w", slow, store=store)
    run = workflow.run()
    assert run.wake_at is None
    run.pending[0].complete(3)
    assert workflow.resume(run.id).output == 3


def test_a_timer_and_a_question_are_open_together(store):
    async def both(ctx):
        async def ask():
            return ctx.ask("ok", "?")

        return (await asyncio.gather(ask(), ctx.asleep("day", DAY)))[0]

    workflow = Workflow("w", both, store=store)
    with Clock() as clock:
        run = workflow.run()
        run.pending[0].complete("yes")
        assert workflow.resume(run.id).wake_at == run.wake_at
        clock.advance(DAY * 2)
        assert workflow.resume(run.id).output == "yes"


def test_a_timer_survives_every_crash():
    def wait(ctx):
        ctx.sleep("day", DAY)
        return "done"

    assert check_recovery(Workflow("w", wait)).crash_points


def test_a_timers_name_cannot_be_used_twice():
    def poll(ctx):
        while True:
            ctx.sleep("again", 0)

    with pytest.raises(RunFailed, match="twice in one call"):
        Workflow("w", poll).run()


def test_added_tokens_are_kept_through_a_failure_and_count_against_the_budget(any_store):
    def other_library(ctx):
        ctx.add_usage(Usage(4, 1), "m")
        ctx.add_usage(Usage(1, 0))
        assert ctx.attempt == 2

    steps = agent(other_library, retry=Retry(2, backoff=0)), LlmAgent("ask", ScriptedModel("hi"), "Hi")
    with pytest.raises(RunFailed) as failed:
        Workflow("w", *steps, token_budget=12, store=any_store).run()
    assert isinstance(failed.value.__cause__, BudgetExceeded)
    assert failed.value.run.usage_by_model == {"m": Usage(8, 2), "other": Usage(2, 0)}


@pytest.mark.parametrize("wrong", [5, {"input_tokens": 1}, Usage(-1, 0), Usage(1.5, 0), Usage(None, 0)])
def test_what_is_no_usage_is_refused(wrong):
    with pytest.raises(InvalidArgument, match="add_usage takes a Usage"):
        make_context().add_usage(wrong)


def test_a_standalone_context_notes_timers_and_tokens():
    context = make_context()
    context.sleep("day", DAY)
    context.add_usage(Usage(1, 2))
    assert (context.slept, context.usage) == ({"day": 86400}, Usage(1, 2))


class HttpError(Exception):
    def __init__(self, status):
        self.status = status


@pytest.mark.parametrize(("error", "attempts"), [(HttpError(429), 3), (HttpError(400), 1), (KeyError(), 1)])
def test_a_predicate_says_which_errors_are_retried(error, attempts):
    def request():
        raise error

    with pytest.raises(RunFailed) as failed:
        Workflow("w", agent(request, retry=Retry(3, backoff=0, on=lambda error: error.status == 429))).run()
    assert (failed.value.__cause__, len(failed.value.run.history)) == (error, attempts)


@pytest.mark.parametrize(
    ("on", "attempts"), [(lambda e: isinstance(e, StepTimeout), 2), (lambda e: e.status == 429, 1)]
)
def test_a_predicate_decides_about_timeouts_too(on, attempts):
    ended = Latch()
    with pytest.raises(RunFailed) as failed:
        Workflow("w", agent(lambda: ended.hold(), name="hang", timeout=0.02, retry=Retry(2, backoff=0, on=on))).run()
    ended.release()
    assert len(failed.value.run.history) == attempts


async def async_predicate(error):
    return True


@pytest.mark.parametrize("wrong", [async_predicate, lambda: True, int, (KeyError, lambda error: True)])
def test_what_is_no_predicate_is_refused(wrong):
    with pytest.raises(InvalidArgument, match="on= must be"):
        Retry(on=wrong)
