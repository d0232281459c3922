"""Django's connections on Perdure's threads, and in the processes of `check_recovery`."""

import asyncio
import queue
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import OperationalError, connection, connections, transaction

from integrations.django_site import Site, isolated
from perdure import Retry, RunFailed, Worker, Workflow, agent
from perdure.integrations.django import atomic
from perdure.testing import check_recovery
from support.processes import eventually, in_child


@pytest.mark.parametrize("checks", [False, True])
@isolated
def test_a_worker_replaces_a_dropped_connection(server_url, checks):
    site = Site(server_url, CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=checks)
    # Each failure is caught, so that only the care between calls can mend the connection.

    def swallowing():
        with suppress(OperationalError):
            return site.session()

    workflow = Workflow("w", swallowing, store=site.store)
    with Worker(site.store, [workflow], concurrency=1):
        # The pool may have a few threads, and one of them soon gets a second call.
        sessions = []
        while len(sessions) == len(set(sessions)):
            sessions.append(workflow.start().wait().output)
            assert len(sessions) < 20, "no connection was kept, in spite of CONN_MAX_AGE"
        for session in set(sessions):
            site.cut(session)
        later = [workflow.start().wait().output for _ in range(len(sessions) + 5)]
    assert later.count(None) <= (0 if checks else len(set(sessions)))


@pytest.mark.parametrize("max_age", [0, None])
@isolated
def test_threads_leave_no_connection_open(postgres_url, max_age):
    site, kept = Site(postgres_url, CONN_MAX_AGE=max_age), []

    def use():
        # This reference keeps the garbage collector from closing what Perdure does not.
        kept.append(connections["default"])
        return site.session()

    heard = queue.SimpleQueue()
    workflow = Workflow("w", use, store=site.store, listeners=[lambda event: heard.put(use())])
    with Worker(site.store, [workflow]):
        sessions = [workflow.start().wait().output]
    sessions.append(list(workflow.stream())[-1].data.output)
    assert not heard.empty()
    sessions += [heard.get() for _ in range(heard.qsize())]
    eventually(lambda: not any(map(site.is_open, set(sessions))))


@isolated
def test_a_retry_gets_a_new_connection_wherever_it_runs(postgres_url):
    site = Site(postgres_url, CONN_MAX_AGE=None)
    retry, ask = Retry(attempts=2, backoff=0), sync_to_async(site.session)

    async def ask_async():
        return await ask()

    for function in (site.session, ask_async):
        workflow = Workflow("w", agent(function, name="a", retry=retry), store=site.store)
        site.cut(first := workflow.run().output)
        assert workflow.run().output != first


@isolated
def test_a_listener_on_the_workers_own_thread_gets_a_new_connection(postgres_url):
    site, sessions = Site(postgres_url), []

    def listen(event):
        if event.kind == "run_ended":
            sessions.append(site.session())

    workflow = Workflow("w", store=site.store, listeners=[listen])
    site.cut(site.session())
    workflow.start()
    Worker(site.store, [workflow]).run_until_idle()
    assert sessions == []
    workflow.start()
    Worker(site.store, [workflow]).run_until_idle()
    assert len(sessions) == 1


@isolated
def test_the_callers_transaction_is_left_alone(postgres_url):
    site = Site(postgres_url)

    def fail():
        site.sell("by the agent")
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("select nonsense")

    with transaction.atomic():
        session = site.session()
        with pytest.raises(RunFailed, match="nonsense"):
            Workflow("w", fail, store=site.store, listeners=[lambda event: None]).run()
        assert site.session() == session and site.sales() == []
    assert site.sales() == ["by the agent"]


@isolated
def test_a_block_that_an_agent_left_open_does_not_reach_the_next(postgres_url):
    site = Site(postgres_url, CONN_MAX_AGE=None)

    def leak(ctx):
        site.sell(ctx.run_id)
        transaction.atomic().__enter__()
        site.sell("never committed")

    workflow = Workflow("w", leak, store=site.store)
    with Worker(site.store, [workflow], concurrency=1):
        assert site.sales() == [] and sorted(workflow.start().wait().id for _ in range(6)) == site.sales()


def test_a_program_without_django_does_not_load_it():
    program = """
        import json, sys
        from perdure import Workflow, agent

        Workflow("w", agent(lambda: 1 / 0, name="a", timeout=30, on_error=lambda error: 1)).run()
        loaded = "django" in sys.modules
        import django.db  # It has no settings, and asking for them would raise.

        print(json.dumps([loaded, Workflow("w", agent(lambda: 2, name="a", timeout=30)).run().output]))
    """
    assert in_child(program) == [False, 2]


def check_kills(site):
    sales = site.models.Sale.objects

    def setup():
        sales.all().delete()

    async def count():
        return await sales.acount()

    def workflow(**options):
        sell = agent(lambda: site.sell(f"sale {sales.count()}").note, name="sell", **options)
        return Workflow("w", sell, count, store=site.store)

    asyncio.run(count())
    options = {"setup": setup, "observe": sales.count, "mode": "kill"}
    assert check_recovery(workflow(transaction=atomic()), **options).crash_points
    with pytest.raises(AssertionError, match="'sell' ran again"):
        check_recovery(workflow(), **options)


@isolated
def test_kills_spare_the_parents_connection(store_url):
    site = Site(store_url)
    driver = site.models.Sale.objects.count() or connection.connection
    check_kills(site)
    assert connection.connection is driver and connection.is_usable()


@isolated
def test_kills_spare_the_parents_pool(postgres_url):
    site = Site(postgres_url, OPTIONS={"pool": {"min_size": 3, "timeout": 10}, "sslmode": "require"})
    connection.close()
    connection.pool.wait()
    check_kills(site)
    connection.pool.check()
    assert not connection.pool.get_stats().get("connections_lost")
