import threading
from contextlib import suppress

import pytest

from perdure import (
    InvalidArgument,
    NoSuchRun,
    Retry,
    RunConflict,
    RunFailed,
    UnstorableValue,
    Workflow,
    agent,
    for_each,
    loop,
    set_default_store,
    when,
)
from support.failures import failure
from support.steps import gate, gives


def test_a_known_id_resumes_and_never_starts_over(any_store, call):
    calls = []
    refine = agent(lambda text: calls.append(text) or text.upper(), output_key="text")
    workflow = Workflow("w", refine, gate(), output_key="text", store=any_store)
    call(workflow.run, {"text": "a"}, run_id="r").pending[0].complete(True)
    runs = [call(workflow.run, {"text": "a"}, run_id="r"), call(workflow.run, run_id="r"), call(workflow.resume, "r")]
    assert ([run.output for run in runs], calls) == (["A"] * 3, ["a"])


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({"a": {"x": 1, "y": 2}}, {"a": {"y": 2, "x": 1}}),
        ({"a": [float("nan")]}, {"a": [-float("nan")]}),
        ({"a": {0, 8}}, {"a": {8, 0}}),
    ],
)
def test_inputs_are_compared_canonically(store, first, again):
    workflow = Workflow("w", lambda ctx: ctx.idempotency_key, store=store)
    assert workflow.run(first, run_id="r").output == workflow.run(again, run_id="r").output


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("other", {"a": [1, 2]}), ("w", {"a": [2, 1]}), ("w", {"a": (1, 2)}), ("w", {"a": [True, 2]}), ("w", {})],
)
def test_other_inputs_or_another_workflow_conflict(store, name, inputs):
    Workflow("w", gate(), store=store).run({"a": [1, 2]}, run_id="r")
    before = store.load("r", 0)
    with pytest.raises(RunConflict):
        Workflow(name, gate(), store=store).run(inputs, run_id="r")
    assert store.load("r", 0) == before


@pytest.mark.parametrize(
    "options",
    [{"run_id": ""}, {"run_id": 7}, {"run_id": "x" * 513}, {"inputs": [1]}, {"inputs": {1: 1}}, {"labels": {"a": 1}}],
)
def test_bad_arguments_start_nothing(store, options):
    with pytest.raises(InvalidArgument):
        Workflow("w", gate(), store=store).run(**options)
    assert store.runs() == []


def test_an_unknown_run_cannot_be_resumed(any_store, call):
    with pytest.raises(NoSuchRun, match="absent"):
        call(Workflow("w", gate(), store=any_store).resume, "absent")


def test_a_repeated_failure_says_that_it_is_the_recorded_one(store):
    workflow = Workflow("w", lambda absent: None, store=store)
    with pytest.raises(RunFailed, match=r"in the inputs of a new run.*then resume\('r'\)$"):
        workflow.run(run_id="r")
    with pytest.raises(RunFailed, match="this is the error that was recorded, and only resume tries"):
        workflow.run(run_id="r")


def test_only_resume_retries_a_failure(any_store, call):
    divisors = [1, 0]
    workflow = Workflow("w", gives("a", 1), agent(lambda: 1 // divisors.pop(), name="b"), store=any_store)
    error = failure(call, workflow.run, run_id="r")
    assert isinstance(error.__cause__, ZeroDivisionError) and error.run.status == "failed"
    assert "ZeroDivisionError" in failure(call, workflow.run, run_id="r").run.error.type
    run = call(workflow.resume, "r")
    assert (run.status, run.error, error.run.status) == ("completed", None, "failed")
    assert [(r.name, r.status) for r in run.history] == [("a", "completed"), ("b", "failed"), ("b", "completed")]


def test_the_history_keeps_each_value_as_it_was(store):
    live = []

    def grow(ctx):
        live.append(ctx.iteration)
        return live

    run = Workflow("w", loop(agent(grow, output_key="xs"), max_iterations=2), store=store).run()
    live.clear()
    records = [(r.path, r.result, dict(r.writes)) for r in store.get(run.id).history if r.kind == "agent"]
    assert records == [("grow[0]", [0], {"xs": [0]}), ("grow[1]", [0, 1], {"xs": [0, 1]})]


def test_each_agent_gets_its_own_copy(store):
    inputs = {"xs": [[1]]}
    run = Workflow("w", agent(lambda xs: xs[0].clear(), name="spoil"), lambda xs: xs, store=store).run(inputs)
    assert run.output == inputs["xs"] == [[1]]


class Awkward(Exception):
    def __init__(self, *, lock):
        super().__init__(lock)


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "error",
    [Awkward(lock=threading.Lock()), Unprintable(), ValueError("\0\ud800")],
    ids=["awkward", "unprintable", "surrogate"],
)
def test_any_exception_leaves_a_readable_run(store, error):
    def step():
        raise error

    assert failure(Workflow("w", step, store=store).run, run_id="r").__cause__ is error
    assert type(error).__name__ in store.get("r").error.type


@pytest.mark.parametrize("make", [object, lambda: bytes(65 << 20)], ids=["unknown", "oversized"])
def test_an_unstorable_result_is_not_retried(store, make):
    step = agent(lambda: make(), output_key="result", retry=Retry(backoff=0), on_error=lambda error, ctx: 1)
    error = failure(Workflow("w", step, store=store).run)
    assert isinstance(error.__cause__, UnstorableValue) and "result" in str(error.__cause__)
    assert len(error.run.history) == 1


def test_unstorable_inputs_start_nothing(store):
    with pytest.raises(UnstorableValue, match="client"):
        Workflow("w", gate(), store=store).run({"client": object()})
    assert store.runs() == []


@pytest.mark.parametrize("stop_at", range(12))
def test_an_interruption_at_any_step_ends_in_the_same_scope(store, stop_at):
    def execute(stop_at):
        calls = []

        def note(ctx):
            calls.append(ctx.path)
            if len(calls) - 1 == stop_at:
                raise KeyboardInterrupt
            ctx.scope.append("log", ctx.path)
            return ctx.scope["log"]

        a, b, c = map(agent(note).named, "abc")
        items = for_each("xs", loop(b, max_iterations=2), output_key="out", concurrency=1)
        workflow = Workflow(
            "w", loop(a, Workflow("inner", items), when(lambda: True, c), max_iterations=2), store=store
        )
        with suppress(KeyboardInterrupt):
            workflow.run({"xs": [1, 2]}, run_id=str(stop_at))
        return workflow.resume(str(stop_at)).scope, calls

    scope, calls = execute(None)
    assert execute(stop_at) == (scope, calls[: stop_at + 1] + calls[stop_at:])


def test_the_default_store_warns_of_a_wait_until_one_is_set(store):
    workflow = Workflow("w", gate())
    with pytest.warns(UserWarning, match="memory"):
        workflow.store.delete(workflow.run().id)
    set_default_store(store)
    try:
        assert store.get(workflow.run().id).status == "waiting"
    finally:
        set_default_store(None)
