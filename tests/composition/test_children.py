import asyncio
import contextlib
import threading
from dataclasses import dataclass

import pytest

from fleet.service import Gauge
from perdure import (
    ChatReply,
    ChildFailed,
    Failed,
    InvalidArgument,
    InvalidWorkflow,
    LlmAgent,
    RunFailed,
    SqlStore,
    ToolCall,
    Usage,
    Wait,
    Worker,
    Workflow,
    agent,
    child,
    first,
    for_each,
    human,
    parallel,
    sleep,
    switch,
    wait_for,
    when,
)
from perdure.testing import Clock, ScriptedModel, check_recovery
from support.databases import connect
from support.processes import PATIENCE, eventually
from support.waiting import Latch


@dataclass
class Claim:
    amount: int


def double(item: int):
    return item * 2


@pytest.fixture(params=["caller", "worker"])
def drive(request):
    """`drive(workflow, run_id)` takes a run as far as it goes, and returns it."""

    def drive(workflow, run_id):
        if request.param == "worker":
            Worker(workflow.store, workflow).run_until_idle()
        else:
            with contextlib.suppress(RunFailed):
                workflow.resume(run_id)
        return workflow.store.get(run_id)

    return drive


def reviewing(store, *steps):
    review = Workflow("review", *steps, human("ok", prompt="?"))
    return Workflow("parent", child(review, output_key="verdict"), store=store)


def test_a_child_has_its_own_scope_and_its_parents_labels_and_its_tokens_add_up(any_store, drive):
    def assess(claim: Claim, ctx):
        ctx.add_usage(Usage(3, 4), "m")
        ctx.scope["private"] = True
        return Claim(claim.amount + 1)

    step = child(Workflow("assess", assess), ["claim"], output_key="assessed")
    parent = Workflow("parent", step, store=any_store)
    run = drive(parent, parent.start({"claim": Claim(1), "secret": 1}, labels={"tenant": "a"}, priority=3).id)
    assert dict(run.scope) == {"claim": Claim(1), "secret": 1, "assessed": Claim(2)}
    (inner,) = map(any_store.get, run.children)
    assert (inner.parent, inner.labels, inner.priority, run.parent) == (run.id, {"tenant": "a"}, 3, None)
    assert dict(inner.scope) == {"claim": Claim(1), "private": True}
    assert (run.usage_by_model, run.history[0].usage, run.history[0].kind) == ({"m": Usage(3, 4)}, Usage(3, 4), "child")
    assert inner.wake_at is None


def test_the_inputs_are_the_keys_that_the_steps_read_or_what_a_function_returns(store):
    inner = Workflow("inner", lambda a, b=0, c=5: (a, b, c))
    by_function = child(inner, lambda a: {"a": -a}, name="other", output_key="other", run_id="of-{a}")
    run = Workflow("w", child(inner, output_key="default"), by_function, store=store).run({"a": 1, "b": 2, "z": 3})
    assert (run.scope["default"], run.scope["other"]) == ((1, 2, 5), (-1, 0, 5))
    assert (list(store.get(run.children[0]).scope), run.children[1]) == (["a", "b"], "of-1")


def test_a_child_gets_a_key_that_one_of_its_steps_might_have_written(store):
    adjust = when(lambda: False, agent(lambda: 1, name="adjust", output_key="amount"))
    deeper = child(Workflow("deeper", lambda amount=0, fee=0: amount + fee), run_id="of-{claim}")
    run = Workflow("w", child(Workflow("inner", adjust, deeper)), store=store).run(
        {"amount": 100, "fee": 1, "claim": 7}
    )
    assert (run.output, store.get("of-7").output) == (101, 101)


def test_a_spent_budget_starts_no_more_children(store, drive):
    spending = child(Workflow("inner", lambda ctx: ctx.add_usage(Usage(100, 0))))
    parent = Workflow("w", for_each("items", spending, concurrency=1), token_budget=150, store=store)
    run = drive(parent, parent.start({"items": list(range(10))}).id)
    assert (run.error.type, run.usage, len(run.children)) == ("BudgetExceeded", Usage(200, 0), 2)
    raised = Workflow("w", for_each("items", spending, concurrency=1), token_budget=2000, store=store)
    store.retry(run.id)
    assert drive(raised, run.id).usage == Usage(1000, 0)


def test_a_spent_budget_starts_no_more_children_of_a_tool(store, drive):
    spending = Workflow("inner", lambda ctx: ctx.add_usage(Usage(100, 0))).as_tool()
    model = ScriptedModel(ChatReply("", tool_calls=tuple(ToolCall(str(n), "inner", "{}") for n in range(6))))
    parent = Workflow("w", LlmAgent("ask", model, "?", tools=[spending]), token_budget=150, store=store)
    run = drive(parent, parent.start().id)
    assert (run.error.type, len(run.children)) == ("BudgetExceeded", 2)


def test_a_child_gets_the_key_that_its_switch_selects_by(store):
    inner = Workflow("inner", switch("kind", {"car": agent(lambda: "garage", name="garage")}))
    assert Workflow("w", child(inner), store=store).run({"kind": "car"}).output == "garage"


def test_checking_a_parent_covers_its_children(store):
    run = reviewing(store, agent(lambda: 1, name="old")).run()
    assert [each.run_id for each in reviewing(store, agent(lambda: 1, name="new")).check()] == run.children


def test_a_child_whose_parent_was_deleted_does_not_go_on(any_store, drive):
    paid = []
    inner = Workflow("inner", human("ok", prompt="?"), lambda: paid.append(1), store=any_store)
    run = Workflow("w", child(inner), store=any_store).run()
    if asyncio.iscoroutine(outcome := any_store.delete(run.id)):
        asyncio.run(outcome)
    assert (drive(inner, run.children[0]).status, any_store.pending(), paid) == ("cancelled", [], [])


def test_the_parent_waits_while_its_child_asks(any_store, drive):
    parent = reviewing(any_store)
    run = drive(parent, parent.start().id)
    assert (run.status, run.wake_at, run.waiting_for) == ("waiting", None, [Wait("child", run.children[0], "review")])
    assert run.wait(PATIENCE).status == "waiting"
    (question,) = any_store.pending()
    question.complete("fine")
    assert drive(parent, run.id).scope["verdict"] == "fine"


def test_waiting_for_a_parent_lasts_while_a_worker_executes_its_children(any_store):
    parent = Workflow("w", for_each("items", child(Workflow("inner", sleep(0.05), double))), store=any_store)
    with Worker(any_store, parent):
        assert parent.start({"items": [1, 2, 3]}).wait(PATIENCE).output == [2, 4, 6]


def test_a_caller_and_a_worker_share_the_children(any_store):
    calls = []
    inner = Workflow("inner", agent(lambda item: calls.append(item) or item, name="note"), store=any_store)
    parent = Workflow("w", for_each("items", child(inner)), store=any_store)
    with Worker(any_store, inner):
        assert parent.run({"items": list(range(20))}).output == list(range(20))
    assert sorted(calls) == list(range(20))


def test_a_childs_failure_fails_the_step_and_a_retry_goes_on_inside_the_same_child(any_store, drive):
    calls, broken = [], [True]

    def flaky(ctx):
        ctx.add_usage(Usage(1, 0))
        if broken:
            raise KeyError("down")
        return "up"

    inner = Workflow("inner", agent(lambda: calls.append(1), name="before"), flaky)
    parent = Workflow("parent", child(inner), store=any_store)
    run = drive(parent, parent.start().id)
    assert (run.status, run.error.type) == ("failed", "ChildFailed")
    assert f'"{run.children[0]}" failed at "flaky": KeyError' in run.error.message
    assert "raise KeyError" in run.error.traceback
    assert any_store.retry(run.id) == 1
    assert drive(parent, run.id).status == "failed"
    broken.clear()
    assert any_store.retry(run.id) == 1
    run = drive(parent, run.id)
    assert (run.output, calls, len(run.children), run.usage) == ("up", [1], 1, Usage(3, 0))


def test_the_caller_gets_the_childs_own_exception_as_a_cause(store):
    inner = Workflow("inner", lambda: 1 / 0)
    with pytest.raises(RunFailed) as failed:
        Workflow("w", child(Workflow("middle", child(inner))), store=store).run()
    assert isinstance(failed.value.__cause__, ChildFailed)
    assert isinstance(failed.value.__cause__.__cause__, ZeroDivisionError)


def test_a_child_that_was_mended_by_itself_is_not_run_again(store, drive):
    calls = []
    inner = Workflow("inner", agent(lambda: 1 / len(calls), name="divide"), store=store)
    parent = Workflow("parent", child(inner), store=store)
    run = drive(parent, parent.start().id)
    calls.append(1)
    inner.resume(run.children[0])
    assert store.prune(0, status="completed") == 1
    store.retry(run.id)
    assert drive(parent, run.id).output == 1


def test_failed_children_are_collected_like_any_item(any_store, drive):
    each = for_each("items", child(Workflow("inner", lambda item: 6 // item)), on_failure="collect", output_key="all")
    broken = [True]
    parent = Workflow("w", each, agent(lambda: 1 / (not broken), name="after"), store=any_store)
    run = drive(parent, parent.start({"items": [3, 0, 2]}).id)
    assert [(type(it) is Failed and it.error.type) or it for it in run.scope["all"]] == [2, "ChildFailed", 3]
    broken.clear()
    any_store.retry(run.id)
    run = drive(parent, run.id)
    assert (run.status, any_store.get(run.children[1]).status) == ("completed", "failed")


@pytest.mark.parametrize("how", ["cancelled", "deleted", "pruned"])
def test_a_parent_does_not_wait_for_a_child_that_is_gone(any_store, drive, how):
    parent = reviewing(any_store)
    run = drive(parent, parent.start().id)
    if how == "deleted":
        Worker(any_store, parent).run_until_idle()
        outcome = any_store.delete(run.children[0])
        if asyncio.iscoroutine(outcome):
            asyncio.run(outcome)
    else:
        any_store.cancel(run.children[0])
    if how == "pruned":
        assert any_store.prune(0) == 1
    run = drive(parent, run.id)
    assert (run.status, run.error.type) == ("failed", "ChildFailed")
    assert ("deleted" if how == "deleted" else "cancelled") in run.error.message
    any_store.retry(run.id)
    assert drive(parent, run.id).error.type == "ChildFailed"
    assert any_store.pending() == []
    assert drive(parent, any_store.fork(run.id, "review").id).status == "waiting"


def test_a_worker_finds_out_that_a_child_was_deleted_by_a_process_that_cannot_read_it(store_url):
    with SqlStore(store_url, encryption_keys=bytes(32), lease=1) as store, SqlStore(store_url) as keyless:
        parent = reviewing(store)
        spared, run = parent.run(), parent.run()
        keyless.delete(run.children[0])
        with Worker(store, parent):
            eventually(lambda: store.get(run.id).status == "failed")
        assert "was deleted" in store.get(run.id).error.message
        assert store.get(spared.id).status == "waiting"


def test_pruning_a_failed_parent_cancels_its_children(any_store, drive):
    parent = Workflow("w", parallel(child(reviewing(None)), lambda: 1 / 0), store=any_store)
    assert drive(parent, parent.start().id).status == "failed"
    assert (any_store.prune(0, workflow="w", dry_run=True), len(any_store.pending())) == (1, 1)
    assert (any_store.prune(0, workflow="w"), any_store.pending()) == (1, [])
    assert [run.status for run in any_store.runs()] == ["cancelled"] * 2


def test_a_child_whose_parent_has_not_been_told_is_not_pruned(store_url):
    with SqlStore(store_url) as store:
        parent = reviewing(store)
        run = parent.run()
        with connect(store_url) as db:
            store.cancel(run.children[0], tx=db)
            db.commit()
        assert store.prune(0) == 0
        Worker(store, parent).run_until_idle()
        assert "cancelled" in store.get(run.id).error.message
        assert store.prune(0) == 2


def test_cancelling_reaches_grandchildren_and_their_steps_are_undone(any_store, drive):
    undone = []
    booking = agent(lambda: "seat", name="book", compensate=lambda result, ctx: undone.append(result))
    parent = Workflow("top", child(reviewing(None, booking)), store=any_store)
    run = drive(parent, parent.start().id)
    any_store.cancel(run.id, by="ann", reason="duplicate")
    assert any_store.pending() == []
    drive(parent, run.id)
    assert ([it.status for it in any_store.runs()], undone) == (["cancelled"] * 3, ["seat"])
    assert (any_store.get(run.id).cancellation.by, any_store.get(run.id).cancellation.reason) == ("ann", "duplicate")
    assert run.id in any_store.get(run.children[0]).cancellation.reason


def test_the_deepest_family_can_be_waited_for_cancelled_and_undone(store):
    undone = []
    booking = agent(lambda n: n, name="book", compensate=lambda result, ctx: undone.append(result))
    again = child(lambda: chain, lambda n: {"n": n - 1})
    chain = Workflow("chain", booking, when(lambda n: n > 0, again, otherwise=human("ok", prompt="?")), store=store)
    run = chain.run({"n": 32})
    assert run.wait(PATIENCE).status == "waiting"
    store.cancel(run.id)
    chain.resume(run.id)
    assert (undone, store.stats().by_status) == (list(range(32, -1, -1)), {"cancelled": 33})


def test_deleting_a_parent_cancels_its_children(store):
    run = reviewing(store).run()
    store.delete(run.id)
    assert [it.status for it in store.runs()] == ["cancelled"]


def test_a_child_that_loses_a_race_is_cancelled_while_it_runs(any_store):
    has_begun, may_end = threading.Event(), Latch()

    def slow(ctx):
        ctx.add_usage(Usage(2, 0))
        has_begun.set()
        may_end.hold()

    race = first(child(Workflow("slow", slow)), agent(lambda: has_begun.wait(PATIENCE), name="quick"), winner_key="won")
    run = Workflow("w", race, store=any_store).run()
    may_end.release()
    assert run.output is True
    assert (run.scope["won"], any_store.get(run.children[0]).status) == ("quick", "cancelled")


def test_a_child_that_ended_before_the_timeout_wins_although_its_parent_is_late(store):
    inner = Workflow("inner", wait_for("go", output_key="go"), store=store)
    parent = Workflow("w", first(sleep(3600), child(inner), winner_key="won"), store=store)
    with Clock() as clock:
        run = parent.run()
        store.send(run.children[0], "go")
        inner.resume(run.children[0])
        clock.advance(7200)
        assert parent.resume(run.id).scope["won"] == "inner"


def test_children_in_parallel_branches_run_at_once_under_a_blocking_call(store):
    barrier = threading.Barrier(2, timeout=PATIENCE)
    inner = Workflow("inner", agent(lambda: barrier.wait(), name="meet"))
    assert (
        Workflow("w", parallel(child(inner, name="a"), child(inner, name="b")), store=store).run().status == "completed"
    )


def test_concurrency_counts_the_children_that_run_and_not_those_that_wait(any_store, drive):
    gauge, barrier = Gauge(), threading.Barrier(2, timeout=PATIENCE)

    def meet(item):
        with gauge.inside():
            barrier.wait()

    inner = Workflow("inner", meet, human("ok", prompt="?"))
    parent = Workflow("w", for_each("items", child(inner), concurrency=2), store=any_store)
    drive(parent, parent.start({"items": list(range(6))}).id)
    assert (gauge.most[None], len(any_store.pending())) == (2, 6)


def test_a_workflow_can_start_itself_until_a_condition_ends_that(store, drive):
    again = child(lambda: countdown, lambda n: {"n": n - 1})
    countdown = Workflow("countdown", agent(lambda n: n, name="show"), when(lambda n: n > 0, again), store=store)
    assert drive(countdown, countdown.start({"n": 3}).id).output == 0
    assert len(store.runs()) == 4


def test_a_child_that_starts_itself_without_end_is_refused(store, drive):
    endless = Workflow("endless", child(lambda: endless), store=store)
    run = drive(endless, endless.start().id)
    assert "starting itself without end" in run.error.message
    assert len(run.error.message) < 500
    assert [it.status for it in store.runs()] == ["failed"] * 33


def test_a_run_id_that_is_taken_fails_the_step_and_leaves_that_run_alone(any_store, drive):
    inner = Workflow("inner", human("ok", prompt="?"), store=any_store)
    inner.run(run_id="taken")
    parent = Workflow("w", child(inner, run_id="taken"), store=any_store)
    run = drive(parent, parent.start().id)
    assert run.error.type == "RunConflict"
    any_store.cancel(run.id)
    assert any_store.get("taken").status == "waiting"


def test_a_child_that_cannot_be_started_makes_room_for_the_next_item(store, drive):
    inner = Workflow("inner", double, store=store)
    inner.run({"item": 0}, run_id="of-1")
    step = for_each("items", child(inner, run_id="of-{item}"), on_failure="collect", max_failures=5, concurrency=1)
    parent = Workflow("w", step, store=store)
    failed, *results = drive(parent, parent.start({"items": [1, 2, 3]}).id).output
    assert (failed.error.type, results) == ("RunConflict", [4, 6])


def test_two_children_of_one_name_are_refused_unless_they_are_made_of_the_same_objects(store):
    def parent(name, step, **options):
        return Workflow(name, child(Workflow("job", step, **options)), store=store)

    def returning(value):
        return agent(lambda: value, name="step")

    step = returning(1)
    Worker(store, [parent("a", step), parent("b", step)])
    for other in (parent("b", returning(2)), parent("b", step, deps="other")):
        with pytest.raises(InvalidWorkflow, match="two different workflows are named 'job'"):
            Worker(store, [parent("a", step), other])


def test_a_fork_keeps_finished_childrens_results_and_starts_its_own(store):
    calls = []
    inner = Workflow("inner", agent(lambda ctx: calls.append(ctx.run_id) or len(calls), name="count"))
    parent = Workflow("w", child(inner, name="a", output_key="a"), child(inner, name="b", output_key="b"), store=store)
    run = parent.run()
    fork = parent.fork(run.id, "b")
    assert (dict(fork.scope), fork.children) == ({"a": 1, "b": 3}, calls[2:])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: child(double), InvalidWorkflow, "takes a Workflow"),
        (lambda: child("inner"), InvalidWorkflow, "takes a Workflow"),
        (lambda: child(sleep(1)), InvalidWorkflow, "takes a Workflow"),
        (lambda: child(Workflow("i", double), {"item": 1}), InvalidArgument, "not a dict"),
        (lambda: Workflow("w", child(lambda: 1)).start(), InvalidWorkflow, "must return a Workflow"),
        (lambda: Workflow("w", child(Workflow("w", double))).start(), InvalidWorkflow, "two different workflows"),
        (lambda: Workflow("w", child(Workflow("i", double), ["item"])).run(), RunFailed, "needs 'item'"),
        (lambda: Workflow("w", child(Workflow("i", double), lambda: [1])).run(), RunFailed, "must be a dict"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def calling(name, arguments):
    return ChatReply("", tool_calls=[ToolCall("1", name, arguments)])


def test_a_workflow_is_a_tool_whose_question_pauses_the_caller(any_store, drive):
    def assess(claim: Claim):
        return claim.amount

    review = Workflow("review", agent(assess, output_key="amount"), human("ok", prompt="Pay {amount}?"))
    tool = review.as_tool(description="Has a claim reviewed.")
    assert tool._spec()["parameters"]["required"] == ["claim"]
    model = ScriptedModel(calling("review", '{"claim": {"amount": 7}}'), lambda messages: messages[-1]["content"])
    parent = Workflow("desk", LlmAgent("clerk", model, "Go", tools=[tool]), store=any_store)
    run = drive(parent, parent.start().id)
    (question,) = any_store.pending()
    assert (run.status, question.prompt) == ("waiting", "Pay 7?")
    question.complete("paid")
    assert drive(parent, run.id).output == "paid"


def test_an_llm_agent_is_a_tool_that_may_need_approval(store):
    expert = LlmAgent("expert", ScriptedModel(ChatReply("42", Usage(5, 1))), "Answer: {question}")
    model = ScriptedModel(calling("expert", '{"question": "why"}'), lambda messages: messages[-1]["content"])
    parent = Workflow("desk", LlmAgent("clerk", model, "Go", tools=[expert.as_tool(approval=True)]), store=store)
    run = parent.run()
    assert run.children == []
    run.pending[0].complete(True)
    run = parent.resume(run.id)
    assert (run.output, run.usage, store.get(run.children[0]).scope["question"]) == ("42", Usage(5, 1), "why")


@pytest.mark.parametrize("mode", ["simulate", "kill"])
def test_check_recovery_crashes_children_too(mode):
    inner = Workflow(
        "inner", agent(double, output_key="twice"), human("ok", prompt="?"), wait_for("go", output_key="go")
    )
    parent = Workflow("w", for_each("items", child(inner)))
    report = check_recovery(parent, {"items": [1]}, answers={"ok": True}, events={"go": 1}, mode=mode)
    assert {"inner/double", "inner/", "inner[0]"} <= {point.step for point in report.crash_points}


def test_check_recovery_finds_a_childs_repeated_effect():
    def build(effects):
        return Workflow("w", child(Workflow("inner", agent(lambda: effects.append(1), name="charge"))))

    with pytest.raises(AssertionError, match="'inner/charge' ran again"):
        check_recovery(build, setup=list, observe=len)
