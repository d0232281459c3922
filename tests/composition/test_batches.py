"""`max_failures=`, `run.items` and `fork(only_failed=True)`."""

import pandas as pd
import pytest

from perdure import (
    Failed,
    InvalidArgument,
    RunFailed,
    TooManyFailures,
    Usage,
    Worker,
    Workflow,
    agent,
    child,
    for_each,
    human,
    sequence,
    when,
)
from perdure.testing import check_recovery


def dividing(calls):
    def divide(item, ctx, offset=0):
        calls.append(item)
        ctx.add_usage(Usage(item, 1))
        return 12 // (item + offset)

    return agent(divide, output_key="quotient")


def test_no_item_starts_after_the_last_allowed_failure_and_resuming_allows_as_many_more(any_store):
    calls = []
    each = for_each("items", dividing(calls), on_failure="collect", max_failures=2, concurrency=1, name="each")
    workflow = Workflow("w", each, store=any_store)
    with pytest.raises(RunFailed, match=r"2 items .* 3 were not started") as failed:
        workflow.run({"items": [0, 1, 0, 0, 2, 3]}, run_id="r")
    assert isinstance(failed.value.__cause__, TooManyFailures)
    assert [it.status for it in failed.value.run.items("each")] == ["failed", "completed", "failed", *["pending"] * 3]
    assert [type(it) is Failed or it for it in workflow.resume("r").output] == [True, 12, True, True, 6, 4]
    assert calls == [0, 1, 0, 0, 2, 3]


def test_without_collecting_the_run_fails_with_the_first_failure(store):
    calls = []
    with pytest.raises(RunFailed, match=r"divide\[1\].*ZeroDivisionError"):
        Workflow("w", for_each("items", dividing(calls), max_failures=2, concurrency=1), store=store).run(
            {"items": [1, 0, 2, 0, 3]}
        )
    assert calls == [1, 0, 2, 0]


def test_at_most_the_items_in_flight_go_beyond_the_bound(store):
    calls = []
    inner = for_each("zeros", dividing(calls), max_failures=3, concurrency=4, on_failure="collect", name="inner")
    with pytest.raises(RunFailed, match="TooManyFailures"):
        Workflow("w", for_each("outer", inner, item_key="unused", concurrency=1), store=store).run(
            {"outer": [1, 2], "zeros": [0] * 200}
        )
    assert 2 * 3 <= len(calls) <= 2 * (3 + 4)


def test_a_bound_that_is_reached_with_the_last_item_fails_nothing(store):
    each = for_each("items", dividing([]), max_failures=1, concurrency=1, on_failure="collect")
    assert Workflow("w", each, store=store).run({"items": [1, 0]}).status == "completed"


def test_items_that_wait_for_people_make_room_for_others(store):
    workflow = Workflow("w", for_each("items", human("ok", prompt="?"), max_failures=1, concurrency=2), store=store)
    run = workflow.run({"items": list(range(5))})
    for question in run.pending:
        question.complete(True)
    assert workflow.resume(run.id).output == [True] * 5


@pytest.mark.parametrize(("items", "status", "most"), [([0] * 50, "failed", 5), ([1, 0, 0], "completed", 3)])
def test_the_bound_holds_for_children_under_a_worker(any_store, items, status, most):
    each = for_each(
        "items", child(Workflow("inner", dividing([]))), max_failures=2, concurrency=3, on_failure="collect"
    )
    workflow = Workflow("w", each, store=any_store)
    run = workflow.start({"items": items})
    Worker(any_store, workflow).run_until_idle()
    run = any_store.get(run.id)
    assert run.status == status
    assert 3 <= len(run.children) <= most


def test_a_bounded_batch_survives_every_crash():
    each = for_each("items", dividing([]), max_failures=2, concurrency=2, on_failure="collect", output_key="all")
    assert check_recovery(Workflow("w", each), {"items": [1, 0, 2]}).crash_points


def test_items_show_status_result_error_and_tokens_while_the_batch_is_open_and_after(any_store, call):
    body = sequence(
        dividing([]), when(lambda item: item == 2, human("ok", prompt="?")), agent(lambda: "last", name="last")
    )
    workflow = Workflow(
        "w", for_each("items", body, collect="quotient", on_failure="collect", name="each"), store=any_store
    )
    waiting = workflow.run({"items": [1, 0, 2]})
    waiting.pending[0].complete(True)
    ended = workflow.resume(waiting.id)

    def shown(run):
        return [
            (it.index, it.item, it.status, it.result, it.error and it.error.type, it.usage)
            for it in call(run.items, "each")
        ]

    first_two = [(0, 1, "completed", 12, None, Usage(1, 1)), (1, 0, "failed", None, "ZeroDivisionError", Usage(0, 1))]
    assert shown(waiting) == [*first_two, (2, 2, "waiting", None, None, Usage(2, 1))]
    assert shown(ended) == [*first_two, (2, 2, "completed", 6, None, Usage(2, 1))]


def test_items_of_a_frame_keep_its_index(store):
    frame = pd.DataFrame({"n": [1, 0]}, index=pd.Index(["a", "b"], name="claim"))
    each = for_each("rows", agent(lambda item: 1 // item["n"], name="divide"), name="each")
    with pytest.raises(RunFailed) as failed:
        Workflow("w", each, store=store).run({"rows": frame})
    shown = failed.value.run.items("each").to_pandas()
    assert shown.index.equals(frame.index)
    assert (shown.index.name, list(shown.status), shown.result["a"]) == ("claim", ["completed", "failed"], 1)


def test_items_name_the_step_that_is_meant(store):
    inner = for_each("item", agent(lambda part: part, name="echo"), item_key="part", name="inner")
    workflow = Workflow("w", for_each("items", inner, name="outer"), store=store)
    assert workflow.start().items("outer") == []
    run = workflow.run({"items": [[1], [2, 3]]})
    assert [it.result for it in run.items("inner[1]")] == [2, 3]
    with pytest.raises(InvalidArgument, match=r'say which, as in "inner\[0\]"'):
        run.items("inner")
    with pytest.raises(InvalidArgument, match=r'no for_each named "echo", only \["outer", "inner"\]'):
        run.items("echo")


@pytest.mark.parametrize("on_failure", ["collect", "fail"])
@pytest.mark.parametrize("as_child", [False, True])
def test_a_fork_runs_only_the_failed_items_again_and_they_see_the_updates(any_store, on_failure, as_child):
    calls = []
    body = child(Workflow("inner", dividing(calls))) if as_child else dividing(calls)
    each = for_each("items", body, on_failure=on_failure, output_key="all", name="each")
    workflow = Workflow("w", each, agent(lambda all: str(all), name="after"), store=any_store)
    try:
        workflow.run({"items": [1, 0, 2]}, run_id="r")
    except RunFailed:
        assert on_failure == "fail"
    calls.clear()
    fork = workflow.fork("r", "each", {"offset": 4}, only_failed=True, new_id="f")
    assert (fork.output, calls) == ("[12, 3, 6]", [0])
    assert any_store.fork("r", "each", {"offset": 4}, only_failed=True, new_id="f").status == "completed"


def test_a_fork_keeps_the_answers_of_finished_items_and_starts_failed_ones_afresh(store):
    workflow = Workflow(
        "w", for_each("items", [human("ok", prompt="?"), dividing([])], on_failure="collect", name="each"), store=store
    )
    run = workflow.run({"items": [1, 0]})
    for question in run.pending:
        question.complete(True)
    workflow.resume(run.id)
    assert [it.id for it in workflow.fork(run.id, "each", only_failed=True).pending] == ["ok[1]"]
    assert workflow.fork(run.id, "each", {"offset": 1}, only_failed=True, keep_answers=True).output == [12, 12]


def test_only_failed_needs_a_for_each_and_its_own_items(store):
    workflow = Workflow("w", for_each("items", dividing([]), name="each"), store=store)
    run = workflow.run({"items": [1]})
    with pytest.raises(InvalidArgument, match="no for_each named"):
        workflow.fork(run.id, "divide", only_failed=True)
    with pytest.raises(InvalidArgument, match='cannot change "items"'):
        workflow.fork(run.id, "each", {"items": [2]}, only_failed=True)
    with pytest.raises(InvalidArgument, match="max_failures"):
        for_each("items", dividing([]), max_failures=0)
