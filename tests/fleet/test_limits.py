import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from fleet import service
from fleet.service import Gauge
from perdure import (
    ChatMemory,
    InvalidArgument,
    InvalidWorkflow,
    Limit,
    LlmAgent,
    MemoryStore,
    SqlStore,
    StoreError,
    Wait,
    Worker,
    Workflow,
    agent,
    child,
    first,
    for_each,
    human,
    sleep,
    wait_for,
    when,
)
from perdure.testing import Clock, ScriptedModel, check_recovery
from support.databases import connect, execute
from support.processes import PATIENCE, Child, eventually
from support.stores import DictStore
from support.waiting import Latch, outlast_timeout


@pytest.fixture(params=["memory", "sqlite", "postgres", "mariadb"])
def store(request, new_database):
    """Each kind of store that has limits."""
    if request.param == "memory":
        yield MemoryStore()
    else:
        with SqlStore(new_database(request.param)) as store:
            yield store


def with_limit(where, limit, work, store):
    limits = {where: limit}
    return Workflow("w", agent(work, limits=limits.get("agent")), limits=limits.get("workflow"), store=store)


def statuses(store):
    return Counter(str(run.status) for run in store.runs())


each_place = pytest.mark.parametrize("where", ["workflow", "agent"])


@each_place
def test_each_tenant_uses_all_its_places_and_no_more(store, where):
    gauge, barrier = Gauge(), threading.Barrier(4, timeout=PATIENCE)

    def work(ctx):
        with gauge.inside(ctx.labels["tenant"]):
            barrier.wait()

    workflow = with_limit(where, Limit(concurrent=2, per="tenant"), work, store)
    for tenant in "a" * 8 + "b" * 8:
        workflow.start(labels={"tenant": tenant})
    Worker(store, workflow).run_until_idle()
    assert (gauge.most, statuses(store)) == ({"a": 2, "b": 2}, {"completed": 16})


@each_place
def test_callers_wait_in_place_for_a_limit(store, where):
    gauge = Gauge()

    def work():
        with gauge.inside():
            time.sleep(0.01)

    workflow = with_limit(where, Limit(concurrent=1), work, store)
    with ThreadPoolExecutor(4) as pool:
        assert {run.status for run in pool.map(lambda _: workflow.run(), range(8))} == {"completed"}
    assert gauge.most[None] == 1


@each_place
@pytest.mark.parametrize("store", ["memory", "sqlite", "postgres", "mariadb", "mysql"], indirect=True)
def test_a_full_tenant_holds_up_no_other(store, where):
    may_end = threading.Event()

    def work(ctx):
        assert ctx.labels["tenant"] == "small" or may_end.wait(PATIENCE)

    workflow = with_limit(where, Limit(concurrent=1, per="tenant"), work, store)
    runs = [workflow.start(labels={"tenant": "big"}) for _ in range(40)]
    with Worker(store, workflow, concurrency=2):
        assert workflow.start(labels={"tenant": "small"}).wait(PATIENCE).status == "completed"
        assert store.get(runs[-1].id).waiting_for == [Wait("limit", "w" if where == "workflow" else "work")]
        may_end.set()
        eventually(lambda: statuses(store) == {"completed": 41})


def test_runs_behind_a_limit_keep_their_order_and_priority(store):
    order = []
    workflow = with_limit("workflow", Limit(concurrent=1), agent(lambda n: order.append(n), name="note"), store)
    for number in range(12):
        workflow.start({"n": number}, priority=(number == 7 and 1) or 0)
    Worker(store, workflow).run_until_idle()
    assert order == [7, *range(7), *range(8, 12)]


def test_a_run_that_waits_or_fails_holds_no_place(store):
    workflow = Workflow(
        "w", agent(lambda n: 1 / n, name="divide"), human("ok", prompt="?"), limits=Limit(concurrent=1), store=store
    )
    for number in (0, 1, 0, 1):
        workflow.start({"n": number})
    Worker(store, workflow).run_until_idle()
    assert statuses(store) == {"failed": 2, "waiting": 2}


def test_one_name_is_one_limit_and_a_parent_leaves_its_place_to_its_children(store):
    gauge, shared = Gauge(), Limit(concurrent=1, name="database")

    def work():
        with gauge.inside():
            time.sleep(0.005)

    inner = Workflow("inner", work, limits=shared)
    parent = Workflow(
        "parent", work, for_each("items", child(inner)), agent(work, name="again"), limits=[shared], store=store
    )
    assert parent.run({"items": [1, 2, 3]}).status == "completed"
    for _ in range(2):
        parent.start({"items": [1, 2, 3]})
    Worker(store, parent).run_until_idle()
    assert (gauge.most[None], statuses(store)) == (1, {"completed": 12})


@each_place
def test_a_rate_allows_so_many_in_any_minute(store, where):
    workflow = with_limit(where, Limit(per_minute=2), agent(lambda: None, name="work"), store)
    for _ in range(5):
        workflow.start()
    worker = Worker(store, workflow)
    with Clock() as clock:
        for seconds, completed in [(0, 2), (45, 2), (16, 4), (61, 5)]:
            clock.advance(seconds)
            worker.run_until_idle()
            assert statuses(store)["completed"] == completed


def test_a_rate_counts_a_run_once_however_often_it_waits(store):
    workflow = Workflow("w", human("ok", prompt="?"), limits=Limit(per_minute=1), store=store)
    run = workflow.start()
    Worker(store, workflow).run_until_idle()
    store.complete(run.id, "ok", True)
    Worker(store, workflow).run_until_idle()
    assert store.get(run.id).status == "completed"


def test_a_rate_counts_a_run_whose_caller_has_made_no_call(store):
    workflow = Workflow("w", wait_for("go", output_key="go"), lambda: 1, limits=Limit(per_minute=1), store=store)
    for _ in range(3):
        store.send(workflow.run().id, "go", True)
    Worker(store, workflow).run_until_idle()
    assert statuses(store)["completed"] == 1


def test_a_rate_does_not_count_a_run_again_that_its_caller_has_begun(store):
    workflow = Workflow("w", lambda: 1, human("ok", prompt="?"), limits=Limit(per_minute=1), store=store)
    store.complete(workflow.run().id, "ok", True)
    Worker(store, workflow).run_until_idle()
    assert statuses(store) == {"completed": 1}


@pytest.mark.parametrize("concurrent", [1, 2])
def test_a_run_that_waits_for_its_turn_does_not_take_the_place_of_the_run_ahead(store, perdure_clock, concurrent):
    order, tenant = [], {"tenant": "a"}
    steps = when(lambda waits: waits, wait_for("go", output_key="go")), lambda ctx: order.append(ctx.run_id)
    workflow = Workflow("w", *steps, limits=Limit(concurrent=concurrent, per="tenant"), store=store)
    chats = "xy"[:concurrent]
    for chat in chats:
        workflow.run({"waits": True}, run_id=f"{chat}1", labels=tenant, conversation_id=chat)
        workflow.start({"waits": False}, run_id=f"{chat}2", labels=tenant, conversation_id=chat)
    perdure_clock.advance(0.002)  # Runs of one millisecond have no order.
    for chat in chats:
        store.send(f"{chat}1", "go", True)
    workflow.start({"waits": False}, run_id="other", labels=tenant)
    with Worker(store, workflow):
        eventually(lambda: set(statuses(store)) == {"completed"})
    assert all(order.index(f"{chat}1") < order.index(f"{chat}2") for chat in chats)


def test_a_cancellation_reaches_the_children_of_a_run_whose_limit_is_full(store_url):
    has_begun, may_end = threading.Event(), Latch()
    book = agent(
        lambda holds: holds and (has_begun.set() or may_end.hold()),
        name="book",
        compensate=lambda result, ctx: None,
    )
    with SqlStore(store_url) as store:
        inner = child(Workflow("inner", human("ok", prompt="?")))
        workflow = Workflow("w", book, inner, limits=Limit(concurrent=1), store=store)
        run = workflow.run({"holds": False})
        workflow.start({"holds": True})
        with Worker(store, workflow), closing(connect(store_url)) as db:
            assert has_begun.wait(PATIENCE)
            store.cancel(run.id, tx=db)
            db.commit()
            eventually(lambda: store.get(run.children[0]).status == "cancelled")
            assert store.get(run.id).status == "compensating"
            may_end.release()


def test_an_llm_agents_rate_counts_its_model_calls_alone(store):
    chat = LlmAgent("chat", ScriptedModel("a", "b", "c"), "Hi", memory=ChatMemory(), limits=Limit(per_minute=2))
    workflow = Workflow("w", chat, store=store)
    for number in range(3):
        workflow.start(conversation_id=str(number))
    Worker(store, workflow).run_until_idle()
    assert statuses(store) == {"completed": 2, "waiting": 1}


def test_a_timer_still_wins_against_a_call_that_waits_for_its_limit(store):
    calls = []
    limited = agent(lambda: calls.append(1), name="call", limits=Limit(per_minute=1))
    workflow = Workflow("w", first(limited, sleep(30), winner_key="won"), store=store)
    workflow.run()
    run = workflow.start()
    with Clock() as clock:
        Worker(store, workflow).run_until_idle()
        clock.advance(31)
        Worker(store, workflow).run_until_idle()
    assert (store.get(run.id).scope["won"], calls) == ("sleep", [1])


def test_waiting_for_a_limit_uses_no_timeout_and_makes_no_repeat(store):
    events, shared, timeout = [], Limit(concurrent=1, name="shared"), 1

    async def work():
        pass

    def hold():
        runs = [workflow.start().id for _ in range(3)]
        eventually(lambda: all(store.get(id).waiting_for == [Wait("limit", "shared")] for id in runs))
        outlast_timeout(timeout)

    workflow = Workflow("w", agent(work, timeout=timeout, limits=shared), listeners=[events.append], store=store)
    holder = Workflow("holder", agent(hold, limits=shared), store=store)
    holder.start()
    Worker(store, [holder, workflow]).run_until_idle()
    assert statuses(store) == {"completed": 4}
    assert [event.is_repeat for event in events if event.kind == "started"] == [False] * 3


def test_a_limit_that_a_deploy_adds_applies_to_the_runs_already_queued(store):
    gauge = Gauge()

    def work():
        with gauge.inside():
            time.sleep(0.005)

    for _ in range(8):
        Workflow("w", work, store=store).start()
    Worker(store, with_limit("workflow", Limit(concurrent=1, per="tenant"), work, store)).run_until_idle()
    assert (gauge.most[None], statuses(store)) == (1, {"completed": 8})


def test_a_run_that_the_code_does_not_fit_does_not_block_its_tenant(store):
    stuck = Workflow("w", human("gone", prompt="?"), limits=Limit(concurrent=1), store=store).run()
    stuck.pending[0].complete(True)
    workflow = with_limit("workflow", Limit(concurrent=1), agent(lambda: 1, name="work"), store)
    run = workflow.start()
    Worker(store, workflow).run_until_idle()
    assert store.get(run.id).status == "completed"


@each_place
def test_a_limit_holds_across_processes_that_are_killed(store_url, tmp_path, where):
    log, chance = tmp_path / "log", random.Random(1)
    workflow = service.limited(store_url, log, where)

    def top_up():
        if workflow.store.stats().by_status.total() - workflow.store.stats().by_status["completed"] < 20:
            for tenant in "ab" * 10:
                workflow.start(labels={"tenant": tenant})

    with ExitStack() as stack:
        workers = [stack.enter_context(Child(service.limited_worker, store_url, log, where)) for _ in range(3)]
        for _ in range(4):
            eventually(lambda: top_up() or any(worker.has_spoken() for worker in workers))
            victim = chance.choice([worker for worker in workers if worker.has_spoken()])
            victim.stop()
            with open(log, "a") as file:
                file.write(f"killed all {victim.pid}\n")
            victim.kill()
            workers[workers.index(victim)] = stack.enter_context(Child(service.limited_worker, store_url, log, where))
        eventually(lambda: set(workflow.store.stats().by_status) == {"completed"})
    inside, most = Counter(), 0
    for what, tenant, process in map(str.split, log.read_text().splitlines()):
        if what == "killed":
            inside["a", process] = inside["b", process] = 0
        else:
            inside[tenant, process] += 1 if what == "begin" else -1
            most = max(most, sum(count for (whose, _), count in inside.items() if whose == tenant))
    assert most == 2


def test_a_place_lasts_while_its_owner_lives_and_comes_back_with_its_lease(store_url):
    waiting = service.holding(store_url, "other", agent(lambda: 1, name="work"))
    with Child(service.hold_a_place, store_url) as holder, Worker(waiting.store, waiting):
        holder.expect("inside")
        run = waiting.start()
        with pytest.raises(TimeoutError):
            run.wait(2.5)
        holder.kill()
        assert run.wait(PATIENCE).status == "completed"
    assert execute(store_url, "select count(*) from perdure_limit_places where owner is not null") == [(0,)]


@pytest.mark.parametrize("mode", ["simulate", "kill"])
def test_a_workflow_with_limits_can_be_crash_tested(mode):
    step = agent(lambda: 1, name="work", limits=Limit(concurrent=1))
    assert check_recovery(Workflow("w", step, limits=Limit(concurrent=1)), mode=mode).crash_points


def work():
    pass


PER_TENANT = Limit(concurrent=1, per="tenant")


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Limit(), InvalidArgument, "needs concurrent= or per_minute="),
        (lambda: Limit(concurrent=0), InvalidArgument, "concurrent= must be a whole number from 1"),
        (lambda: Limit(per_minute=0.5), InvalidArgument, "per_minute= must be a whole number"),
        (lambda: agent(work, limits=4), InvalidArgument, "takes a Limit"),
        (lambda: Workflow("w", work, limits=PER_TENANT).start(), InvalidArgument, 'per "tenant".*no such label'),
        (lambda: Workflow("w", agent(work, limits=PER_TENANT)).run(), InvalidArgument, "no such label"),
        (
            lambda: Workflow("w", child(Workflow("i", work, limits=PER_TENANT))).start(),
            InvalidArgument,
            "no such label",
        ),
        (lambda: Workflow("w", Workflow("i", work, limits=PER_TENANT)), InvalidWorkflow, "for a whole run"),
        (lambda: Workflow("w", work, limits=[Limit(1), Limit(2)]), InvalidWorkflow, "different concurrent="),
        (
            lambda: Workflow("w", agent(work, limits=Limit(1, name="n")), limits=Limit(1, name="n")),
            InvalidWorkflow,
            "their own runs",
        ),
        (
            lambda: Worker(MemoryStore(), [Workflow(str(n), work, limits=Limit(n, name="n")) for n in (1, 2)]),
            InvalidWorkflow,
            "yet differ",
        ),
        (
            lambda: Workflow("w", work, limits=Limit(1), store=DictStore()).start(),
            InvalidArgument,
            "limits= .* DictStore",
        ),
        (
            lambda: Worker(DictStore(), Workflow("w", agent(work, limits=Limit(1)))),
            InvalidArgument,
            "limits= .* DictStore",
        ),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_tables_without_the_queue_refuse_what_needs_it_and_still_order_conversations(store_url):
    with SqlStore(store_url) as store:
        store.runs()
    if store_url.startswith("sqlite"):
        execute(store_url, "drop trigger perdure_runs_dequeued")
    for statement in (
        "drop table perdure_run_queue",
        "drop table perdure_limit_places",
        "delete from perdure_meta where version = -3",
    ):
        execute(store_url, statement)
    order = []
    with SqlStore(store_url, create_tables=False) as store:
        workflow = Workflow("w", agent(lambda n: order.append(n), name="note"), store=store)
        with pytest.raises(StoreError, match=r"priority=.*schema_sql"):
            workflow.start(priority=1)
        with pytest.raises(StoreError, match=r"limits=.*schema_sql"):
            Workflow("limited", agent(work, limits=Limit(1)), store=store).run()
        for number in range(4):
            workflow.start({"n": number}, conversation_id="c")
        Worker(store, workflow).run_until_idle()
    assert order == [0, 1, 2, 3]
