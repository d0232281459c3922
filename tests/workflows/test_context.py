import asyncio
import threading
from contextlib import suppress

import pytest

from perdure import ContextRevoked, PerdureError, Retry, RunFailed, Workflow, agent, for_each, loop
from support.failures import failure
from support.processes import eventually
from support.stores import DictStore
from support.waiting import Latch


def test_the_context_describes_the_call(store):
    def look(ctx):
        return ctx.run_id, ctx.labels, ctx.path, ctx.attempt, ctx.iteration

    workflow = Workflow("w", Workflow("inner", loop(look, max_iterations=3)), store=store)
    assert workflow.run(run_id="r", labels={"a": "b"}).output == ("r", {"a": "b"}, "inner/look[2]", 1, 2)


def test_the_scope_is_a_mutable_mapping(store):
    def edit(ctx):
        ctx.scope["new"] = ctx.scope.pop("old")
        ctx.scope.append("log", 1)
        ctx.scope.append("log", 2)
        ctx.scope["kept"].append("only a copy")
        return dict(ctx.scope)

    run = Workflow("w", edit, store=store).run({"old": 1, "kept": []})
    assert run.output == run.scope == {"new": 1, "log": [1, 2], "kept": []}


@pytest.mark.parametrize("on_error", [None, lambda error, ctx: "substitute"])
def test_a_failed_attempt_writes_nothing(store, on_error):
    def edit(ctx):
        ctx.scope["new"] = 1
        ctx.scope.append("log", 1)
        del ctx.scope["old"]
        raise ValueError

    with suppress(RunFailed):
        Workflow("w", agent(edit, retry=Retry(backoff=0), on_error=on_error), store=store).run({"old": 1}, run_id="r")
    assert store.get("r").scope == {"old": 1}


def test_appending_to_something_else_than_a_list_fails(store):
    error = failure(Workflow("w", lambda ctx: ctx.scope.append("x", 1), store=store).run, {"x": "text"})
    assert "list" in str(error.__cause__) and error.run.scope == {"x": "text"}


@pytest.mark.parametrize("value", [None, (1, "a")])
def test_once_survives_retries_and_resumes(any_store, call, value):
    calls, seen = [], []

    def step(ctx):
        seen.append(ctx.once("fetch", lambda x: calls.append(x) or value, 7))
        if len(seen) < 3:
            raise ValueError

    workflow = Workflow("w", agent(step, retry=Retry(2, backoff=0)), store=any_store)
    failure(call, workflow.run, run_id="r")
    call(workflow.resume, "r")
    assert (calls, seen) == ([7], [value] * 3)


def test_once_is_separate_for_each_pass(any_store, call):
    async def step(ctx):
        ctx.scope.append("log", await ctx.aonce("n", asyncio.sleep, 0, ctx.iteration))

    assert call(Workflow("w", loop(step, max_iterations=3), store=any_store).run).scope["log"] == [0, 1, 2]


def test_once_refuses_a_name_used_twice(store):
    error = failure(Workflow("w", lambda ctx: [ctx.once("fetch", int) for _ in range(2)], store=store).run)
    assert isinstance(error.__cause__, PerdureError) and "fetch" in str(error)


def test_ask_enters_the_agent_again_for_each_answer(any_store, call):
    calls = []

    def step(ctx):
        ctx.once("work", calls.append, 1)
        ctx.scope.append("log", "entered")
        return ctx.ask("a", "A?", int), ctx.ask("b", "B?")

    workflow = Workflow("w", step, store=any_store)
    for name, answer in [("a", 0), ("b", None)]:
        (question,) = call(workflow.run, run_id="r").pending
        assert question.id == name
        question.complete(answer)
    run = call(workflow.resume, "r")
    assert (run.output, run.scope["log"], calls) == ((0, None), ["entered"], [1])


@pytest.mark.parametrize("caught", [Exception, BaseException])
@pytest.mark.parametrize("then", [lambda: "swallowed", lambda: 1 / 0], ids=["returns", "raises"])
def test_nothing_swallows_the_pause(store, caught, then):
    def step(ctx):
        try:
            return ctx.ask("ok", "Go on?"), ctx.attempt
        except caught:
            return then()

    workflow = Workflow("w", agent(step, retry=Retry(backoff=0), on_error=lambda error, ctx: "handled"), store=store)
    workflow.run(run_id="r").pending[0].complete("yes")
    assert workflow.resume("r").output == ("yes", 1)


def test_an_answer_outlasts_a_failed_attempt(store):
    def step(ctx):
        answer = ctx.ask("n", "How many?")
        return answer / (ctx.attempt - 1)

    workflow = Workflow("w", agent(step, retry=Retry(backoff=0)), store=store)
    workflow.run(run_id="r").pending[0].complete(4)
    assert workflow.resume("r").output == 4


def test_the_idempotency_key_survives_retries_resumes_and_renames(store):
    keys = []

    def step(ctx):
        keys.append(ctx.idempotency_key)
        raise ValueError

    old = Workflow("w", agent(step, retry=Retry(2, backoff=0)), store=store)
    failure(old.run, run_id="r")
    failure(old.resume, "r")
    failure(Workflow("w", agent(step, name="new", renamed_from="step"), store=store).resume, "r")
    assert keys == [keys[0]] * 5


def test_the_idempotency_key_differs_by_step_pass_item_and_run(store):
    keys = []
    step = agent(lambda ctx: keys.append(ctx.idempotency_key), name="a")
    workflow = Workflow("w", for_each("xs", loop(step, step.named("b"), max_iterations=2)), store=store)
    for _ in range(2):
        workflow.run({"xs": [1, 1]}, run_id="r")
        store.delete("r")
    assert len(set(keys)) == 16


def test_deps_are_passed_as_they_are_and_never_stored():
    store, deps = DictStore(), {"lock": threading.Lock(), "token": "not-for-storage"}
    assert Workflow("w", lambda ctx: ctx.deps is deps, store=store, deps=deps).run(run_id="r").output is True
    assert b"not-for-storage" not in b"".join(store.journals["r"])


USES = {
    "set": lambda ctx: ctx.scope.update(late=1),
    "append": lambda ctx: ctx.scope.append("late", 1),
    "once": lambda ctx: ctx.once("late", int),
    "ask": lambda ctx: ctx.ask("late", "Late?"),
}


@pytest.mark.parametrize("use", USES)
def test_a_context_ends_with_its_call(store, use):
    kept = []
    Workflow("w", lambda ctx: kept.append(ctx), store=store).run()
    with pytest.raises(ContextRevoked):
        USES[use](kept[0])


@pytest.mark.parametrize("use", USES)
def test_a_thread_that_timed_out_loses_its_context(store, use):
    kept, may_end = [], Latch()

    def slow(ctx):
        ctx.scope["early"] = 1
        kept.append(ctx)
        may_end.hold()

    def times_out_after_beginning():
        assert Workflow("w", step, store=store).run().scope == {"x": "StepTimeout"}
        return kept

    step = agent(slow, output_key="x", timeout=0.3, on_error=lambda error, ctx: type(error).__name__)
    try:
        # On a busy machine, the time can run out before the thread has started.
        eventually(times_out_after_beginning)
        with pytest.raises(ContextRevoked):
            USES[use](kept[0])
    finally:
        may_end.release()
