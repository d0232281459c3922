"""What a step costs in Python, counted and not timed."""

import asyncio
import functools
import gc
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Optional

import pytest
from pydantic import Field

import perdure
from perdure import Context, MissingArgument, RunFailed, Scope, Workflow, agent
from perdure._calls import callback


@dataclass
class Order:
    id: int


async def plain():
    return 1


async def with_arguments(number, unit="kg"):
    return [number, unit]


def sync(number):
    return Order(number)


def with_context(ctx):
    ctx.scope["seen"] = ctx.once("one", lambda: 1)


def line(function, length, store):
    return Workflow("w", *(agent(function, name=f"s{n}", output_key="out") for n in range(length)), store=store)


def per_step(measure, function, store):
    """The difference between a long run and a short one leaves out what a run costs."""
    short, long = (measure(line(function, length, store)) for length in (5, 25))
    return {key: count for key in long if (count := round((long[key] - short[key]) / 20))}


def own_calls(workflow):
    """Perdure's functions that a run calls, by name."""
    counts = Counter()

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(perdure.__path__[0]):
            counts[frame.f_code.co_name] += 1

    async def main():
        await workflow.arun({"number": 1})
        sys.setprofile(count)
        try:
            await workflow.arun({"number": 1})
        finally:
            sys.setprofile(None)

    asyncio.run(main())
    # These are called once for a whole batch of steps, or by the clock.
    return Counter({name: n for name, n in counts.items() if name not in ("_receive", "_route", "_deliver", "_tick")})


def test_a_plain_async_step_makes_two_calls_of_ours_and_one_more_for_its_arguments(store):
    assert per_step(own_calls, plain, store) == {"on_task": 1, "perform": 1}
    assert per_step(own_calls, with_arguments, store) == {"on_task": 1, "perform": 1, "read": 1}


@pytest.mark.parametrize("function", [plain, with_arguments, sync, with_context])
def test_a_step_leaves_no_cyclic_garbage(store, call, function):
    def left_by_one_run(workflow):
        gc.collect()
        gc.disable()
        try:
            call(workflow.run, {"number": 1})
            return gc.collect()
        finally:
            gc.enable()

    def garbage(workflow):
        call(workflow.run, {"number": 1})
        # Other threads of this process can add to a count, but what the steps leave is in every one.
        return Counter(objects=min(left_by_one_run(workflow) for _ in range(3)))

    assert per_step(garbage, function, store) == {}


@pytest.mark.parametrize("function", [plain, with_arguments, sync, with_context])
def test_only_a_step_that_asks_gets_a_context_and_a_scope(store, call, function, monkeypatch):
    def counting(init):
        return lambda self, *arguments: made.append(type(self)) or init(self, *arguments)

    made = []
    for cls in (Context, Scope):
        monkeypatch.setattr(cls, "__init__", counting(cls.__init__))
    call(line(function, 1, store).run, {"number": 1})
    assert made == ([Context, Scope] if function is with_context else [])


@pytest.mark.parametrize("function", [with_arguments, sync, with_context])
def test_a_signature_is_read_when_the_workflow_is_built_and_never_again(store, function, monkeypatch):
    workflow = line(function, 1, store)
    monkeypatch.setattr(callback, "callables", None)
    assert workflow.run({"number": 1}).status == "completed"


@pytest.mark.parametrize("annotation", ["Later", Optional["Later"]])  # noqa: F821
def test_an_annotation_may_name_a_class_that_is_defined_after_the_workflow(store, monkeypatch, annotation):
    def step(context=None):
        return context.path

    step.__annotations__["context"] = annotation
    workflow = Workflow("w", step, store=store)
    monkeypatch.setitem(globals(), "Later", Context)
    assert workflow.run().output == "step"


async def return_awaitable():
    (done := asyncio.get_running_loop().create_future()).set_result(1)
    return done


def checked(number: Annotated[int, Field(gt=0)]):
    return number


@pytest.mark.parametrize("path", ["short", "long"])
@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (with_arguments, {"number": Order(1)}, [Order(1), "kg"]),
        (with_arguments, {"number": 1, "unit": None, "other": 2}, [1, None]),
        (with_arguments, {"unit": "g"}, MissingArgument),
        (sync, {"number": 1}, Order(1)),
        (lambda: with_arguments(1), {}, [1, "kg"]),
        (return_awaitable, {}, perdure.UnstorableValue),
        (lambda: next(iter(())), {}, StopIteration),
        (lambda: [0, object()], {}, perdure.UnstorableValue),
        (checked, {"number": 0}, perdure.InvalidArgument),
    ],
)
def test_the_short_path_ends_as_the_long_one_does(store, call, monkeypatch, path, function, inputs, expected):
    if path == "long":
        monkeypatch.setattr(perdure.Agent, "_plain_agent", lambda self: None)
    try:
        outcome = call(Workflow("w", function, store=store).run, inputs).output
    except RunFailed as failed:
        outcome = type(failed.__cause__)
    assert outcome == expected


def test_a_decorator_gets_the_arguments_in_the_order_of_the_signature(store):
    names = functools.wraps(with_arguments)(lambda *args, **kwargs: list(kwargs))
    assert Workflow("w", names, store=store).run({"number": 1}).output == ["number", "unit"]


def test_the_scope_of_a_context_that_outlives_its_call_cannot_be_listed(store):
    kept = []
    Workflow("w", lambda ctx: kept.append(ctx), store=store).run({"number": 1})
    with pytest.raises(perdure.ContextRevoked):
        dict(kept[0].scope)


def test_an_optional_agent_is_skipped_without_reading_its_other_arguments(store):
    step = agent(lambda gone, absent: None, optional=True)
    run = Workflow("w", step, store=store).run({"gone": perdure.Opaque("no.Such", {})})
    assert run.history[0].status == "skipped"
