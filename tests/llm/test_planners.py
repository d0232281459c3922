import asyncio
import functools
import runpy
from pathlib import Path

import pytest

from perdure import (
    Done,
    Planner,
    Retry,
    RunFailed,
    Workflow,
    WorkflowChanged,
    agent,
    for_each,
    human,
    loop,
    parallel,
    sequence,
)
from support.repeats import check_nothing_recorded_repeats

EXAMPLES = Path(__file__).parents[2] / "examples/planners"
gate = human("ok", prompt="?")
a, b, c = (agent(lambda name=name: name, name=name) for name in "abc")


class Each(Planner):
    def plan(self, turn):
        return Done(turn.results) if turn.round else self.steps


def planner(plan, *steps, **options):
    return type("Custom", (Planner,), {"plan": lambda self, turn: plan(turn)})(*steps, **options)


def logged(calls, function):
    @functools.wraps(function)
    def logging(*args, **kwargs):
        calls.append(function.__name__ if kwargs else f"plan {args[-1].round}")
        return function(*args, **kwargs)

    return logging


@pytest.mark.parametrize(
    ("name", "answers", "output", "steps"),
    [
        ("goal", {"approved": True}, "ordered a lamp for 40", "quote buy"),
        ("blackboard", {"approved": True}, "db1: rotate the logs", "diagnose locate repair"),
        ("voting", {"moderator": "remove"}, "remove", "by_words by_links"),
        ("debate", {"ruling": 70}, "70", "seller buyer " * 3),
    ],
)
def test_an_example_repeats_nothing_after_any_crash(name, answers, output, steps, capsys):
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == output

    def build(calls):
        example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        workflow = example["build"]()
        ((_, root),) = workflow._children
        root.plan = logged(calls, root.plan)
        for step in root.steps:
            if hasattr(step, "_body"):
                step._body.function = logged(calls, step._body.function)
        return workflow

    calls = check_nothing_recorded_repeats(build, example["INPUTS"], answers=answers)
    assert [call for call in calls if not call.startswith("plan")] == steps.split() and "plan 2" in calls


def test_an_async_plan_keeps_its_state_across_a_wait(store, call):
    class Counting(Planner):
        async def plan(self, turn):
            await asyncio.sleep(0)
            turn.state.setdefault("seen", set()).add(turn.round)
            return Done(turn.state) if turn.round == 2 else [a, gate][turn.round]

    call(Workflow("w", Counting(a, gate), store=store).run, run_id="r").pending[0].complete(1)
    assert call(Workflow("w", Counting(a, gate), store=store).resume, "r").output == {"seen": {0, 1, 2}}


@pytest.mark.parametrize(
    ("around", "times"),
    [
        (lambda step: loop(step, max_iterations=2), 2),
        (lambda step: for_each("items", step, concurrency=1), 2),
        (lambda step: parallel(step, b), 1),
        (lambda step: Each(step, b), 1),
    ],
    ids=["loop", "for_each", "parallel", "planner"],
)
def test_it_recovers_inside_other_steps(around, times):
    def build(calls):
        work = agent(lambda ctx: calls.append(ctx.path), name="work")
        return Workflow("w", around(Each(work, gate, name="inner")))

    calls = check_nothing_recorded_repeats(build, {"items": [1, 2]}, beside="b", answers={"ok": 1})
    assert len(calls) == len(set(calls)) == times


def test_children_may_be_composites(store):
    children = (
        sequence(a, b, name="both"),
        for_each("items", lambda item: -item, name="each"),
        loop(c, max_iterations=2),
    )
    run = Workflow("w", Each(*children), store=store).run({"items": [1, 2]})
    assert run.output == [("both", "b"), ("each", [-1, -2]), (None, "c")]


@pytest.mark.parametrize(
    ("children", "first"), [([agent(a, name="z", renamed_from="a"), gate], "z"), ([c, gate, a], "a")]
)
def test_a_child_may_be_renamed_added_or_moved(store, children, first):
    Workflow("w", Each(a, gate), store=store).run(run_id="r").pending[0].complete(1)
    assert Workflow("w", Each(*children), store=store).resume("r").output == [(first, "a"), ("ok", 1)]


def test_removing_a_child_that_ran_must_be_accepted(store):
    Workflow("w", Each(a, gate), store=store).run(run_id="r").pending[0].complete(1)
    changed = Workflow("w", Each(gate), store=store)
    with pytest.raises(WorkflowChanged):
        changed.resume("r")
    assert changed.resume("r", accept_changes=True).output == [(None, "a"), ("ok", 1)]


def test_cancelling_undoes_each_pick_newest_first(store):
    undone = []
    book = agent(lambda ctx: ctx.iteration, name="book", compensate=lambda result: undone.append(result))
    workflow = Workflow("w", planner(lambda turn: [book, book, gate], book, gate), store=store)
    workflow.run(run_id="r")
    store.cancel("r")
    assert workflow.resume("r").status == "cancelled" and undone == [1, 0]


@pytest.mark.parametrize("retry", [None, Retry(backoff=0)])
def test_the_cap_holds_and_resuming_grants_more(store, retry):
    workflow = Workflow(
        "w", planner(lambda turn: a if turn.round < 4 else None, a, max_rounds=2, retry=retry), store=store
    )
    with pytest.raises(RunFailed, match="max_rounds=2"):
        workflow.run(run_id="r")
    assert workflow.resume("r").output == "a"


def test_a_pick_may_be_a_method_and_is_never_guessed():
    class Desk:
        def work(self):
            return 1

    desk = Desk()
    assert planner(lambda turn: None if turn.round else desk.work, desk.work)() == 1
    assert planner(lambda turn: Done(turn.results) if turn.round else a, agent(a, name="z"), a)() == [("a", "a")]
    with pytest.raises(RunFailed, match="could be any"):
        planner(lambda turn: desk.work, desk.work, agent(desk.work, name="again"))()
    with pytest.raises(RunFailed, match="none of"):
        planner(lambda turn: "nobody", a)()
