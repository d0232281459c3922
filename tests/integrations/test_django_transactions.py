"""`transaction=atomic()`, and `tx=` with Django's connection."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import IntegrityError, connection, connections, transaction

from integrations.django_site import Site, isolated
from perdure import (
    ChatReply,
    InvalidArgument,
    LlmAgent,
    Retry,
    RunFailed,
    SqlStore,
    ToolCall,
    ToolError,
    TransactionError,
    Worker,
    Workflow,
    agent,
    for_each,
    human,
    tool,
    wait_for,
)
from perdure.integrations.django import atomic
from perdure.testing import ScriptedModel
from support.databases import connect
from support.processes import PATIENCE
from support.waiting import outlast_timeout


def flow(site, function, *later, **options):
    return Workflow("w", agent(function, name="sell", transaction=atomic(), **options), *later, store=site.store)


def failure(workflow):
    with pytest.raises(RunFailed) as raised:
        workflow.run()
    assert not connection.in_atomic_block and connection.get_autocommit()
    return str(raised.value.run.error)


@isolated
def test_writes_and_callbacks_follow_the_steps_commit(store_url):
    site, seen = Site(store_url), []

    def sell(ctx):
        note = f"attempt {ctx.attempt}"
        site.sell(note)
        assert ctx.tx is connections["default"] and site.sales() == []
        transaction.on_commit(lambda: seen.append((note, site.sales(), len(site.store.get("r").history))))
        with suppress(KeyError), transaction.atomic():
            site.sell("undone")
            transaction.on_commit(lambda: seen.append("undone"))
            raise KeyError
        with transaction.atomic():
            site.sell("marked")
            transaction.set_rollback(True)
        with pytest.raises(IntegrityError), transaction.atomic():
            site.sell(note)
        with transaction.atomic():
            site.sell("nested")
        if ctx.attempt == 1:
            raise ConnectionError

    run = flow(site, sell, lambda: len(seen), retry=Retry(attempts=2, backoff=0)).run(run_id="r")
    assert seen == [("attempt 2", ["attempt 2", "nested"], len(run.history) - 1)]
    assert run.output == 1 and site.logged == []
    site.sell("in autocommit again")
    assert len(site.sales()) == 3


@isolated
def test_a_transaction_that_cannot_commit_fails_its_step(store_url):
    site, called = Site(store_url), []

    def catch():
        with suppress(IntegrityError):
            site.sell("first")

    def dangle():
        site.models.Sale.objects.create(note="of nobody", customer_id=404)

    def close_and_fail():
        connection.close()
        raise KeyError

    for then, cause in [
        (lambda: transaction.set_rollback(True), "TransactionError: .* marked for rollback"),
        (catch, "TransactionError: .* marked for rollback"),
        (dangle, "IntegrityError"),
        (transaction.commit, "forbidden when an 'atomic' block is active"),
        (lambda: connection.connection.commit(), "tried to commit"),
        (lambda: connection.close(), "TransactionError: .* closed"),
        (close_and_fail, "KeyError|TransactionError: .* closed"),
    ]:

        def sell(*, then=then):
            site.sell("first")
            transaction.on_commit(lambda: called.append(then))
            then()

        assert re.search(cause, error := failure(flow(site, sell))), error
        assert (site.sales(), called) == ([], [])
    flow(site, lambda: site.sell("sound").note).run()
    assert (site.sales(), called) == (["sound"], [])


@isolated
def test_a_callback_may_use_the_store_and_may_fail(store_url):
    site = Site(store_url)
    other = Workflow("other", agent(lambda: site.sell("other").note, name="a", transaction=atomic()), store=site.store)

    def sell(ctx):
        site.sell("first")
        transaction.on_commit(other.run)
        transaction.on_commit(lambda: site.store.send(ctx.run_id, "paid", 5))
        transaction.on_commit(lambda: ctx.once("late", int))

    assert flow(site, sell, wait_for("paid", output_key="paid")).run().scope["paid"] == 5
    assert site.sales() == ["first", "other"]
    (logged,) = site.logged
    assert "on_commit" in logged and "the step is committed: perdure.TransactionError: ctx.once" in logged


@isolated
def test_a_slow_callback_does_not_time_a_committed_step_out(tmp_path):
    site, timeout = Site(f"sqlite:///{tmp_path}/shop.db"), 0.4

    def sell(ctx):
        site.sell(f"attempt {ctx.attempt}")
        transaction.on_commit(lambda: outlast_timeout(timeout))

    # On a busy machine, an attempt can run out of time before its commit.
    run = flow(site, sell, timeout=timeout, retry=Retry(attempts=20, backoff=0)).run()
    assert (run.status, site.sales()) == ("completed", [f"attempt {run.history[-1].attempt}"])
    assert not any("on_commit" in message for message in site.logged)


@isolated
def test_a_sync_tool_has_its_transaction_under_an_async_call(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/shop.db")

    @tool(transaction=atomic())
    def sell(note: str) -> str:
        site.sell(note)
        if note == "refused":
            raise ToolError("not for sale")
        return "sold"

    calls = tuple(ToolCall(note, "sell", json.dumps({"note": note})) for note in ("refused", "kettle"))
    model = ScriptedModel(ChatReply("", tool_calls=calls), "done")
    seller = LlmAgent(name="seller", model=model, prompt="Sell", tools=[sell])
    assert asyncio.run(Workflow("w", seller, store=site.store).arun()).output == "done"
    assert site.sales() == ["kettle"]


@isolated
def test_async_agents_and_foreign_transactions_are_refused(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/shop.db")

    async def sell():
        await site.models.Sale.objects.acreate(note="async")

    for function in (sell, lambda: sell()):
        assert "make the agent a plain def" in failure(flow(site, function))
    with pytest.raises(TransactionError, match="sync_to_async"):
        asyncio.run(flow(site, sell).astart(tx=connection))
    with transaction.atomic(), pytest.raises(RunFailed, match=r"outside transaction\.atomic"):
        flow(site, lambda: site.sell("inside").note).run()
    elsewhere = Workflow("w", agent(lambda: 1, name="a", transaction=atomic()), store=SqlStore(f"{tmp_path}/other.db"))
    assert "same database" in failure(elsewhere)
    unknown = Workflow("w", agent(lambda: 1, name="a", transaction=atomic("sales")), store=site.store)
    assert "DATABASES has no 'sales'" in failure(unknown)
    with pytest.raises(InvalidArgument, match=r"transaction=atomic\(\)"):
        atomic(sell)

    def bridged():
        async_to_sync(sell)()
        raise KeyError

    assert "KeyError" in failure(flow(site, bridged))
    assert site.sales() == []


@isolated
def test_a_lost_connection_repeats_the_step_and_not_its_writes(server_url):
    site, sessions, called = Site(server_url, CONN_MAX_AGE=None), [], []
    site.cut(site.session())

    def sell():
        site.sell(f"try {len(sessions)}")
        transaction.on_commit(lambda: called.append(1))
        sessions.append(site.session())
        if len(sessions) < 3:
            site.cut(sessions[-1])
        if len(sessions) == 1:
            site.sell("fails")

    flow(site, sell).run()
    assert (site.sales(), called) == (["try 2"], [1])


@isolated
def test_many_steps_share_the_database_or_a_pool(store_url):
    pool = {"OPTIONS": {"pool": {"min_size": 1, "max_size": 3}}} if store_url.startswith("postgres") else {}
    site = Site(store_url, **pool)

    def sell(ctx):
        site.models.Sale.objects.count()
        return site.sell(ctx.path).pk

    step = agent(sell, transaction=atomic(), compensate=lambda pk: site.models.Sale.objects.filter(pk=pk).delete())
    workflow = Workflow("w", for_each("items", step), human("ok", prompt="?"), store=site.store)
    workflow.run({"items": [0] * 12}, run_id="r")
    assert len(site.sales()) == 12
    site.store.cancel("r")
    Worker(site.store, [workflow]).run_until_idle()
    assert (site.sales(), site.logged) == ([], [])


@isolated
def test_tx_joins_an_atomic_block(store_url):
    site = Site(store_url)
    workflow = Workflow("w", human("ok", prompt="?"), store=site.store)
    with pytest.raises(TransactionError, match=r"autocommit.*transaction\.atomic"):
        workflow.start(tx=connection)
    with transaction.atomic():
        site.sell("order")
        with suppress(KeyError), transaction.atomic():
            workflow.start(run_id="undone", tx=connection)
            raise KeyError
        workflow.start({"text": "100% é"}, run_id="kept", tx=connections["default"])
    with transaction.atomic():
        workflow.start(run_id="marked", tx=connection)
        transaction.set_rollback(True)
        with pytest.raises(TransactionError, match="marked for rollback"):
            workflow.start(tx=connection)
    assert ([run.id for run in site.store.runs()], site.sales()) == (["kept"], ["order"])

    (question,) = workflow.resume("kept").pending
    with transaction.atomic():
        question.complete(True, tx=connection)
        assert site.store.pending() == [question]
    assert workflow.resume("kept").scope["text"] == "100% é"

    flow(site, lambda: workflow.start(run_id="from a step", tx=connection).id).run()
    assert site.store.get("from a step").status == "queued"


@isolated
def test_tx_waits_for_sqlites_write_lock(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/shop.db")
    workflow, is_waiting = Workflow("w", store=site.store), threading.Event()
    site.store.runs()

    def start():
        with transaction.atomic():
            connection.connection.set_trace_callback(lambda sql: is_waiting.set())
            return workflow.start(tx=connection)

    with closing(connect(site.url)) as writer, ThreadPoolExecutor() as threads:
        writer.execute("insert into shop_sale (note) values ('first')")
        started = threads.submit(start)
        assert is_waiting.wait(PATIENCE)
        # A transaction that had read first would fail at once, instead of waiting.
        assert not wait([started], timeout=0.3).done
        writer.commit()
        assert started.result().status == "queued"
