import random

import pytest

from perdure import Workflow, agent, for_each, human, loop, parallel, sequence


def gate(key="ok", **options):
    return human(key, prompt="Go on?", **options)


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
