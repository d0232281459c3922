import random

import pytest
from pydantic import BaseModel

from perdure import Workflow, agent, for_each, loop, parallel, sequence
from perdure.testing import crash_at
from support.steps import gate

SIZE, COUNT = 2000, 100


def text(seed, size=SIZE):
    return random.Random(seed).randbytes(size)


def stored(store, run):
    return sum(map(len, store.load(run.id, 0)))


def appends(ctx):
    ctx.scope.append("log", text(ctx.iteration))


@agent(output_key="log")
def returns(log, ctx):
    return [*log, text(ctx.iteration)]


def assigns(ctx):
    ctx.scope["log"] += [text(ctx.iteration)]


@pytest.mark.parametrize("step", [appends, returns, assigns], ids=["appends", "returns", "assigns"])
@pytest.mark.parametrize("wrap", [sequence, lambda step: parallel(step, lambda: None)], ids=["sequence", "parallel"])
def test_a_growing_list_is_stored_as_its_new_items(store, step, wrap):
    run = Workflow("w", loop(wrap(step), max_iterations=COUNT), output_key="log", store=store).run({"log": []})
    assert run.output == [text(n) for n in range(COUNT)]
    assert stored(store, run) < 1.5 * SIZE * COUNT


@pytest.mark.parametrize(
    "step", [lambda big: len(big), agent(lambda big: big, output_key="big")], ids=["read", "rewritten"]
)
def test_an_unchanged_value_is_stored_once(store, step):
    run = Workflow("w", loop(step, max_iterations=20), store=store).run({"big": text(0, 100_000)})
    assert stored(store, run) < 150_000


def test_items_do_not_copy_the_scope(store):
    workflow = Workflow("w", for_each("xs", lambda item: len(item), output_key="out"), store=store)
    assert stored(store, workflow.run({"xs": [text(n) for n in range(COUNT)]})) < 2.5 * SIZE * COUNT


def test_a_list_keeps_growing_by_its_new_items_across_resumes(store):
    workflow = Workflow("w", loop(returns, gate(), max_iterations=20), store=store)
    while (run := workflow.run({"log": []}, run_id="r")).pending:
        run.pending[0].complete(True)
    assert stored(store, run) < 1.5 * SIZE * 20


def test_polling_a_waiting_run_stores_nothing(store):
    workflow = Workflow("w", gate(), store=store)
    before = stored(store, workflow.run(run_id="r"))
    assert [stored(store, workflow.resume("r")) for _ in range(3)] == [before] * 3


@pytest.mark.parametrize("after", [[1], [], [True, 2, 3], [1.0, 2, 3], [2, 1, 3], (1, 2, 3)])
def test_a_list_that_did_not_just_grow_is_stored_exactly(store, after):
    run = Workflow("w", agent(lambda: after, output_key="xs"), store=store).run({"xs": [1, 2]})
    assert repr(store.get(run.id).scope["xs"]) == repr(after)


class Chat(BaseModel):
    turns: int = 0
    messages: list[bytes] = []
    title: str = "A chat"


def entries(count, size=200):
    return {f"k{n}": text(n, size) for n in range(count)}


# Each starts from its first member, and the second adds 200 bytes to it.
SHAPES = {
    "dict": ({}, lambda old, n: {**old, f"k{n}": text(n, 200)}),
    "alike items": ({}, lambda old, n: {**old, f"k{n}": "v" * 200}),
    "lists in a dict": (
        {"a": [], "b": []},
        lambda old, n: {"a": [*old["a"], text(n, 100)], "b": [text(-n, 100), *old["b"]]},
    ),
    "model": (Chat(), lambda old, n: Chat(turns=n, messages=[*old.messages, text(n, 200)])),
    "text": ("", lambda old, n: old + text(n, 100).hex()),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_growing_value_is_stored_as_its_changes(shape):
    (first, grow), count = SHAPES[shape], 300
    step = agent(lambda value, ctx: grow(value, ctx.iteration), name="grow", output_key="value")
    workflow = Workflow("w", loop(step, max_iterations=count))
    run = workflow.store.get(workflow.run({"value": first}).id)
    assert stored(workflow.store, run) < 2.5 * 200 * count
    expected = first
    for n, record in enumerate(run.history):
        expected = grow(expected, n)
        assert record.result == expected
    assert (n, run.scope["value"]) == (count - 1, expected)


def sets(name, key="d", **options):
    return agent(lambda ctx: {**ctx.scope[key], name: ctx.path}, name=name, output_key=key, **options)


def formats(store, run_id):
    return {entry[0] for entry in store.load(run_id, 0)}


@pytest.mark.parametrize(
    ("after", "expected"),
    [(entries(101), {1, 2}), (text(0, 20_000), {1}), (entries(5), {1})],
    ids=["changed", "rewritten", "small"],
)
def test_only_a_large_value_that_changes_in_part_needs_format_2(store, after, expected):
    run = Workflow("w", agent(lambda: after, output_key="d"), store=store).run({"d": entries(100)})
    assert (store.get(run.id).scope["d"], formats(store, run.id)) == (after, expected)


def test_each_lane_changes_its_own_version_of_a_value(store):
    big = entries(100)
    workflow = Workflow(
        "w",
        parallel(sequence(sets("a"), sets("b")), sets("c", key="e")),
        for_each("xs", sets("item"), output_key="versions"),
        sets("last"),
        store=store,
    )
    workflow.start({"d": big, "e": big, "xs": [0, 1]}, run_id="r")
    crash_at(workflow, "b", run_id="r")
    workflow.resume("r")
    scope, merged = store.get("r").scope, big | {"a": "a", "b": "b"}
    assert (scope["d"], scope["e"]) == (merged | {"last": "last"}, big | {"c": "c"})
    assert scope["versions"] == [merged | {"item": f"item[{n}]"} for n in (0, 1)]
    assert stored(store, store.get("r")) < 3 * 200 * 100


def test_a_fork_changes_the_value_that_it_was_given(store):
    big, other = entries(100), entries(100, size=201)
    workflow = Workflow("w", sets("a"), sets("b"), sets("c"), store=store)
    workflow.run({"d": big}, run_id="r")
    store.fork("r", "b", {"d": other}, new_id="updated")
    workflow.resume("updated")
    store.fork("updated", "c", new_id="again")
    workflow.resume("again")
    for run_id in ("updated", "again"):
        run = store.get(run_id)
        assert (run.history[0].result, run.scope["d"]) == (big | {"a": "a"}, other | {"b": "b", "c": "c"})
        assert store.load(run_id, 0)[0][0] == 2


def test_an_undo_gets_the_version_that_its_step_wrote(store):
    big, undone = entries(100), []
    steps = [sets(name, compensate=lambda result: undone.append(result)) for name in "ab"]
    workflow = Workflow("w", *steps, gate(), store=store)
    store.cancel(workflow.run({"d": big}, run_id="r").id)
    assert workflow.resume("r").status == "cancelled"
    assert undone == [big | {"a": "a", "b": "b"}, big | {"a": "a"}]


def test_a_step_sets_a_list_and_appends_to_it(store):
    def step(ctx):
        ctx.scope["log"] = [ctx.iteration, *ctx.scope["log"][1:]]
        ctx.scope.append("log", text(ctx.iteration))

    run = Workflow("w", loop(step, max_iterations=30), store=store).run({"log": [None]})
    assert store.get(run.id).scope["log"] == [29, *map(text, range(30))]
    assert stored(store, run) < 1.5 * SIZE * 30
