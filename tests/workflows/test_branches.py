import threading

import pandas
import polars
import pytest

from perdure import (
    Failed,
    InvalidWorkflow,
    Workflow,
    WriteConflict,
    agent,
    for_each,
    parallel,
    sequence,
    when,
)
from support.failures import failure
from support.steps import gate, gives


def test_branches_run_together_and_see_only_their_own_writes(store, call):
    barrier = threading.Barrier(2, timeout=20)

    def branch(key):
        def look(ctx):
            barrier.wait()
            return sorted(ctx.scope)

        return sequence(gives(f"set_{key}", 1, key), agent(look, name=f"look_{key}", output_key=f"{key}_saw"))

    run = call(Workflow("w", parallel(branch("a"), branch("b")), store=store).run, {"x": 0})
    assert run.scope == {"x": 0, "a": 1, "b": 1, "a_saw": ["a", "x"], "b_saw": ["b", "x"]}


def test_appends_and_the_last_result_follow_declaration_order(store):
    step = agent(lambda ctx: ctx.scope.append("log", ctx.path) or ctx.path)
    workflow = Workflow("w", parallel(sequence(gate(), step.named("a")), step.named("b")), store=store)
    run = workflow.run({"log": ["start"]}, run_id="r")
    assert run.scope["log"] == ["start", "b"]
    run.pending[0].complete(True)
    run = workflow.resume("r")
    assert (run.scope["log"], run.output) == (["start", "a", "b"], "b")


@pytest.mark.parametrize(
    "other",
    [
        gives("b", 2, "key"),
        gate("key"),
        when(lambda: True, gives("b", 2, "key")),
        Workflow("inner", gives("b", 2, "key")),
    ],
)
def test_a_declared_conflict_is_refused_when_built(other):
    with pytest.raises(InvalidWorkflow, match="key"):
        Workflow("w", parallel(gives("a", 1, "key"), other))


@pytest.mark.parametrize(
    "write",
    [lambda ctx: ctx.scope.update(x=[2]), lambda ctx: ctx.scope.pop("x"), lambda ctx: ctx.scope.append("x", 2)],
    ids=["set", "delete", "append"],
)
def test_an_undeclared_conflict_fails_before_the_second_write(store, write):
    workflow = Workflow("w", parallel(gives("a", [1], "x"), sequence(gate(), write)), store=store)
    workflow.run({"x": [0]}, run_id="r").pending[0].complete(True)
    error = failure(workflow.resume, "r")
    assert isinstance(error.__cause__, WriteConflict)
    assert error.run.scope["x"] == [1]


def test_two_branches_that_set_a_list_to_a_longer_one_conflict(store):
    step = agent(lambda ctx: ctx.scope.update(x=[*ctx.scope["x"], ctx.path]))
    error = failure(Workflow("w", parallel(step.named("a"), step.named("b")), store=store).run, {"x": [0]})
    assert isinstance(error.__cause__, WriteConflict)


def test_a_failing_branch_loses_nothing_of_the_others(any_store, call):
    calls, divisors = [], [1, 0]
    good = agent(lambda: calls.append(1) or 1, name="good", output_key="a")
    bad = agent(lambda: 2 // divisors.pop(), name="bad", output_key="b")
    workflow = Workflow("w", parallel(bad, good), store=any_store)
    assert failure(call, workflow.run, run_id="r").run.scope == {"a": 1}
    assert (call(workflow.resume, "r").scope, calls) == ({"a": 1, "b": 2}, [1])


@pytest.mark.parametrize("items", [[], [3], (3, 1, 3), list(range(50))])
@pytest.mark.parametrize(("collect", "factor"), [(None, 3), ("twice", 2)])
def test_only_the_collected_list_leaves_a_for_each(store, items, collect, factor):
    body = sequence(agent(lambda n: 2 * n, name="a", output_key="twice"), agent(lambda n, twice: n + twice, name="b"))
    step = for_each("xs", body, item_key="n", output_key="out", collect=collect)
    assert Workflow("w", step, store=store).run({"xs": items}).scope == {
        "xs": items,
        "out": [factor * n for n in items],
    }


def test_items_are_isolated_and_fixed_on_entry(store):
    def body(item, ctx):
        ctx.scope.append("xs", item)
        return ctx.scope["xs"]

    run = Workflow("w", for_each("xs", body, output_key="out", concurrency=1), store=store).run({"xs": [1, 2]})
    assert run.scope == {"xs": [1, 2], "out": [[1, 2, 1], [1, 2, 2]]}


def test_concurrency_is_reached_and_not_passed(store, call):
    barrier, slots = threading.Barrier(3, timeout=20), threading.Semaphore(3)

    def body(item):
        assert slots.acquire(blocking=False)
        barrier.wait()
        slots.release()
        return item

    workflow = Workflow("w", for_each("xs", body, output_key="out", concurrency=3), store=store)
    assert call(workflow.run, {"xs": list(range(9))}).output == list(range(9))


def test_items_answered_out_of_order_come_back_in_order(store):
    workflow = Workflow("w", for_each("xs", gate(), output_key="out", concurrency=1), store=store)
    for question in reversed(workflow.run({"xs": [0, 0, 0]}, run_id="r").pending):
        question.complete(question.id)
        run = workflow.resume("r")
    assert run.output == ["ok[0]", "ok[1]", "ok[2]"]


def test_other_items_finish_and_resume_retries_only_the_failed(any_store):
    calls = []

    def body(item):
        calls.append(item)
        if item % 2 == 0 and calls.count(item) == 1:
            raise ValueError
        return item

    workflow = Workflow("w", for_each("xs", body, output_key="out", concurrency=1), store=any_store)
    assert "out" not in failure(workflow.run, {"xs": [0, 1, 2, 3]}, run_id="r").run.scope
    assert (workflow.resume("r").output, calls) == ([0, 1, 2, 3], [0, 1, 2, 3, 0, 2])


def test_failures_can_be_collected(store):
    step = for_each("xs", lambda item: 6 // item, output_key="out", on_failure="collect")
    first, failed, last = Workflow("w", step, store=store).run({"xs": [2, 0, 3]}).output
    assert (first, type(failed), failed.item, last) == (3, Failed, 0, 2)
    assert "ZeroDivisionError" in str(failed.error)


@pytest.mark.parametrize("library", [pandas, polars], ids=["pandas", "polars"])
def test_a_frame_gives_its_rows_as_dicts(store, library):
    frame = library.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    run = Workflow("w", for_each("xs", lambda item: item, output_key="out"), store=store).run({"xs": frame})
    assert run.output == [{"a": 1, "b": "x"}, {"a": 2, "b": "y"}]


@pytest.mark.parametrize("inputs", [{}, {"things": None}, {"things": 3}, {"things": {1, 2}}])
def test_items_must_be_a_sequence(store, inputs):
    assert "things" in str(failure(Workflow("w", for_each("things", lambda item: item), store=store).run, inputs))
