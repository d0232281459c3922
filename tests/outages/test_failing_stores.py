"""A worker outlives a store that refuses its writes, and keeps what its steps have finished."""

import logging
import os
import resource
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from uuid import uuid4

import pytest

from outages.shop import in_background, sell, sold
from perdure import SqlStore, StoreError, Worker, Workflow, agent
from support import servers
from support.databases import connect, dialect, execute
from support.processes import PATIENCE, eventually, in_child, say
from support.stores import DictStore

LEASE = 1
SIGNAL = "for each row signal sqlstate 'HY000' set mysql_errno = {}, message_text = 'runs with --read-only'"


@contextmanager
def failing_writes(url, code):
    """The server answers each write to the store's tables with this error."""
    writes = [("insert", "perdure_entries"), ("update", "perdure_runs")]
    if dialect(url) == "postgresql":
        execute(
            url, f"create function fail() returns trigger language plpgsql as $$begin raise sqlstate '{code}'; end$$"
        )
        action = "execute function fail()"
    else:
        action = SIGNAL.format(code)
    execute(url, *(f"create trigger fail_{verb} before {verb} on {table} {action}" for verb, table in writes))
    yield
    on = {True: " on {}", False: ""}[dialect(url) == "postgresql"]
    execute(url, *(f"drop trigger fail_{verb}{on.format(table)}" for verb, table in writes))


class Outage:
    """Steps that end during an outage."""

    def __init__(self):
        self.calls, self._entered, self._has_begun = Counter(), threading.Semaphore(0), threading.Event()

    def step(self, ctx):
        self.calls[ctx.run_id] += 1
        self._entered.release()
        return self._has_begun.wait(PATIENCE)

    @contextmanager
    def during(self, fault):
        assert self._entered.acquire(timeout=PATIENCE)
        with fault:
            self._has_begun.set()
            yield


@pytest.mark.parametrize(
    ("url", "code", "advice"),
    [
        ("postgres", "53100", "make room"),
        ("postgres", "58030", "check its disk"),
        ("postgres", "25006", "read-only"),
        ("postgres", "42501", "privileges"),
        ("mariadb", 1114, "make room"),
        ("mysql", 1290, "read-only"),
    ],
    indirect=["url"],
)
def test_no_step_repeats_and_no_other_worker_takes_over(url, code, advice, caplog):
    outage = Outage()
    workflow = Workflow("w", outage.step, store=SqlStore(url, lease=LEASE))
    run = workflow.start()
    with Worker(workflow.store, workflow), ExitStack() as stack:
        with outage.during(failing_writes(url, code)):
            stack.enter_context(Worker(SqlStore(url, lease=LEASE), workflow))
            eventually(lambda: "cannot be recorded" in caplog.text and "passes over" in caplog.text)
        assert run.wait(PATIENCE).output is True
        assert workflow.start().wait(PATIENCE).status == "completed"
    assert set(outage.calls.values()) == {1}
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert warnings and all(advice in warning for warning in warnings)


@pytest.mark.parametrize(("url", "code"), [("postgres", "53100"), ("mysql", 1290)], indirect=["url"])
def test_a_transactional_step_spends_no_attempt(url, code, caplog):
    outage = Outage()
    step = agent(lambda ctx: outage.step(ctx) and sell(ctx), transaction=lambda: connect(url))
    workflow = Workflow("w", step, store=SqlStore(url, lease=LEASE))
    run = workflow.start()
    with Worker(workflow.store, workflow):
        # MySQL cannot add a trigger to a table that an open transaction has read, so the step's own write fails.
        with outage.during(failing_writes(url, code) if dialect(url) == "postgresql" else failing_sales(url, code)):
            eventually(lambda: "is tried again" in caplog.text or "cannot be recorded" in caplog.text)
        assert [record.status for record in run.wait(PATIENCE).history] == ["completed"]
    assert sold(url) == 1


@contextmanager
def failing_sales(url, code):
    execute(url, f"create trigger fail before update on stock {SIGNAL.format(code)}")
    yield
    execute(url, "drop trigger fail")


def test_a_worker_outlives_tables_that_go_missing_but_not_a_wrong_start(url, caplog):
    @contextmanager
    def missing_table():
        execute(url, "alter table perdure_runs rename to moved")
        yield
        execute(url, "alter table moved rename to perdure_runs")

    outage = Outage()
    workflow = Workflow("w", outage.step, store=SqlStore(url, lease=0.2))
    run = workflow.start()
    with Worker(workflow.store, workflow):
        with outage.during(missing_table()):
            eventually(lambda: "cannot be recorded" in caplog.text and "cannot reach" in caplog.text)
            with pytest.raises(StoreError, match="perdure_runs"):
                Worker(SqlStore(url), workflow).run()
            time.sleep(0.5)  # The outage has to last for longer than a lease.
        assert run.wait(PATIENCE).status == workflow.start().wait(PATIENCE).status == "completed"
    assert set(outage.calls.values()) == {1}


@pytest.mark.parametrize("url", ["postgres", "mariadb"], indirect=True)
def test_a_worker_that_is_allowed_one_connection_keeps_its_lease(url):
    leases = set()

    def step():
        return eventually(
            lambda: leases.update(execute(url, "select lease_until from perdure_runs")) or len(leases) > 3
        )

    run = Workflow("w", step, store=SqlStore(url)).start()
    with Worker(SqlStore(with_connection_limit(url, 1), lease=LEASE), Workflow("w", step)):
        assert run.wait(PATIENCE).output is True


@pytest.mark.parametrize("url", ["postgres", "mariadb"], indirect=True)
def test_the_store_gives_up_idle_connections_for_an_agents(url):
    SqlStore(url).runs()
    limited = with_connection_limit(url, 3)
    store = SqlStore(limited, lease=3600)

    def has_all_connections():
        for listing in [in_background(store.runs) for _ in range(8)]:
            listing.result(PATIENCE)
        return in_background(lambda: connect(limited).close()).exception()

    eventually(has_all_connections)
    workflow = Workflow("w", agent(sell, transaction=lambda: connect(limited)), store=store)
    assert in_background(workflow.run).result(PATIENCE).status == "completed"


def with_connection_limit(url, limit):
    """The URL for a new role that may have this many connections."""
    name, database = f"u{uuid4().hex[:12]}", url.rpartition("/")[2]
    if dialect(url) == "postgresql":
        roles = "pg_read_all_data, pg_write_all_data"
        execute(url, f"create role {name} login password 'p' connection limit {limit} in role {roles}")
    else:
        user = f"{name}@'127.0.0.1' identified by 'p'"
        execute(url, f"grant all on {database}.* to {user} with max_user_connections {limit}")
    return url.replace("//postgres@", f"//{name}:p@").replace("//root@", f"//{name}:p@")


def test_a_failover_to_a_standby(postgres):
    with servers.Postgres() as primary, primary.database() as url:
        outage = Outage()
        standby = servers.Standby()
        standby.primary = primary
        hosts = f"127.0.0.1:{primary.port},127.0.0.1:{standby.port}"
        both = url.replace(f"127.0.0.1:{primary.port}", hosts)
        workflow = Workflow("w", outage.step, store=SqlStore(both, lease=LEASE))
        run = workflow.start()

        @contextmanager
        def failover():
            with standby:
                primary.stop()
                yield
            primary.start()

        with Worker(workflow.store, workflow), outage.during(failover()):
            with pytest.raises(StoreError, match="read-only"):
                workflow.start()
            standby.execute("select pg_promote()")
            assert run.wait(PATIENCE).output is True
            assert set(outage.calls.values()) == {1}


def sqlite_without_room(path):
    calls, warnings = [], []
    logging.getLogger("perdure").addFilter(lambda record: warnings.append(record.getMessage()))
    workflow = Workflow("w", lambda: calls.append(1) or os.urandom(1 << 20), store=SqlStore(path, lease=LEASE))
    run = workflow.start()
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, resource.RLIM_INFINITY))
    with Worker(workflow.store, workflow):
        eventually(lambda: warnings)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        say([len(run.wait(PATIENCE).output), calls, "check its disk" in warnings[0]])


def test_sqlite_without_room(tmp_path):
    assert in_child(sqlite_without_room, tmp_path / "runs.db") == [1 << 20, [1], True]


class Failing(DictStore):
    lease, longest = LEASE, None

    def append(self, run_id, seq, entry):
        if self.longest is not None and len(entry) > self.longest:
            raise OSError("no room")
        return super().append(run_id, seq, entry)

    @contextmanager
    def refusing_all(self):
        self.longest = 0
        yield
        self.longest = None


def test_a_custom_store_that_is_down_for_longer_than_a_lease(caplog):
    outage, store = Outage(), Failing()
    workflow = Workflow("w", outage.step, store=store)
    run = workflow.start()
    with Worker(store, workflow):
        with outage.during(store.refusing_all()):
            eventually(lambda: "cannot be recorded" in caplog.text)
        assert run.wait(PATIENCE).output is True
    assert outage.calls == {run.id: 1}


def test_an_entry_that_the_store_never_accepts_gives_its_place_up():
    store = Failing()
    store.longest = 5000
    workflow = Workflow("w", lambda size: bytes(size), store=store)
    _, small = workflow.start({"size": 10_000}), workflow.start({"size": 1})
    with Worker(store, workflow, concurrency=1, grace=0):
        assert small.wait(PATIENCE).output == b"\0"
