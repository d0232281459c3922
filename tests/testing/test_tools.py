"""Crashing at one point, the clock, the scripted model, the context and the store's rules."""

import asyncio
import threading
import time
from datetime import timedelta

import pytest

from perdure import (
    InvalidArgument,
    MemoryStore,
    ModelError,
    NoSuchPending,
    Retry,
    RunBusy,
    SqlStore,
    Worker,
    Workflow,
    agent,
    human,
    sleep,
)
from perdure.testing import ScriptedModel, check_store, crash_at, make_context
from support.stores import AsyncDictStore, DictStore, FileStore


@pytest.mark.parametrize(
    ("when", "recorded", "calls"),
    [("before", "a", "abc"), ("inside", "a", "abbc"), ("before_write", "a", "abbc"), ("after_write", "ab", "abc")],
)
def test_crash_at_leaves_the_run_as_a_crash_would(any_store, when, recorded, calls):
    ran = []
    workflow = Workflow("w", *(agent(lambda ctx: ran.append(ctx.path), name=name) for name in "abc"), store=any_store)
    run = crash_at(workflow, "b", when=when)
    assert (run.status, [record.path for record in run.history]) == ("running", list(recorded))
    assert (workflow.resume(run.id).status, ran) == ("completed", list(calls))


def test_crash_at_a_step_that_never_runs_is_an_error(store):
    with pytest.raises(InvalidArgument, match=r"never came to typo.*'a'"):
        crash_at(Workflow("w", agent(lambda: 1, name="a"), store=store), "typo")


def test_the_clock_passes_sleeps_backoff_and_deadlines(any_store, perdure_clock):
    flaky = agent(lambda ctx: 1 / (ctx.attempt // 3), retry=Retry(backoff=2))
    gate = human("ok", prompt="?", timeout=timedelta(days=1), default="late")
    workflow = Workflow("w", flaky, sleep(timedelta(days=7)), gate, store=any_store)
    began, worker = perdure_clock.now(), Worker(any_store, workflow)
    run = workflow.run(run_id="r")
    assert run.history[-1].at - began >= timedelta(seconds=6)
    perdure_clock.advance(timedelta(days=6))
    assert worker.run_until_idle() == 0
    perdure_clock.advance_to(run.wake_at)
    assert worker.run_until_idle() == 1 and any_store.pending()
    perdure_clock.advance(timedelta(days=1))
    assert not any_store.pending() and workflow.resume("r").output == "late"


def test_the_clock_ends_leases(any_store, perdure_clock):
    def first():
        with pytest.raises(RunBusy):
            successor.resume("r")
        perdure_clock.advance(31)
        successor.resume("r")

    successor = Workflow("w", agent(lambda: "second", name="first"), store=any_store)
    with pytest.raises(RunBusy, match="took"):
        Workflow("w", agent(first, timeout=30), store=any_store).run(run_id="r")
    assert any_store.get("r").output == "second"


def test_the_store_fixture_is_the_default(perdure_store):
    assert perdure_store.get(Workflow("w", lambda: 1).run().id).output == 1


def test_a_scripted_model_records_its_prompts():
    model, prompt = ScriptedModel(["one", TimeoutError(), lambda messages: messages[0]["content"]]), [{"content": "?"}]
    assert model(prompt) == "one"
    with pytest.raises(TimeoutError):
        model(prompt)
    assert model(prompt) == "?"
    with pytest.raises(ModelError, match="only 3"):
        model(prompt)
    assert model.prompts == [prompt] * 4


def test_an_agent_can_be_called_with_a_context():
    @agent
    async def work(ctx):
        ctx.scope.append("log", await ctx.aonce("fetch", ctx.deps))
        return ctx.ask("n", "How many?", int) + ctx.once("more", int, "2") + ctx.attempt

    ctx = make_context({"log": [0]}, deps=lambda: 1, answers={"n": 10})
    assert (asyncio.run(work(ctx)), ctx.scope["log"]) == (13, [0, 1])
    with pytest.raises(NoSuchPending, match="answers="):
        asyncio.run(work(make_context(deps=int)))


def test_the_built_in_sql_stores_keep_the_rules(store_url):
    check_store(lambda: SqlStore(store_url))


def test_other_sound_stores_keep_the_rules(tmp_path):
    for factory in (MemoryStore, DictStore, AsyncDictStore, lambda: FileStore(tmp_path / "runs")):
        check_store(factory)


class Racy(DictStore):
    def append(self, run_id, seq, entry):
        if len(self.journals.get(run_id, ())) != seq:
            return False
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.001)
        self.journals.setdefault(run_id, []).append(entry)
        return True


def broken(**methods):
    return type("Broken", (DictStore,), methods)


@pytest.mark.parametrize(
    ("store", "rule"),
    [
        (Racy, "atomic"),
        (
            broken(append=lambda self, id, seq, entry: DictStore.append(self, id, len(self.load(id, 0)), entry)),
            "exactly seq",
        ),
        (
            broken(append=lambda self, id, seq, entry: DictStore.append(self, id.lower(), seq, entry)),
            "ids are compared",
        ),
        (broken(append=lambda self, id, seq, entry: DictStore.append(self, id, seq, entry[:65535])), "same bytes"),
        (broken(load=lambda self, id, start: sorted(DictStore.load(self, id, start))), "in order"),
        (broken(load=lambda self, id, start: self.journals[id][start:]), "unknown run.*KeyError"),
        (broken(delete=lambda self, id: self.journals.pop(id)), "delete"),
        (broken(delete=lambda self, id: None), "delete"),
    ],
)
def test_a_broken_store_is_told_the_rule(store, rule):
    with pytest.raises(AssertionError, match=rule):
        check_store(store)
