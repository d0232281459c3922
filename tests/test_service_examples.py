"""The Celery example, under a real Celery worker."""

import os
import signal
import sys
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import pytest
from celery import Celery, signals

from perdure import SqlStore
from support.databases import connect, execute
from support.processes import Child, eventually, say

EXAMPLES = str(Path(__file__).parent.parent / "examples")


@pytest.fixture
def url(new_database, monkeypatch):
    url = new_database("postgres")
    monkeypatch.setenv("DATABASE_URL", url)
    return url


def celery_worker(settings):
    """Says what becomes of each delivery."""
    sys.path.insert(0, EXAMPLES)
    from celery_tasks import app

    @signals.task_prerun.connect
    def began(task, **_):
        say({"began": task.request.id, "pid": os.getpid(), "redelivered": task.request.delivery_info["redelivered"]})

    @signals.task_postrun.connect
    def ended(task, retval, state, **_):
        result = type(retval.exc).__name__ if state == "RETRY" else str(retval)
        say({"ended": task.request.id, "task": task.name, "result": result, "eta": task.request.eta})

    app.conf.update(settings, worker_lost_wait=0.1, worker_enable_remote_control=False)
    app.worker_main(["--quiet", "worker", "--pool=prefork", "--concurrency=2", "--without-mingle", "--without-gossip"])


@pytest.fixture
def celery(url, redis, monkeypatch):
    """`with celery(hold) as (worker, send)`. Each test has its own keys in Redis."""
    settings = {"broker_transport_options": {"global_keyprefix": uuid4().hex}}
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BROKER_URL", redis.url())

    @contextmanager
    def celery(hold):
        monkeypatch.setenv("HOLD_SECONDS", str(hold))
        with Child(celery_worker, settings) as worker, Celery(broker=redis.url(), set_as_current=False) as client:
            client.conf.update(settings)
            eventually(lambda: execute(url, "select to_regclass('shipments')") != [(None,)])
            yield worker, lambda: client.send_task("celery_tasks.fulfil", ("A-1", 1999)).id

    return celery


def heard(worker, **wanted):
    while not wanted.items() <= (event := worker.read()).items():
        assert event.get("result", "RunBusy") in ("RunBusy", "waiting", "completed"), worker.stderr
    return event


@contextmanager
def locked(url, table):
    """Holds up whoever inserts into the table. Gives a function that waits until someone does."""
    waiters = f"select 1 from pg_locks where not granted and relation = '{table}'::regclass"
    waiters += " and database = (select oid from pg_database where datname = current_database())"
    with closing(connect(url)) as connection:
        connection.execute(f"lock table {table} in share mode")
        yield lambda: eventually(lambda: execute(url, waiters))


def assert_fulfilled_once(url):
    assert execute(url, "select * from charges") == [("A-1", 1999)]
    assert execute(url, "select * from shipments") == [("A-1",)]


def test_a_task_delivered_twice_retries_while_the_run_is_busy(url, celery):
    with celery(hold=0.01) as (worker, send):
        with locked(url, "charges") as await_insert:
            send()
            await_insert()
            heard(worker, ended=send(), result="RunBusy")
        heard(worker, result="completed")
        heard(worker, result="completed")
        heard(worker, ended=send(), result="completed")
    assert_fulfilled_once(url)


def test_the_task_of_a_killed_pool_process_is_redelivered(url, celery):
    with celery(hold=0.01) as (worker, send):
        with locked(url, "shipments") as await_insert:
            task = send()
            first = heard(worker, began=task)
            await_insert()
            assert execute(url, "select count(*) from charges") == [(1,)]
            assert os.getpgid(first["pid"]) == worker.pid != first["pid"]
            os.kill(first["pid"], signal.SIGKILL)
        assert heard(worker, began=task, redelivered=True)["pid"] != first["pid"]
        heard(worker, ended=task, result="completed")
    assert_fulfilled_once(url)


def test_a_parked_run_is_enqueued_for_its_wake_time(url, celery):
    # A shorter sleep would be waited out in place.
    with celery(hold=6) as (worker, send), SqlStore(url) as store:
        heard(worker, ended=send(), result="waiting")
        wake_at = store.get("order-A-1").wake_at
        assert execute(url, "select * from shipments") == []
        resumed = heard(worker, task="celery_tasks.resume", result="completed")
        assert datetime.fromisoformat(resumed["eta"]) == wake_at
    assert_fulfilled_once(url)
