"""What the user's connection raises around a commit is logged, and changes no outcome."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager

import pytest

from perdure import RunFailed, SqlStore, Workflow, agent
from support.databases import connect


def fail(ctx):
    raise ValueError("no stock")


def logged(caplog):
    return [str(record.exc_info[1]) for record in caplog.records]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_from_the_managers_exit_leaves_the_step_committed(shop, caplog, is_async):
    @contextmanager
    def atomic():
        with closing(connect(shop.url)) as connection:
            yield connection
        raise RuntimeError("the hook failed")

    @asynccontextmanager
    async def atomic_async():
        with atomic() as connection:
            yield connection

    async def sell(ctx):
        shop.sell(ctx.tx, "sell")

    step = agent(sell, transaction=atomic_async) if is_async else shop.seller(transaction=atomic)
    assert asyncio.run(Workflow("w", step, store=shop.store).arun(run_id="r")).status == "completed"
    assert shop.sales() == ["sell"] and logged(caplog) == ["the hook failed"]
    assert "'sell' of run 'r' raised; the step is committed" in caplog.text


def test_a_manager_that_passes_the_steps_error_on_keeps_its_traceback(shop, caplog):
    @contextmanager
    def atomic():
        with closing(connect(shop.url)) as connection:
            yield connection

    with pytest.raises(RunFailed) as failed:
        Workflow("w", shop.seller(then=fail, transaction=atomic), store=shop.store).run()
    assert "in fail" in failed.value.run.error.traceback and not caplog.records


def raising_after(*methods):
    """A kind of sqlite3 connection whose methods do their work, and then raise."""

    def raising(name):
        def method(self):
            getattr(sqlite3.Connection, name)(self)
            raise RuntimeError(name)

        return method

    return type("Raising", (sqlite3.Connection,), {name: raising(name) for name in methods})


def workflow(path, body, kind):
    step = agent(body, name="step", transaction=lambda: sqlite3.connect(path, factory=kind))
    return Workflow("w", step, store=SqlStore(path))


def test_errors_from_rollback_and_close_do_not_hide_the_steps_own(tmp_path, caplog):
    with pytest.raises(RunFailed, match="no stock"):
        workflow(tmp_path / "runs.db", fail, raising_after("rollback", "close")).run()
    assert logged(caplog) == ["rollback", "close"]


def test_an_error_from_a_commit_that_went_through(tmp_path, caplog):
    assert workflow(tmp_path / "runs.db", lambda: "sold", raising_after("commit")).run().output == "sold"
    assert logged(caplog) == ["commit"] and "is committed, although" in caplog.text


def test_a_conflict_that_is_tried_again_is_logged_once(tmp_path, caplog):
    conflicts = [sqlite3.OperationalError("database is locked") for _ in range(3)]

    def sell():
        if conflicts:
            raise conflicts.pop()

    assert workflow(tmp_path / "runs.db", sell, sqlite3.Connection).run().status == "completed"
    assert logged(caplog) == ["database is locked"]
