"""SQLAlchemy's `Connection` and `AsyncConnection`, as `tx=` and from `transaction=`."""

import asyncio

import pytest
from sqlalchemy.ext.asyncio import create_async_engine

from perdure import AlreadyAnswered, Retry, SqlStore, TransactionError, Workflow, human
from transactions.shop import result


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_runs_and_answers_commit_with_the_callers_writes(engine_shop, end):
    store = engine_shop.store
    workflow = Workflow("w", human("ok", prompt="?"), store=store)
    (question,) = workflow.run(run_id="asked").pending

    async def work(tx, call):
        await call(workflow.start, {"text": "100% :é $1"}, run_id="it's :new", tx=tx)
        await result(engine_shop.sell(tx, "order"))
        await call(question.complete, True, tx=tx)
        with pytest.raises(AlreadyAnswered):
            await call(question.complete, False, tx=tx)
        assert store.pending() == [question]

    engine_shop.transaction(work, end)
    found = engine_shop.sales(), [run.scope.get("text") for run in store.runs()], workflow.resume("asked").status
    assert found == ((["order"], [None, "100% :é $1"], "completed") if end == "commit" else ([], [None], "waiting"))


def test_autocommit_is_refused(engine_shop):
    async def work(tx, call):
        await result(tx.execution_options(isolation_level="AUTOCOMMIT"))
        with pytest.raises(TransactionError, match="autocommit"):
            await call(Workflow("w", store=engine_shop.store).start, tx=tx)

    engine_shop.transaction(work, "commit")
    assert engine_shop.store.runs() == []


@pytest.mark.parametrize("opener", ["connect", "begin"])
def test_a_step_commits_on_an_engines_connection(engine_shop, opener):
    factory = getattr(engine_shop.open.__self__, opener)
    seller = engine_shop.seller(
        then=lambda ctx: 1 / (ctx.attempt - 1), transaction=factory, retry=Retry(attempts=2, backoff=0)
    )
    assert Workflow("w", seller, store=engine_shop.store).run().output == 1
    assert engine_shop.sales() == ["sell"]


def test_an_async_connection_needs_to_be_open_and_awaited(tmp_path):
    engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/shop.db")
    workflow = Workflow("w", store=SqlStore(tmp_path / "shop.db"))

    async def main():
        with pytest.raises(TransactionError, match="has not been opened"):
            await workflow.astart(tx=engine.connect())
        async with engine.begin() as tx:
            with pytest.raises(TransactionError, match="await astart"):
                workflow.start(tx=tx)
        await engine.dispose()

    asyncio.run(main())
