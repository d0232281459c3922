"""What a step costs in Python, counted and not timed."""

import asyncio
import gc
import sys
from collections import Counter
from dataclasses import dataclass
from typing import Annotated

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
    return Counter({name: n for name, n in counts.items() if name not in ("_receive", "_sort", "_deliver", "_tick")})


def test_a_plain_async_step_makes_two_calls_of_ours_and_one_more_for_its_arguments(store):
    assert per_step(own_calls, plain, store) == {"on_task": 1, "perform": 1}
    assert per_step(own_calls, with_arguments, store) == {"on_task": 1, "perform": 1, "read": 1}


@pytest.mark.parametrize("function", [plain, with_arguments, sync, with_context])
def test_a_step_leaves_no_cyclic_garbage(store, call, function):
    def garbage(workflow):
        call(workflow.run, {"number": 1})
        gc.collect()
        gc.disable()
        try:
            call(workflow.run, {"number": 1})
            return Counter(objects=gc.collect())
        finally:
            gc.enable()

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


def test_an_annotation_may_name_a_class_that_is_defined_after_the_workflow(store, monkeypatch):
    def step(context: "Later"):  # noqa: F821
        return context.path

    workflow = Workflow("w", step, store=store)
    monkeypatch.setitem(globals(), "Later", Context)
    assert workflow.run().output == "step"


def test_the_short_path_binds_as_the_long_one_does(store, call):
    def outcome(function, inputs, **options):
        try:
            run = call(Workflow("w", agent(function, **options), store=store).run, inputs)
        except RunFailed as failed:
            return type(failed.__cause__)
        return run.history[0].status, run.output

    def checked(number: Annotated[int, Field(gt=0)]):
        return number

    assert outcome(with_arguments, {"number": Order(1)}) == ("completed", [Order(1), "kg"])
    assert outcome(with_arguments, {"number": 1, "unit": None, "other": 2}) == ("completed", [1, None])
    assert outcome(with_arguments, {"unit": "g"}) is MissingArgument
    assert outcome(with_arguments, {"unit": "g"}, optional=True) == ("skipped", None)
    assert outcome(lambda: next(iter(())), {}) is StopIteration
    assert outcome(lambda: [0, object()], {}) is perdure.UnstorableValue
    assert outcome(checked, {"number": 0}) is perdure.InvalidArgument
