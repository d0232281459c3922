"""A new run from an earlier point of another."""

import pytest

from perdure import InvalidArgument, RunConflict, RunFailed, Workflow, agent, for_each, human, loop, parallel, sequence


@pytest.fixture
def ran():
    return []


@pytest.fixture
def step(ran):
    def step(name, **options):
        def work(ctx, tone="plain"):
            ran.append(ctx.path)
            return f"{tone} {name}"

        return agent(work, name=name, output_key=name, **options)

    return step


def test_earlier_steps_are_inherited_and_the_origin_is_untouched(any_store, step, ran, call):
    workflow = Workflow("w", step("a"), step("b"), lambda ctx: ctx.idempotency_key, store=any_store)
    origin = workflow.run(run_id="r", labels={"team": "x"}, conversation_id="c")
    journal = any_store.get("r").updated_at
    fork = call(workflow.fork, "r", "b", {"tone": "warm"}, new_id="f")
    assert (fork.scope["a"], fork.scope["b"], ran) == ("plain a", "warm b", ["a", "b", "b"])
    assert (fork.forked_from, fork.labels, fork.output != origin.output) == ("r", {"team": "x"}, True)
    assert (any_store.get("r").scope["b"], any_store.get("r").updated_at) == ("plain b", journal)
    assert workflow.fork("r", "b", {"tone": "warm"}, new_id="f").output == fork.output


@pytest.mark.parametrize(
    ("from_step", "again"),
    [("d[1]", ["inner/d[1]", "z"]), ("inner", ["inner/d[0]", "inner/d[1]", "z"]), ("z", ["z"])],
)
def test_from_inside_loops_and_nested_workflows(store, step, ran, from_step, again):
    workflow = Workflow("w", step("a"), loop(Workflow("inner", step("d")), max_iterations=2), step("z"), store=store)
    workflow.run(run_id="r")
    ran.clear()
    assert (workflow.fork("r", from_step).status, ran) == ("completed", again)


def test_a_failed_item_inside_a_branch_is_corrected(store, step):
    items = for_each("items", agent(lambda item: 6 // item, name="divide"), output_key="all", concurrency=1)
    workflow = Workflow("w", parallel(sequence(step("a"), items), step("b")), store=store)
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        workflow.run({"items": [1, 0, 3]}, run_id="r")
    assert workflow.fork("r", "divide[1]", {"item": 2}).scope["all"] == [6, 3, 2]
    assert workflow.fork("r", "a", {"items": [6]}).scope["all"] == [1]


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({}, "waiting"),
        ({"keep_answers": True}, "completed"),
        ({"keep_answers": True, "updates": {"tone": "rude"}}, "waiting"),
    ],
)
def test_a_later_answer_is_carried_only_on_request_and_to_the_same_question(store, step, options, status):
    workflow = Workflow(
        "w", human("early", prompt="?"), step("draft"), human("ok", prompt="Send {draft}?"), store=store
    )
    workflow.run(run_id="r").pending[0].complete(1)
    workflow.resume("r").pending[0].complete(True)
    fork = workflow.fork("r", "draft", **options)
    assert (fork.status, fork.scope["early"]) == (status, 1)


def test_a_fork_never_undoes_what_it_inherited(store, step):
    undone = []
    workflow = Workflow(
        "w",
        *(step(n, compensate=lambda result: undone.append(result)) for n in "ab"),
        human("ok", prompt="?"),
        store=store,
    )
    fork = workflow.fork(workflow.run().id, "b")
    store.cancel(fork.id)
    assert (workflow.resume(fork.id).status, undone) == ("cancelled", ["plain b"])


def test_an_unknown_step_or_a_taken_id_is_refused(store, step):
    Workflow("w", step("a"), store=store).run(run_id="r")
    with pytest.raises(InvalidArgument, match=r'such as ."a"'):
        store.fork("r", "typo")
    with pytest.raises(RunConflict):
        store.fork("r", "a", new_id="r")
    assert store.run_ids() == ["r"]


@pytest.mark.parametrize("from_step", ["a", "b"])
def test_a_kept_answer_also_reaches_a_question_that_was_already_open(store, from_step):
    workflow = Workflow("w", parallel(human("a", prompt="?"), human("b", prompt="?")), store=store)
    for question in workflow.run(run_id="r").pending:
        question.complete(question.id)
    workflow.resume("r")
    assert dict(workflow.fork("r", from_step, keep_answers=True).scope) == {"a": "a", "b": "b"}
    assert len(workflow.fork("r", from_step).pending) == 2
