import asyncio
import threading

import pytest

from perdure import (
    LlmAgent,
    Retry,
    RunFailed,
    SqlStore,
    ToolError,
    WorkflowChanged,
    agent,
    for_each,
    human,
    parallel,
    tool,
)
from support.agents import flow, open_questions, results, tell, uses, using


def each(name, *numbers):
    return [(name, f'{{"n": {number}}}') for number in numbers]


def echo(n: int):
    return n


def asker(tools, *calls, name="a", **options):
    """An agent that makes these calls at once, and then repeats their results."""
    model = lambda messages: tell(messages) if results(messages) else uses(*calls)  # noqa: E731
    return LlmAgent(name, model, "?", tools=tools, parallel_tools=True, **options)


@pytest.mark.parametrize("is_async", [False, True])
def test_calls_overlap_and_their_results_keep_the_models_order(call, is_async):
    everyone = threading.Barrier(3, timeout=30)

    def meet(n: int):
        everyone.wait()
        if n == 2:
            raise ToolError("two")
        return n

    async def ameet(n: int):
        return await asyncio.to_thread(meet, n)

    calls = [*each("meet", 1, 2), ("absent", "{}"), *each("meet", 3)]
    run = call(flow(asker([tool(ameet if is_async else meet, name="meet")], *calls)).run)
    assert run.output == "1 | Error: two | Error: There is no tool 'absent'. The tools are: meet. | 3"
    assert {record.path for record in run.history if record.kind == "agent"} == {f"a/meet[{n}]" for n in range(3)}


def test_approvals_are_open_together_and_each_call_goes_on_alone(any_store):
    paid = []
    pay = tool(lambda n: paid.append(n) or "paid", name="pay", approval=True)
    workflow = flow(asker([pay, echo], *each("pay", 1, 2), *each("echo", 7)), store=any_store)
    first, second = sorted(workflow.run(run_id="r").pending, key=lambda question: question.id)
    second.complete(True)
    assert (list(open_questions(workflow.resume("r"))), paid) == (["a/pay[0]"], [2])
    first.complete(False)
    assert (workflow.resume("r").output, paid) == ("A person declined this call. Do not try it again. | paid | 7", [2])


def test_a_failure_repeats_only_its_own_call(store):
    made = []

    def flaky(n: int):
        made.append(n)
        assert n == 1 or made.count(2) > 1
        return n

    workflow = flow(asker([flaky], *each("flaky", 2, 1)), store=store)
    with pytest.raises(RunFailed):
        workflow.run(run_id="r")
    assert (workflow.resume("r").output, sorted(made)) == ("2 | 1", [1, 2, 2])


def test_each_call_that_succeeded_is_undone(store):
    undone = []

    @tool(compensate=lambda result: undone.append(result), approval=lambda arguments: arguments["n"] == 4)
    def book(n: int):
        if n == 2:
            raise ToolError("full")
        return n

    workflow = flow(asker([book], *each("book", 1, 2, 3, 4)), store=store)
    workflow.run(run_id="r")
    store.cancel("r")
    assert (workflow.resume("r").status, sorted(undone)) == ("cancelled", [1, 3])


def test_appends_merge_in_order():
    def note(n: int, ctx):
        ctx.scope.append("notes", n)

    assert flow(asker([note], *each("note", 3, 1, 2))).run().scope["notes"] == [3, 1, 2]


def test_other_writes_to_one_key_fail_once_and_repeat_no_effect(any_store):
    effects = []

    def count(n: int, ctx):
        effects.append(n)
        ctx.scope["total"] = ctx.scope.get("total", 0) + n

    workflow = flow(asker([count], *each("count", 1, 2), retry=Retry(3, backoff=0), max_rounds=1), store=any_store)
    with pytest.raises(RunFailed, match=r"WriteConflict.*each written 'total'"):
        workflow.run(run_id="r")
    with pytest.raises(RunFailed, match="RoundsExhausted"):
        workflow.resume("r")
    assert (workflow.resume("r").scope["total"], sorted(effects)) == (2, [1, 2])


def test_calls_whose_writes_conflict_are_each_undone():
    undone = []

    @tool(compensate=lambda result: undone.append(result))
    def send(n: int, ctx):
        ctx.scope["last"] = n
        return n

    with pytest.raises(RunFailed, match="WriteConflict"):
        flow(asker([send], *each("send", 1, 2)), compensate_on_failure=True).run()
    assert sorted(undone) == [1, 2]


def test_an_append_to_what_an_earlier_call_has_replaced(store):
    def write(n: int, ctx):
        ctx.scope.append("notes", n) if n else ctx.scope.update(notes="no list")

    workflow = flow(asker([write], *each("write", 0, 2)), store=store)
    with pytest.raises(RunFailed, match="WriteConflict"):
        workflow.run({"notes": [1]}, run_id="r")
    assert workflow.resume("r").scope["notes"] == [1, 2]


def test_a_call_still_conflicts_with_a_branch_beside_its_agent():
    def write(ctx, n: int = 0):
        ctx.scope["key"] = n

    with pytest.raises(RunFailed, match=r"WriteConflict.*parallel branch"):
        flow(parallel(asker([write], *each("write", 1, 2)), write)).run()


def test_an_output_key_gets_the_later_calls_result():
    both = threading.Barrier(2, timeout=30)

    def meet(n: int):
        both.wait()
        return n

    run = flow(asker([tool(meet, output_key="last")], *each("meet", 1, 2))).run()
    assert (run.scope["last"], run.output) == (2, "1 | 2")


def test_several_rounds_in_each_item():
    def model(messages):
        return tell(messages) if len(results(messages)) == 4 else uses(*each("shift", 1, 2))

    def shift(n: int, ctx):
        return ctx.scope["item"] + n

    clerk = LlmAgent("a", model, "?", tools=[shift], parallel_tools=True)
    run = flow(for_each("items", clerk, item_key="item")).run({"items": [10, 20]})
    assert run.output == ["11 | 12 | 11 | 12", "21 | 22 | 21 | 22"]


def test_a_deploy_in_the_middle_of_a_round(tmp_path):
    def build(*more, tools=(echo,), parallel_tools=True):
        model = lambda messages: tell(messages) if results(messages) else uses(*each("pay", 1), *each("echo", 2))  # noqa: E731
        offered = [tool(lambda n: "paid", name="pay", approval=True), *tools]
        return flow(LlmAgent("a", model, "?", tools=offered, parallel_tools=parallel_tools), *more, store=store)

    with SqlStore(tmp_path / "runs.db") as store:
        for run_id in ("added", "removed"):
            build().run(run_id=run_id).pending[0].complete(True)
        later = agent(lambda: None, name="later")
        assert build(later, parallel_tools=False).resume("added").history[-2].result == "paid | 2"
        with pytest.raises(WorkflowChanged, match="echo"):
            build(tools=()).resume("removed")
        assert build(tools=()).resume("removed", accept_changes=True).output == "paid | 2"


def test_a_workflow_changes_after_a_round(store):
    steps = asker([echo], *each("echo", 1, 2)), human("ok", prompt="?")
    flow(*steps, store=store).run(run_id="r").pending[0].complete(True)
    assert flow(*steps, agent(lambda: "new", name="later"), store=store).resume("r").output == "new"


def test_a_fork_from_one_call_sees_its_updates(store):
    def scale(n: int, ctx):
        return n // ctx.scope["divisor"] if n == 8 else n

    workflow = flow(asker([scale], *each("scale", 1, 8)), store=store)
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        workflow.run({"divisor": 0}, run_id="r")
    assert workflow.fork("r", "a/scale[1]", {"divisor": 2}).output == "1 | 4"


def test_calls_run_in_order_by_default():
    def count(n: int, ctx):
        ctx.scope["total"] = ctx.scope.get("total", 0) + n

    assert using([count], uses(*each("count", 1, 2))).run().scope["total"] == 3
