import asyncio
import contextvars
import threading
from datetime import timedelta

import pytest

from perdure import Context, InvalidArgument, MissingArgument, Retry, StepTimeout, Workflow, agent
from support.failures import failure
from support.processes import PATIENCE


def broken():
    raise ValueError("broken")


def test_sync_and_async_agents_read_by_name_and_write_their_key(store, call):
    @agent(output_key="c")
    def first(b, a, absent="default"):
        return f"{a}{b}{absent}"

    @agent(output_key="d")
    async def second(*, c, a="default"):
        return c + a

    run = call(Workflow("w", first, second, store=store).run, {"a": "1", "b": "2"})
    assert run.scope == {"a": "1", "b": "2", "c": "12default", "d": "12default1"}
    assert first("x", "y") == "yxdefault"


def test_the_context_binds_by_annotation_or_bare_name(store):
    def bare(ctx):
        return ctx.run_id

    def annotated(other: Context, ctx: str):
        return other.run_id, ctx

    run = Workflow("w", bare, annotated, store=store).run({"ctx": "key"}, run_id="r")
    assert [record.result for record in run.history] == ["r", ("r", "key")]


def test_rest_gets_the_other_keys(store):
    assert Workflow("w", lambda a, **rest: rest, store=store).run({"a": 1, "b": 2}).output == {"b": 2}


@pytest.mark.parametrize("value", [None, False, 0, "", []])
def test_an_empty_value_is_present(store, value):
    write = agent(lambda: value, name="write", output_key="x")
    read = agent(lambda x="absent": [x], name="read", optional=True)
    assert Workflow("w", write, read, store=store).run({"x": "old"}).output == [value]


def test_a_missing_argument_names_the_agent_the_key_and_the_keys_present(store):
    step = agent(lambda language: 1, name="translate", retry=Retry(backoff=0), on_error=lambda error, ctx: 2)
    error = failure(Workflow("w", step, store=store).run, {"ticket": 1})
    assert isinstance(error.__cause__, MissingArgument)
    assert all(word in str(error.__cause__) for word in ("translate", "language", "ticket"))
    assert len(error.run.history) == 1


def test_a_skipped_agent_writes_nothing_and_the_history_says_why(store):
    step = agent(lambda draft, language: "new", output_key="draft", optional=True)
    run = Workflow("w", step, store=store).run({"draft": "old"})
    assert run.scope == {"draft": "old"}
    assert [(record.status, record.missing) for record in run.history] == [("skipped", "language")]


@pytest.mark.parametrize(
    "error", [KeyError("x"), TypeError("x"), MissingArgument("x"), StopIteration(), TimeoutError()], ids=repr
)
def test_optional_hides_no_exception(store, call, error):
    def step():
        raise error

    assert failure(call, Workflow("w", agent(step, optional=True), store=store).run).__cause__ is error


def test_retry_records_each_attempt(store, call):
    def flaky(ctx):
        return broken() if ctx.attempt < 3 else "done"

    run = call(Workflow("w", agent(flaky, retry=Retry(backoff=timedelta(0))), store=store).run)
    assert [(r.status, r.attempt) for r in run.history] == [("failed", 1), ("failed", 2), ("completed", 3)]


@pytest.mark.parametrize(("on", "attempts"), [(Exception, 3), (KeyError, 1), ((KeyError, ValueError), 3)])
def test_only_listed_errors_are_retried_and_resume_brings_a_fresh_budget(store, on, attempts):
    calls = []
    step = agent(lambda: calls.append(1) or broken(), retry=Retry(backoff=0, on=on))
    workflow = Workflow("w", step, store=store)
    failure(workflow.run, run_id="r")
    assert len(calls) == attempts
    failure(workflow.resume, "r")
    assert len(calls) == 2 * attempts


def test_an_interruption_does_not_reset_the_attempts(store):
    attempts = []

    def step(ctx):
        attempts.append(ctx.attempt)
        raise KeyboardInterrupt if len(attempts) == 2 else ValueError

    workflow = Workflow("w", agent(step, retry=Retry(backoff=0)), store=store)
    with pytest.raises(KeyboardInterrupt):
        workflow.run(run_id="r")
    failure(workflow.resume, "r")
    assert attempts == [1, 2, 2, 3]


def test_a_long_backoff_parks_the_run(store):
    workflow = Workflow("w", agent(broken, retry=Retry(backoff=3600, max_backoff=3600)), store=store)
    assert workflow.run(run_id="r").status == "waiting"
    assert len(workflow.resume("r").history) == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_on_error_substitutes_once_the_attempts_are_spent(store, call, is_async):
    seen = []

    def recover(error, ctx):
        seen.append((str(error), ctx.attempt))
        return "substitute"

    async def arecover(error, ctx):
        return recover(error, ctx)

    step = agent(broken, output_key="x", retry=Retry(backoff=0), on_error=arecover if is_async else recover)
    assert call(Workflow("w", step, store=store).run).scope == {"x": "substitute"}
    assert seen == [("broken", 3)]


def test_on_error_may_raise(store):
    step = agent(broken, on_error=lambda error, ctx: 1 / 0)
    assert isinstance(failure(Workflow("w", step, store=store).run).__cause__, ZeroDivisionError)


def test_an_async_agent_that_times_out_is_cancelled_and_retried(store, call):
    cancelled = threading.Semaphore(0)

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.release()

    error = failure(call, Workflow("w", agent(hang, timeout=0.2, retry=Retry(2, backoff=0)), store=store).run)
    assert isinstance(error.__cause__, StepTimeout)
    assert [record.attempt for record in error.run.history] == [1, 2]
    assert cancelled.acquire(timeout=PATIENCE)


def test_a_blocking_run_calls_a_sync_agent_on_the_callers_thread(store):
    assert Workflow("w", lambda: threading.get_ident(), store=store).run().output == threading.get_ident()


@pytest.mark.parametrize("timeout", [None, 60])
def test_agents_see_the_callers_context_variables(store, call, timeout):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")

    async def second():
        return tenant.get()

    run = call(Workflow("w", agent(lambda: tenant.get(), timeout=timeout), second, store=store).run)
    assert [record.result for record in run.history] == ["acme", "acme"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: agent(3),
        lambda: agent(broken, timeout=-1),
        lambda: agent(broken, retry="often"),
        lambda: agent(broken, on_error="skip"),
        lambda: agent(broken, output_key=3),
        lambda: Retry(attempts=0),
        lambda: Retry(backoff=float("nan")),
        lambda: Retry(on="ValueError"),
    ],
)
def test_bad_options_are_refused_at_once(build):
    with pytest.raises(InvalidArgument):
        build()
