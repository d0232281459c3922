import pytest

from perdure import (
    InvalidArgument,
    InvalidWorkflow,
    LoopExhausted,
    MemoryStore,
    MissingArgument,
    NoMatchingCase,
    Workflow,
    agent,
    loop,
    sequence,
    switch,
    when,
)
from support.failures import failure
from support.steps import gate, gives


@agent(output_key="n")
def bump(n):
    return n + 1


def test_sequences_nest_in_order(store):
    step = agent(lambda ctx: ctx.scope.append("log", ctx.path))
    a, b, c, d = map(step.named, "abcd")
    assert Workflow("w", a, sequence(b, sequence(c)), d, store=store).run().scope["log"] == list("abcd")


@pytest.mark.parametrize(
    ("options", "n"),
    [
        ({"until": lambda n: n >= 3}, 4),
        ({"until": lambda n: n >= 3, "check": "step"}, 3),
        ({"until": lambda: True}, 2),
        ({"until": lambda n: n == 4, "max_iterations": 2}, 4),
        ({}, 20),
        ({"until": lambda absent: True, "max_iterations": 3, "on_exhausted": "continue"}, 6),
    ],
)
def test_when_a_loop_ends(store, options, n):
    assert Workflow("w", loop(bump, bump.named("again"), **options), store=store).run({"n": 0}).scope["n"] == n


def test_an_exhausted_loop_never_lets_the_run_go_on(store):
    workflow = Workflow("w", loop(bump, until=lambda: False, max_iterations=2), gives("send", 1, "sent"), store=store)
    assert isinstance(failure(workflow.run, {"n": 0}, run_id="r").__cause__, LoopExhausted)
    assert "sent" not in failure(workflow.resume, "r").run.scope


@pytest.mark.parametrize(("flag", "expected"), [(True, "yes"), ([0], "yes"), (False, "no"), (None, "no")])
def test_when_takes_one_side(store, call, flag, expected):
    async def predicate(flag, ctx):
        return flag

    step = when(predicate, gives("a", 1, "yes"), otherwise=gives("b", 1, "no"))
    assert set(call(Workflow("w", step, store=store).run, {"flag": flag}).scope) == {"flag", expected}


@pytest.mark.parametrize("selector", ["kind", lambda kind: kind], ids=["key", "function"])
@pytest.mark.parametrize(
    ("kind", "expected"), [("1", "text"), (1, "number"), (None, "none"), ("?", "other"), ([], "other")]
)
def test_switch_takes_one_branch(store, selector, kind, expected):
    cases = {value: gives(name, 1, name) for value, name in [("1", "text"), (1, "number"), (None, "none")]}
    step = switch(selector, cases, default=gives("other", 1, "other"))
    assert set(Workflow("w", step, store=store).run({"kind": kind}).scope) == {"kind", expected}


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (switch("n", {1: bump}), NoMatchingCase),
        (switch("absent", {1: bump}), MissingArgument),
        (when(lambda absent: True, bump), MissingArgument),
        (when(lambda n: 1 / n, bump), ZeroDivisionError),
        (loop(bump, until=lambda: {}["x"]), KeyError),
    ],
)
def test_a_decision_that_cannot_be_made_fails_the_run(store, step, cause):
    assert isinstance(failure(Workflow("w", step, store=store).run, {"n": 0}).__cause__, cause)


@pytest.mark.parametrize(
    "build",
    [
        lambda decide: [when(decide, gate())],
        lambda decide: [switch(decide, {True: gate(), False: bump})],
        lambda decide: [loop(bump, until=decide), gate()],
        lambda decide: [when(lambda: not decide(), bump), gate()],
    ],
    ids=["when", "switch", "loop", "untaken"],
)
def test_a_decision_is_made_once(store, build):
    calls = []
    workflow = Workflow("w", *build(lambda: calls.append(1) or len(calls) == 1), store=store)
    workflow.run({"n": 0}, run_id="r").pending[0].complete(True)
    assert (workflow.resume("r").status, calls) == ("completed", [1])


def test_a_nested_workflow_shares_its_parents_scope_and_store(store):
    other = MemoryStore()
    inner = Workflow("inner", bump, store=other)
    with pytest.warns(UserWarning, match="a run has one store"):
        run = Workflow("w", bump, inner, inner.named("again"), store=store).run({"n": 0})
    assert (run.output, other.runs()) == (3, [])
    assert [r.path for r in run.history if r.kind == "agent"] == ["bump", "inner/bump", "again/bump"]


@pytest.mark.parametrize(("key", "output"), [(None, 2), ("x", 1), ("absent", None)])
def test_the_output_is_a_key_or_the_last_result(store, key, output):
    steps = gives("a", 1, "x"), gives("b", 2), when(lambda: False, bump)
    assert Workflow("w", *steps, output_key=key, store=store).run().output == output


@pytest.mark.parametrize(
    "steps", [(bump, bump), (bump, loop(bump)), (gate(), gate()), (gate("bump"), bump), (loop(loop(bump)), bump)]
)
def test_a_name_is_unique_in_a_workflow(steps):
    with pytest.raises(InvalidWorkflow, match="name"):
        Workflow("w", *steps)


@pytest.mark.parametrize("name", ["", "a/b", "a[0]", "x" * 201, 3])
def test_bad_names_are_refused(name):
    with pytest.raises(InvalidArgument):
        Workflow("w", bump.named(name))


@pytest.mark.parametrize(
    "options", [{"max_iterations": 0}, {"check": "never"}, {"on_exhausted": "stop"}, {"until": "n"}]
)
def test_bad_loop_options_are_refused(options):
    with pytest.raises(InvalidArgument):
        Workflow("w", loop(bump, **options))
