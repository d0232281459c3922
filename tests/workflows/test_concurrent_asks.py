import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anyio
import pytest

from perdure import (
    NoSuchPending,
    Workflow,
    agent,
)
from perdure.testing import TIMEOUT, check_recovery
from support.agents import open_questions


async def by_gather(*functions):
    return await asyncio.gather(*(function() for function in functions))


async def by_task_group(*functions):
    results = [None] * len(functions)

    async def keep(at):
        results[at] = await functions[at]()

    async with anyio.create_task_group() as group:
        for at in range(len(functions)):
            group.start_soon(keep, at)
    return results


async def by_task_group_body(first, *others):
    """The first runs in the task that holds the group."""
    results = [None]

    async def keep_others():
        results.extend(await by_gather(*others))

    async with anyio.create_task_group() as group:
        group.start_soon(keep_others)
        results[0] = await first()
    return results


async def by_gather_in_group(first, *others):
    async def gathered():
        return (await by_gather(first))[0]

    return await by_task_group_body(gathered, *others)


async def by_group_in_gather(*functions):
    return (await asyncio.gather(by_task_group_body(*functions)))[0]


async def by_wait(*functions):
    tasks = [asyncio.ensure_future(function()) for function in functions]
    await asyncio.wait(tasks)
    errors = [task.exception() for task in tasks]
    if error := next(filter(None, errors), None):
        raise error
    return [task.result() for task in tasks]


async def by_asyncio_group(*functions):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(function()) for function in functions]
    return [task.result() for task in tasks]


WAYS = [by_gather, by_task_group, by_wait] + [by_asyncio_group] * hasattr(asyncio, "TaskGroup")


def asking(ctx, id, prompt="?", **options):
    async def ask():
        return ctx.ask(id, prompt, **options)

    return ask


@pytest.mark.parametrize("together", WAYS)
def test_concurrent_asks_are_open_together(any_store, call, together):
    async def step(ctx):
        return await together(*(asking(ctx, id) for id in "abc"))

    workflow = Workflow("w", step, store=any_store)
    a, b, c = call(workflow.run, run_id="r").pending
    b.complete(2)
    assert call(workflow.resume, "r").pending == [a, c]
    a.complete(1), c.complete(3)
    run = call(workflow.resume, "r")
    assert run.output == [1, 2, 3]
    assert [record.status for record in run.history].count("asked") == 3


def test_asks_on_threads_are_open_together(store):
    def step(ctx):
        with ThreadPoolExecutor(2) as pool:
            futures = [pool.submit(ctx.ask, id, "?") for id in "abc"]
        return [future.result() for future in futures]

    workflow = Workflow("w", step, store=store)
    for question in workflow.run(run_id="r").pending:
        question.complete(question.id)
    assert workflow.resume("r").output == ["a", "b", "c"]


def test_a_task_that_asks_a_little_later_is_waited_for(store, call):
    async def step(ctx):
        async def later():
            for _ in range(50):
                await asyncio.sleep(0)
            await ctx.aonce("quote", int)
            return ctx.ask("b", "?")

        return await by_gather(asking(ctx, "a"), later)

    assert list(open_questions(call(Workflow("w", step, store=store).run))) == ["a", "b"]


@pytest.mark.parametrize(("is_gathered", "timeout"), [(True, None), (True, 1.9), (False, None)])
def test_a_task_that_needs_the_answer_does_not_hold_up_the_question(store, is_gathered, timeout):
    async def step(ctx):
        answers = asyncio.Queue()

        async def produce():
            answers.put_nowait(ctx.ask("a", "?"))

        if is_gathered:
            return (await by_gather(produce, answers.get))[1]
        task = asyncio.create_task(produce())
        task.add_done_callback(asyncio.Task.exception)
        return await answers.get()

    workflow = Workflow("w", agent(step, timeout=timeout), store=store)
    workflow.run(run_id="r").pending[0].complete(1)
    assert workflow.resume("r").output == 1


def test_each_answer_moves_its_own_task_on(store):
    paid, entries = [], []

    async def step(ctx):
        async def pay(who):
            if ctx.ask(who, "Pay?", bool):
                await ctx.aonce(f"pay {who}", paid.append, who)

        entries.append(1)
        await asyncio.gather(pay("a"), pay("b"))

    workflow = Workflow("w", step, store=store)
    workflow.run(run_id="r").pending[1].complete(True)
    for _ in range(2):
        assert list(open_questions(workflow.resume("r"))) == ["a"]
    assert (paid, len(entries)) == (["b"], 2)


def test_an_open_question_that_has_changed_is_withdrawn(store):
    prompts = {"a": "Pay 10?", "b": "Ship?"}

    async def step(ctx):
        return await by_gather(*(asking(ctx, id, prompt) for id, prompt in prompts.items()))

    workflow = Workflow("w", step, store=store)
    a, b = workflow.run(run_id="r").pending
    prompts["a"] = "Pay 9999?"
    b.complete(True)
    assert open_questions(workflow.resume("r")) == {"a#2": "Pay 9999?"}
    with pytest.raises(NoSuchPending, match="withdrawn"):
        a.complete(True)


def test_a_refused_answer_reopens_only_its_own_question(store):
    @dataclass
    class Positive:
        n: int

        def __post_init__(self):
            assert self.n > 0

    async def step(ctx):
        return await by_gather(asking(ctx, "a", answer_type=Positive), asking(ctx, "b"))

    workflow = Workflow("w", step, store=store)
    a, b = workflow.run(run_id="r").pending
    a.complete({"n": 0}), b.complete("kept")
    (again,) = workflow.resume("r").pending
    assert again.id == "a" and "Positive" in again.rejected
    again.complete({"n": 1})
    assert workflow.resume("r").output == [Positive(1), "kept"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_code_that_has_caught_a_pause_can_neither_act_nor_ask(store, is_nested):
    paid = []

    async def step(ctx):
        async def careless():
            await asyncio.gather(asking(ctx, "a")(), return_exceptions=True)
            await asyncio.gather(ctx.aonce("pay", paid.append, 1), return_exceptions=True)
            ctx.ask("b", "?")

        await (asyncio.gather(careless()) if is_nested else careless())

    assert list(open_questions(Workflow("w", step, store=store).run())) == ["a"]
    assert not paid


def test_a_task_that_fails_beside_a_question_is_logged(store, caplog):
    async def step(ctx):
        async def fail():
            await asyncio.sleep(0)
            raise OSError("could not tidy up")

        await by_gather(asking(ctx, "a"), fail)

    assert Workflow("w", step, store=store).run().status == "waiting"
    assert "could not tidy up" in caplog.text


def test_concurrent_asks_recover_from_a_crash_anywhere():
    async def step(ctx):
        async def ask(id, **options):
            return await ctx.aonce(id, str.upper, id), ctx.ask(id, "?", **options)

        return await asyncio.gather(ask("a"), ask("b", timeout=60, default=0), ask("c"))

    check_recovery(lambda: Workflow("w", step), answers={"a": 1, "b": TIMEOUT, "c": 3})


def test_a_fork_keeps_the_answers_to_concurrent_asks(store):
    async def step(ctx):
        return await by_gather(asking(ctx, "a"), asking(ctx, "b"))

    workflow = Workflow("w", step, store=store)
    for question in workflow.run(run_id="r").pending:
        question.complete(question.id)
    workflow.resume("r")
    assert workflow.fork("r", from_step="step", keep_answers=True).output == ["a", "b"]


@pytest.mark.parametrize("together", [*WAYS, by_task_group_body, by_gather_in_group, by_group_in_gather])
@pytest.mark.parametrize("outcome", ["returns", "raises"])
def test_an_effect_under_way_is_recorded_before_the_pause(any_store, call, together, outcome):
    effects = []

    async def step(ctx):
        began, asked, is_open = asyncio.Event(), asyncio.Event(), True

        async def effect():
            effects.append(1)
            began.set()
            await asked.wait()
            for _ in range(50):
                await asyncio.sleep(0)
            assert is_open, "the agent has closed its client"
            if outcome == "raises":
                raise LookupError("gone")
            return "done"

        async def act():
            try:
                return await ctx.aonce("effect", effect)
            except LookupError as error:
                return str(error)

        async def ask():
            if not effects:
                await began.wait()
            asked.set()
            return ctx.ask("ok", "?")

        try:
            return await together(act, ask)
        finally:
            is_open = False

    workflow = Workflow("w", step, store=any_store)
    call(workflow.run, run_id="r").pending[0].complete(True)
    assert call(workflow.resume, "r").output == ["done" if outcome == "returns" else "gone", True]
    assert effects == [1]


def test_an_effect_outlasts_a_sync_agents_own_loop(store):
    effects = []

    async def effect():
        effects.append(1)
        for _ in range(50):
            await asyncio.sleep(0)

    async def main(ctx):
        return await asyncio.gather(ctx.aonce("effect", effect), asking(ctx, "ok")())

    workflow = Workflow("w", lambda ctx: asyncio.run(main(ctx)), store=store)
    workflow.run(run_id="r").pending[0].complete(True)
    assert (workflow.resume("r").output, effects) == ([None, True], [1])


def test_an_effect_on_a_thread_is_recorded_before_the_pause(any_store, call):
    effects, began, left, pool = [], threading.Event(), threading.Event(), ThreadPoolExecutor()

    def effect():
        effects.append(1)
        began.set()
        assert left.wait(30)

    def step(ctx):
        future = pool.submit(ctx.once, "effect", effect)
        assert began.wait(30)
        try:
            return ctx.ask("ok", "?"), future.result()
        finally:
            left.set()

    workflow = Workflow("w", step, store=any_store)
    with pool:
        run = call(workflow.run, run_id="r")
        assert [checkpoint.name for checkpoint in run.checkpoints] == ["effect"]
        run.pending[0].complete(True)
        assert (call(workflow.resume, "r").output, effects) == ((True, None), [1])


def test_a_timeout_ends_the_wait_for_an_effect(store, call):
    cancelled = threading.Event()

    async def forever():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def step(ctx):
        await asyncio.gather(ctx.aonce("effect", forever), asking(ctx, "ok")())

    timed = agent(step, timeout=0.3, on_error=lambda error: type(error).__name__)
    assert call(Workflow("w", timed, store=store).run).output == "StepTimeout"
    assert cancelled.wait(30)
