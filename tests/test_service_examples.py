"""The service examples, under real gunicorn and a real Celery worker."""

import os
import runpy
import signal
import socket
import sys
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import httpx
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


def gunicorn():
    listener = socket.create_server(("127.0.0.1", 0))
    say(listener.getsockname()[1])
    sys.argv[1:] = ["ticket_service:app", "--preload", "--workers=2", "--worker-class=uvicorn_worker.UvicornWorker"]
    sys.argv += [f"--pythonpath={EXAMPLES}", f"--bind=fd://{listener.detach()}", "--no-control-socket"]
    runpy.run_module("gunicorn", run_name="__main__")


@contextmanager
def service():
    with Child(gunicorn) as server:
        with httpx.Client(base_url=f"http://127.0.0.1:{server.read()}", trust_env=False, timeout=10) as http:
            eventually(lambda: server.stderr.count("Application startup complete") == 2)
            yield http
        server.signal(signal.SIGTERM)
        assert server.wait() == 0, server.stderr
        assert server.stderr.count("Application shutdown complete") == 2, server.stderr


def open_ticket(http, text):
    return http.post("/tickets", json={"text": text}).raise_for_status().json()["ticket"]


def answer(http, ticket, value, question="approved"):
    return http.put(f"/tickets/{ticket}/answers/{question}", json={"value": value}).status_code


def await_completion(http, ticket, *, approved):
    eventually(lambda: http.get(f"/tickets/{ticket}").json() == {"status": "completed", "approved": approved})


def test_tickets_wait_across_a_restart_and_only_the_approved_one_gets_a_reply(url):
    with service() as http:
        first, second = open_ticket(http, "Late"), open_ticket(http, "Broken")
        eventually(lambda: len(http.get("/questions").json()) == 2)
    with service() as http:
        question = {"ticket": first, "id": "approved", "prompt": "Send this?\nWe are looking into it: Late"}
        assert http.get("/questions").json()[0] == question | {"schema": {"type": "boolean"}}
        assert http.get(f"/tickets/{first}").json() == {"status": "waiting", "approved": None}
        assert http.get("/tickets/T-0").status_code == 404
        assert answer(http, "T-0", True) == answer(http, first, True, "other") == 404
        assert answer(http, first, "perhaps") == 422
        assert answer(http, first, True) == answer(http, first, True) == answer(http, second, False) == 204
        assert answer(http, first, False) == 409
        await_completion(http, first, approved=True)
        await_completion(http, second, approved=False)
        assert http.get("/questions").json() == []
    assert execute(url, "select * from replies") == [(1, "We are looking into it: Late")]


def test_a_late_answer_is_gone(url, monkeypatch):
    monkeypatch.setenv("REVIEW_SECONDS", "0.1")
    with service() as http:
        ticket = open_ticket(http, "Late")
        await_completion(http, ticket, approved=False)
        assert answer(http, ticket, True) == 410
    assert execute(url, "select * from replies") == []


def test_a_ticket_that_does_not_commit_leaves_no_run(url):
    with service() as http:
        open_ticket(http, "Late")
        assert http.post("/tickets", json={"text": "\0"}).status_code == 422
        # Checked only at the commit, after the run has been started.
        execute(url, "alter table tickets add unique (text) deferrable initially deferred")
        assert http.post("/tickets", json={"text": "Late"}).status_code == 500
    assert execute(url, "select id from tickets") == [(1,)]
    assert execute(url, "select id from perdure_runs") == [("T-1",)]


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
