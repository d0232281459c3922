"""An exception from the user's code that is neither raised nor recorded is logged."""

import asyncio
import logging
import threading
from functools import partial
from queue import SimpleQueue

import pytest

from perdure import LlmAgent, MemoryStore, NoSuchRun, Retry, RunFailed, Worker, Workflow, agent
from support.processes import eventually
from support.stores import DictStore
from support.waiting import Latch


@pytest.fixture
def next_message():
    """Waits for what another thread logs. The record goes no further, or it could reach the next test's `caplog`."""
    logger, records = logging.getLogger("perdure"), SimpleQueue()
    logger.addFilter(records.put)
    yield lambda: records.get(timeout=60).getMessage()
    logger.removeFilter(records.put)


def raise_after_timeout(run, error):
    """Calls `run` with a function that outlasts its timeout, and then has that function raise `error` once.

    A call that times out before its thread starts is dropped, so `run` is repeated until one has begun.
    """
    has_begun, may_raise, is_first = threading.Event(), Latch(), threading.Lock()

    def slow(messages=None):
        has_begun.set()
        may_raise.hold()
        if is_first.acquire(blocking=False):
            raise error

    def times_out_after_beginning():
        with pytest.raises(RunFailed, match="StepTimeout"):
            run(slow)
        return has_begun.is_set()

    eventually(times_out_after_beginning)
    may_raise.release()


def logged(caplog):
    return [record.exc_info[1] for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("driver", ["caller", "worker"])
def test_a_step_that_fails_after_its_run_was_cancelled(store, caplog, driver):
    error = ConnectionError("the payment may have gone through")

    def pay(ctx):
        store.cancel(ctx.run_id)
        raise error

    workflow = Workflow("w", agent(pay, compensate=lambda result: None), store=store)
    run = workflow.start()
    workflow.resume(run.id) if driver == "caller" else Worker(store, workflow).run_until_idle()
    assert store.get(run.id).status == "cancelled" and logged(caplog) == [error]


def test_a_step_that_fails_after_its_run_was_deleted(store, caplog):
    def pay(ctx):
        store.delete(ctx.run_id)
        raise ConnectionError("lost")

    with pytest.raises(NoSuchRun):
        Workflow("w", pay, store=store).run()
    assert [str(error) for error in logged(caplog)] == ["lost"]


@pytest.mark.parametrize("where", ["agent", "model"])
def test_a_thread_that_raises_after_its_timeout(next_message, where):
    def run(slow):
        step = agent(slow, timeout=0.2) if where == "agent" else LlmAgent("a", slow, "?", timeout=0.2)
        asyncio.run(Workflow("w", step).arun())

    raise_after_timeout(run, ConnectionError("too late"))
    assert "ConnectionError: too late" in next_message()


def test_an_error_that_a_question_overrides(store, caplog):
    def ask(ctx):
        try:
            ctx.ask("ok", "?")
        finally:
            raise ValueError("clean-up failed")

    assert Workflow("w", ask, store=store).run().status == "waiting"
    assert [str(error) for error in logged(caplog)] == ["clean-up failed"]


def test_failures_that_the_history_shows_are_not_logged_again(caplog):
    failing = agent(lambda: 1 / 0, retry=Retry(backoff=0), on_error=lambda error: "substitute")
    assert Workflow("w", failing).run().output == "substitute" and not caplog.records


def test_a_custom_stores_error_that_a_retry_overcomes_is_logged_once_without_its_password(caplog):
    class Flaky(DictStore):
        failures = 3

        def append(self, run_id, seq, entry):
            if self.failures:
                self.failures -= 1
                raise ConnectionError("no answer from " + "redis://me:{}@cache".format("hunter" + "2"))
            return super().append(run_id, seq, entry)

    assert Workflow("w", lambda: 1, store=Flaky()).run().output == 1
    assert len(logged(caplog)) == 1 and "Flaky.append failed" in caplog.text
    assert "redis://me:***@cache" in caplog.text and "hunter2" not in caplog.text


def test_a_failing_listener_is_named_without_what_it_binds(caplog):
    def notify(token, event):
        raise ValueError("no channel")

    Workflow("w", listeners=[partial(notify, "hunter2")]).run()
    assert "notify failed, and the run goes on: ValueError: no channel" in caplog.text and "hunter2" not in caplog.text


def test_an_async_listener_that_its_loop_cuts_off(caplog):
    async def main():
        begun = asyncio.Event()

        async def slow(event):
            if event.kind == "run_ended":
                begun.set()
                await asyncio.Event().wait()

        await Workflow("w", listeners=[slow]).arun()
        await begun.wait()

    asyncio.run(main())
    assert [type(error) for error in logged(caplog)] == [asyncio.CancelledError]


def test_a_failure_after_a_stream_was_left(caplog):
    has_ended = threading.Event()
    listeners = [lambda event: event.kind == "run_ended" and has_ended.set()]
    workflow = Workflow("w", lambda: 1 / 0, store=MemoryStore(), listeners=listeners)

    async def leave_async():
        await anext(events := workflow.astream())
        assert await asyncio.to_thread(has_ended.wait, 60)
        await events.aclose()

    next(events := workflow.stream())
    assert has_ended.wait(60)
    events.close()
    has_ended.clear()
    asyncio.run(leave_async())
    assert [type(error) for error in logged(caplog)] == [RunFailed] * 2


def test_an_exit_in_a_thread_that_outlived_its_run(next_message):
    raise_after_timeout(lambda slow: Workflow("w", agent(slow, timeout=0.01)).run(), SystemExit("too late"))
    assert "SystemExit: too late" in next_message()
