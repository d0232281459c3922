"""Workers that are killed, frozen and terminated, and servers that restart under them."""

import random
import signal
import threading
from contextlib import ExitStack

import pytest

from perdure import RunFailed, TooManyRecoveries, Worker, Workflow, agent
from support.databases import execute
from support.processes import KILLED, PATIENCE, Child, eventually
from workers import fleet

PATHS = ["first", "item[0]", "item[1]", "last"]


def start(url, count, **options):
    execute(url, "create table sales (run varchar(40), path varchar(40), process int)")
    workflow = fleet.sales(url, **options)
    return workflow, [workflow.start({"items": [1, 2]}, run_id=f"r{number}") for number in range(count)]


def assert_sold_once(url, runs):
    assert {run.wait(120).status for run in runs} == {"completed"}
    expected = sorted((run.id, path) for run in runs for path in PATHS)
    assert sorted(execute(url, "select run, path from sales")) == expected


@pytest.mark.timeout(600)
def test_every_row_is_written_once_through_random_kills(store_url):
    workflow, runs = start(store_url, 200)
    chance = random.Random(1)

    def top_up():
        """Work never runs out, even while a worker is slow to start, so every kill meets one that holds runs."""
        if len(workflow.store.runs("queued", limit=30)) < 30:
            runs.extend([workflow.start({"items": [1, 2]}, run_id=f"r{len(runs) + n}") for n in range(30)])

    with ExitStack() as stack:
        workers = [stack.enter_context(Child(fleet.busy_worker, store_url)) for _ in range(3)]
        for _ in range(50):
            victim = workers.pop(chance.randrange(3))
            for _ in range(chance.randint(2, 6)):
                eventually(lambda victim=victim: top_up() or victim.has_spoken())
                victim.read()
            victim.kill()
            workers.append(stack.enter_context(Child(fleet.busy_worker, store_url)))
        assert_sold_once(store_url, runs)
    assert execute(store_url, "select count(distinct process) from sales")[0][0] > 25


def test_a_frozen_worker_records_nothing_and_its_write_is_rolled_back(server_url):
    workflow, runs = start(server_url, 1)
    with Child(fleet.pausing_worker, server_url, 0.5, "first") as frozen:
        frozen.expect("ready", "inside")
        frozen.stop()
        with Worker(workflow.store, [workflow]):
            runs[0].wait(PATIENCE)
        journal = workflow.store.load("r0", 0)
        frozen.tell()
        frozen.signal(signal.SIGCONT)
        frozen.signal(signal.SIGTERM)
        frozen.expect("stopped")
    assert workflow.store.load("r0", 0) == journal
    assert_sold_once(server_url, runs)
    assert execute(server_url, f"select count(*) from sales where process = {frozen.pid}") == [(0,)]


def test_sigterm_finishes_the_step_in_flight_and_hands_the_run_back(store_url):
    workflow, runs = start(store_url, 1)
    with Child(fleet.pausing_worker, store_url, 3600, "first") as worker:
        worker.expect("ready", "inside")
        worker.signal(signal.SIGTERM)
        eventually(lambda: not worker.has_pending_signals())
        worker.tell()
        worker.expect("stopped")
        worker.finish()
    assert workflow.store.get("r0").status == "queued"
    assert execute(store_url, "select process from sales where path = 'first'") == [(worker.pid,)]
    Worker(workflow.store, [workflow]).run_until_idle()
    assert_sold_once(store_url, runs)


def test_a_run_that_keeps_killing_its_worker_fails_alone(store_url):
    workflow = fleet.poisonous(store_url)
    innocent, poison = workflow.start({"kills": False}), workflow.start({"kills": True})
    deaths = 0
    for _ in range(7):
        with Child(fleet.poisoned_worker, store_url) as worker:
            deaths += worker.wait() == KILLED
    assert deaths == 6
    assert innocent.wait(0).status == "completed"
    with pytest.raises(RunFailed) as failed:
        poison.wait(0)
    assert isinstance(failed.value.__cause__, TooManyRecoveries)


@pytest.fixture(params=["postgres", "mariadb"])
def own_server(request):
    """One that no other test minds being restarted."""
    with type(request.getfixturevalue(request.param))() as server, server.database() as url:
        yield server, url


def test_a_server_restart_loses_and_strands_nothing(own_server):
    server, url = own_server
    in_flight, restarted, model_calls = threading.Semaphore(0), threading.Event(), []

    def pause(ctx):
        if ctx.run_id in ("r0", "r1") and ctx.path == "last":
            in_flight.release()
            restarted.wait(60)

    def call_model():
        model_calls.append(1)
        in_flight.release()
        is_down.wait(60)

    is_down = threading.Event()
    workflow, runs = start(url, 40, inside=pause)
    slow = Workflow("slow", agent(call_model), store=workflow.store)
    slow_run = slow.start()
    with Worker(workflow.store, [workflow, slow], concurrency=50):
        assert all(in_flight.acquire(timeout=60) for _ in range(3))
        server.stop()
        is_down.set()
        server.start()
        restarted.set()
        assert_sold_once(url, runs)
        assert slow_run.wait(60).status == "completed"
    assert model_calls == [1]
