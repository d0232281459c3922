"""`tx=` on start, complete and send joins the caller's transaction."""

from contextlib import closing

import pytest

from perdure import AlreadyAnswered, RunConflict, TransactionError, Worker, Workflow, human, wait_for
from support.databases import connect
from transactions.shop import result


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_a_ticket_and_its_run_come_to_exist_together(any_shop, end):
    store = any_shop.store
    workflow = Workflow("w", wait_for("paid", output_key="amount"), store=store)

    async def work(tx, call):
        # The store has not been used yet, and on SQLite this takes the write lock.
        await result(any_shop.sell(tx, "ticket"))
        for _ in range(2):
            run = await call(workflow.start, {"n": 1}, run_id="it's 100%", labels={"tenant": "é:x"}, tx=tx)
        assert run.status == "queued"
        await call(store.send, run.id, "paid", b"x" * 3000, tx=tx)

    any_shop.transaction(work, end)
    Worker(store, [workflow]).run_until_idle()
    outputs = [run.output for run in store.runs(labels={"tenant": "é:x"})]
    assert (any_shop.sales(), outputs) == ((["ticket"], [b"x" * 3000]) if end == "commit" else ([], []))


@pytest.mark.parametrize("end", ["commit", "rollback"])
def test_an_answer_commits_with_the_callers_writes(any_shop, end):
    workflow = Workflow("w", human("ok", prompt="?"), store=any_shop.store)
    (question,) = workflow.run(run_id="r").pending

    async def work(tx, call):
        await call(question.complete, True, tx=tx)
        with pytest.raises(AlreadyAnswered):
            await call(question.complete, False, tx=tx)
        assert any_shop.store.pending() == [question]
        await result(any_shop.sell(tx, "approved"))

    any_shop.transaction(work, end)
    Worker(any_shop.store, [workflow]).run_until_idle()
    expected = ("completed", ["approved"]) if end == "commit" else ("waiting", [])
    assert (any_shop.store.get("r").status, any_shop.sales()) == expected


def test_what_happened_after_the_callers_first_read_counts(shop):
    workflow = Workflow("w", human("ok", prompt="?"), store=shop.store)
    shop.store.runs()
    with closing(shop.open()) as tx:
        shop.sql(tx, "select * from sales")
        workflow.run({"n": 1}, run_id="r")
        shop.store.complete("r", "ok", True, tx=tx)
        with pytest.raises(RunConflict):
            workflow.start({"n": 2}, run_id="r", tx=tx)
        tx.commit()
    assert workflow.resume("r").output is True


def test_an_agent_can_start_a_run_in_its_own_transaction(shop):
    child = Workflow("child", lambda: "done", store=shop.store)
    seller = shop.seller(then=lambda ctx: child.start(run_id="child", tx=ctx.tx).id)
    Workflow("parent", seller, store=shop.store).run()
    assert child.resume("child").output == "done"


def test_other_databases_autocommit_and_other_things_are_refused(shop, new_database, request):
    workflow = Workflow("w", store=shop.store)
    other = new_database(request.node.callspec.params["shop"])
    for tx, cause in [(connect(other), "same database"), (connect(shop.url, autocommit=True), "autocommit")]:
        with closing(tx), pytest.raises(TransactionError, match=cause):
            workflow.start(tx=tx)
    with pytest.raises(TransactionError, match="not a function"):
        workflow.start(tx=shop.open)
    assert shop.store.runs() == []
