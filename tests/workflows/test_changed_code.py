import dataclasses

import pytest

from perdure import (
    NoSuchPending,
    RunFailed,
    Workflow,
    WorkflowChanged,
    agent,
    for_each,
    human,
    loop,
    sequence,
    switch,
    when,
)
from support.steps import gate


def step(name, **options):
    return agent(lambda ctx: ctx.scope.append("log", name), name=name, **options)


a, b, c, new = map(step, ["a", "b", "c", "new"])


@pytest.fixture
def flow(store):
    """Builds new code for the run "r", which has done a and b and waits before c."""
    Workflow("w", a, b, gate(), c, store=store).run(run_id="r")
    return lambda *steps, **options: Workflow("w", *steps, store=store, **options)


def finish(workflow, **options):
    for question in workflow.resume("r", **options).pending:
        question.complete(True)
    run = workflow.resume("r")
    assert run.status == "completed"
    return run.scope["log"]


CHANGES = {
    "gone": ([a, gate(), c], '"b"'),
    "reordered": ([b, a, gate(), c], '"[ab]"'),
    "moved past the gate": ([a, gate(), b, c], '"(b|ok)"'),
    "moved into a loop": ([a, loop(b), gate(), c], "b"),
    "moved into a workflow": ([a, Workflow("inner", b), gate(), c], '"b"'),
    "another kind": ([a, gate("b"), gate(), c], '"b"'),
    "gate gone": ([a, b, c], '"ok"'),
    "gate now an agent": ([a, b, step("ok"), c], '"ok"'),
    "new first": ([new, a, b, gate(), c], '"new"'),
    "new before the gate": ([a, b, new, gate(), c], '"new"'),
    "later step moved up": ([a, b, c, gate()], '"c"'),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_past_is_refused_and_nothing_changes(flow, store, call, change):
    steps, named = CHANGES[change]
    workflow, before = flow(*steps), store.load("r", 0)
    assert [changed.run_id for changed in call(workflow.check)] == ["r"]
    for method in (workflow.resume, workflow.run):
        with pytest.raises(WorkflowChanged, match=named):
            call(method, run_id="r")
    assert store.load("r", 0) == before


@pytest.mark.parametrize(
    ("steps", "log"),
    [
        ([agent(lambda: 1 / 0, name="a"), b, gate(), c], "a b c"),
        ([a, b, gate(), new, c], "a b new c"),
        ([a, b, gate()], "a b"),
        ([step("x", renamed_from="a"), b, gate(), c], "a b c"),
        ([a, step("x", renamed_from=["y", "b"]), gate(), c], "a b c"),
        ([a, b, gate("approved", renamed_from="ok"), c], "a b c"),
    ],
)
def test_edited_bodies_later_steps_and_declared_renames_just_work(flow, steps, log):
    assert flow(*steps).check() == []
    assert finish(flow(*steps)) == log.split()


@pytest.mark.parametrize(
    ("old", "renamed"),
    [
        (Workflow("old", a, gate()), Workflow("inner", a, gate(), renamed_from="old")),
        (when(lambda: True, a, gate()), when(lambda: False, step("x", renamed_from="a"), gate())),
        (
            loop(a, gate(), max_iterations=1, name="old"),
            loop(a, gate(), max_iterations=1, name="x", renamed_from="old"),
        ),
    ],
    ids=["workflow", "first leaf", "loop"],
)
def test_composites_can_be_renamed(store, old, renamed):
    Workflow("w", old, store=store).run(run_id="r")
    assert finish(Workflow("w", renamed, store=store)) == ["a"]


def test_a_step_moved_to_the_other_side_of_a_decision_is_refused(store):
    Workflow("w", when(lambda: True, a, otherwise=b, name="choice"), gate(), store=store).run(run_id="r")
    with pytest.raises(WorkflowChanged):
        Workflow("w", when(lambda: True, b, otherwise=a, name="choice"), gate(), store=store).resume("r")


def test_reordering_cases_keeps_the_branch_taken(store):
    first = sequence(gate(), a)
    Workflow("w", switch("k", {1: first, 2: b}, name="route"), store=store).run({"k": 1}, run_id="r")
    assert finish(Workflow("w", switch("k", {2: b, 1: first}, name="route"), store=store)) == ["a"]


def test_a_step_that_only_failed_can_be_replaced(store):
    with pytest.raises(RunFailed):
        Workflow("w", a, lambda: 1 / 0, store=store).run(run_id="r")
    assert finish(Workflow("w", a, b, store=store)) == ["a", "b"]


def test_a_finished_run_is_left_alone(flow):
    log = finish(flow(a, b, gate(), c))
    assert flow(new).check() == []
    assert flow(new).run(run_id="r").scope["log"] == log


def test_a_run_is_pinned_to_its_version(store):
    first, second = (Workflow("w", s, gate(), store=store, version=v) for s, v in [(a, "1"), (b, "2")])
    first.run(run_id="r")
    assert second.check() == []
    with pytest.raises(WorkflowChanged, match="version"):
        second.resume("r")
    assert finish(first) == ["a"]


@pytest.mark.parametrize(
    "change", ["gone", "reordered", "moved past the gate", "gate gone", "new first", "new before the gate"]
)
def test_accepting_keeps_writes_repeats_nothing_and_skips_new_steps(flow, store, change):
    assert finish(flow(*CHANGES[change][0]), accept_changes=True) == ["a", "b", "c"]
    assert [record.status for record in store.get("r").history].count("changes_accepted") == 1


def test_accepting_withdraws_a_removed_question(flow, store):
    flow(a, b, gate("other")).resume("r", accept_changes=True)
    assert [question.id for question in store.pending()] == ["other"]
    with pytest.raises(NoSuchPending):
        store.complete("r", "ok", True)


def test_accepting_one_change_does_not_accept_the_next(flow):
    flow(a, gate(), c).resume("r", accept_changes=True)
    with pytest.raises(WorkflowChanged, match="new"):
        flow(a, new, gate(), c).resume("r")


def test_a_value_that_no_longer_fits_its_class_is_refused(store):
    def define(field):
        cls = dataclasses.make_dataclass("ChangedOrder", [(field, int)])
        cls.__module__ = __name__

        def read(order):
            return order

        read.__annotations__ = {"order": cls}
        return cls, Workflow("w", gate(), read, store=store)

    cls, old = define("total")
    old.run({"order": cls(1)}, run_id="r").pending[0].complete(True)
    (_, changed), before = define("amount"), store.load("r", 0)
    assert [run.run_id for run in changed.check()] == ["r"]
    with pytest.raises(WorkflowChanged, match="ChangedOrder"):
        changed.resume("r")
    assert store.load("r", 0) == before


def noting(ran, name, key=None):
    return agent(lambda: ran.append(name) or name, name=name, output_key=key)


def test_a_new_first_step_does_not_reopen_an_unnamed_composites_decision(store):
    ran, choices = [], iter([True, False])

    def build(*first):
        gated = when(lambda: next(choices), *first, human("ok", prompt="?"), otherwise=noting(ran, "auto"))
        return Workflow("w", gated, noting(ran, "pay"), store=store)

    build().run(run_id="r")
    assert build(noting(ran, "note")).resume("r", accept_changes=True).status == "waiting"
    assert ran == []


def test_a_branch_that_was_not_taken_can_be_edited(store):
    def build(*steps):
        return Workflow("w", when(lambda: False, *steps, noting([], "send")), human("ok", prompt="?"), store=store)

    build().run(run_id="r")
    assert build(noting([], "log")).check() == []


def test_items_keep_their_writes_when_a_first_step_is_added(store):
    ran = []

    def build(*first):
        steps = [*first, noting(ran, "pay", "paid"), human("ok", prompt="?"), agent(lambda paid: paid, name="use")]
        return Workflow("w", for_each("items", steps), store=store)

    for question in build().run({"items": [1, 2]}, run_id="r").pending:
        question.complete(True)
    assert build(noting(ran, "new")).resume("r", accept_changes=True).output == ["pay", "pay"]
    assert ran == ["pay", "pay"]


def test_a_step_that_moved_into_a_nested_workflow_is_found_by_its_old_path(store):
    ran = []
    pay, gate = noting(ran, "pay"), human("ok", prompt="?")
    Workflow("w", pay, gate, store=store).run(run_id="r")
    inner = Workflow("billing", pay.named("pay", renamed_from="/pay"))
    assert Workflow("w", inner, gate, store=store).resume("r", accept_changes=True).status == "waiting"
    assert ran == ["pay"]
