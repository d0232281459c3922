"""Perdure's bundled SQLite and the application's own copy share a file, in one process and across fork.

Each scenario runs in a process of its own, started on this file, so that it can really be killed. The wheel
workflow runs this file on every platform, so it uses neither `conftest.py` nor `support`.
"""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import apsw
import pytest

from perdure import Context, SqlRetriever, SqlStore, Workflow, agent

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")

# Windows has no SIGKILL. Its SIGTERM is as abrupt, and becomes the exit code.
KILL, KILLED = (signal.SIGTERM, signal.SIGTERM) if os.name == "nt" else (signal.SIGKILL, -signal.SIGKILL)


@agent(output_key="doubled")
def double(number: int) -> int:
    return 2 * number


def kill_with_children(process):
    if os.name == "nt":
        process.kill()
        return
    # macOS denies permission to signal a group whose members have all ended.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, KILL)


class Shop:
    """A database file, as the application and as Perdure reach it."""

    def __init__(self, driver, path):
        self.driver = driver
        self.path = Path(path)

    def connect(self):
        if self.driver == "sqlite3":
            return sqlite3.connect(self.path, isolation_level=None, timeout=10)
        connection = apsw.Connection(str(self.path))
        connection.set_busy_timeout(10_000)
        return connection

    def query(self, sql):
        with closing(self.connect()) as connection:
            return connection.execute(sql).fetchall()

    def store(self):
        return SqlStore(f"sqlite:///{self.path}")

    @contextmanager
    def start(self, scenario, *arguments):
        command = [sys.executable, __file__, scenario.__name__, self.driver, str(self.path), *arguments]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as process:
            try:
                yield process
            finally:
                kill_with_children(process)

    def play(self, scenario, *arguments):
        with self.start(scenario, *arguments) as process:
            return process.wait(timeout=120)

    def assert_holds(self, *, runs, orders=0):
        assert self.query("pragma integrity_check") == [("ok",)]
        assert self.query("select count(*) from orders") == [(orders,)]
        with closing(self.store()) as store:
            assert {run.id for run in store.runs(limit=1000)} == {f"run-{n}" for n in range(runs)}
            assert [store.get(f"run-{n}").output for n in range(runs)] == [2 * n for n in range(runs)]


@pytest.fixture(params=["sqlite3", "apsw"])
def shop(request, tmp_path):
    shop = Shop(request.param, tmp_path / "shop.db")
    shop.query("create table orders (item text)")
    return shop


def record(store, numbers):
    workflow = Workflow("doubling", double, output_key="doubled", store=store)
    for number in numbers:
        workflow.run({"number": number}, run_id=f"run-{number}")


def add_orders(connection, count):
    for _ in range(count):
        connection.execute("insert into orders values (?)", ("tea" * 500,))


def die():
    os.kill(os.getpid(), KILL)


def fork(work):
    child = os.fork()
    if child:
        return child
    try:
        signal.alarm(60)  # Ends a deadlock.
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def visit(shop):
    """Opens and closes the file. If no one else seems to be using it, that deletes the write-ahead log."""
    shop.query("select count(*) from orders")


def read_between_runs(shop):
    store = shop.store()
    record(store, range(10))
    visit(shop)
    record(store, range(10, 20))
    die()


def test_runs_survive_the_application_reading_and_closing(shop):
    assert shop.play(read_between_runs) == KILLED
    shop.assert_holds(runs=20)


def write_between_runs(shop):
    store = shop.store()
    for start in range(0, 20, 5):
        record(store, range(start, start + 5))
        with closing(shop.connect()) as connection:
            add_orders(connection, 5)
    store.close()


def test_both_sides_write_and_the_file_stays_sound(shop):
    assert shop.play(write_between_runs) == 0
    shop.assert_holds(runs=20, orders=20)


def retrieve_between_writes(shop):
    connection = shop.connect()
    connection.execute("pragma journal_mode = wal").fetchall()
    for count in (5, 10):
        add_orders(connection, 5)
        with closing(SqlRetriever(shop.path, None)) as retriever:
            assert retriever.query("select count(*) from orders").rows == [(count,)]
        assert shop.play(visit) == 0
    add_orders(connection, 5)
    die()


def test_the_applications_rows_survive_a_retriever_reading_and_closing(shop):
    assert shop.play(retrieve_between_writes) == KILLED
    shop.assert_holds(runs=0, orders=15)


def die_in_a_steps_transaction(shop):
    @agent(output_key="doubled", transaction=lambda: sqlite3.connect(shop.path))
    def order(number: int, ctx: Context) -> int:
        add_orders(ctx.tx, 1)
        if number == 3:
            die()
        return 2 * number

    workflow = Workflow("doubling", order, output_key="doubled", store=shop.store())
    for number in range(4):
        workflow.run({"number": number}, run_id=f"run-{number}")


def test_a_steps_rows_commit_with_it_or_not_at_all(tmp_path):
    shop = Shop("sqlite3", tmp_path / "shop.db")
    shop.query("create table orders (item text)")
    assert shop.play(die_in_a_steps_transaction) == KILLED
    assert shop.query("select count(*) from orders") == [(3,)]
    with closing(shop.store()) as store:
        assert [store.get(f"run-{n}").status for n in range(4)] == ["completed"] * 3 + ["running"]


def close_the_store_under_the_application(shop):
    store = shop.store()
    record(store, range(5))
    connection = shop.connect()
    add_orders(connection, 10)
    store.close()
    assert shop.play(visit) == 0
    add_orders(connection, 20)
    die()


def test_the_applications_rows_survive_the_store_closing(shop):
    assert shop.play(close_the_store_under_the_application) == KILLED
    shop.assert_holds(runs=5, orders=30)


def run_during_a_transaction(shop):
    store = shop.store()
    record(store, [0])
    connection = shop.connect()
    connection.execute("begin immediate")
    add_orders(connection, 1)
    running = ThreadPoolExecutor().submit(record, store, [1])
    # Nothing signals that a writer is being held up, so give it time to get through.
    assert not wait([running], timeout=0.3).done
    connection.execute("commit")
    running.result()
    die()


def test_a_run_waits_for_the_applications_write_lock(shop):
    assert shop.play(run_during_a_transaction) == KILLED
    shop.assert_holds(runs=2, orders=1)


def close_the_store_during_a_transaction(shop):
    store = shop.store()
    record(store, [0])
    connection = shop.connect()
    connection.execute("begin immediate")
    store.close()
    print("closed", flush=True)
    sys.stdin.read()


def test_the_applications_write_lock_survives_the_store_closing(shop):
    with shop.start(close_the_store_during_a_transaction) as process, closing(shop.connect()) as rival:
        assert process.stdout.readline() == "closed\n"
        rival.execute("pragma busy_timeout = 0").fetchall()
        with pytest.raises((sqlite3.OperationalError, apsw.BusyError), match="locked"):
            rival.execute("begin immediate")


def close_one_of_two_stores(shop):
    first, second = shop.store(), shop.store()
    record(first, range(5))
    record(second, range(5, 10))
    first.close()
    visit(shop)
    record(second, range(10, 15))
    record(first, range(15, 20))
    die()


def test_a_store_keeps_its_locks_when_another_closes(shop):
    assert shop.play(close_one_of_two_stores) == KILLED
    shop.assert_holds(runs=20)


def close_the_parent_under_a_child(shop, childs_store):
    store = shop.store()
    record(store, range(5))
    from_child, to_parent = os.pipe()
    from_parent, to_child = os.pipe()

    def in_child():
        own = store if childs_store == "inherited" else shop.store()
        record(own, range(5, 10))
        os.write(to_parent, b".")
        os.read(from_parent, 1)
        record(own, range(10, 20))
        die()

    child = fork(in_child)
    os.close(to_parent)
    assert os.read(from_child, 1)
    store.close()
    visit(shop)
    os.write(to_child, b".")
    assert exit_code(child) == KILLED


@needs_fork
@pytest.mark.parametrize("childs_store", ["new", "inherited"])
def test_a_childs_runs_survive_the_parent_closing(shop, childs_store):
    assert shop.play(close_the_parent_under_a_child, childs_store) == 0
    shop.assert_holds(runs=20)


def close_a_child_under_the_parent(shop):
    store = shop.store()
    record(store, range(5))

    def in_child():
        record(store, range(5, 10))
        store.close()
        visit(shop)

    assert exit_code(fork(in_child)) == 0
    visit(shop)
    record(store, range(10, 20))
    die()


@needs_fork
def test_the_parents_runs_survive_a_child_closing(shop):
    assert shop.play(close_a_child_under_the_parent) == KILLED
    shop.assert_holds(runs=20)


def leave_a_child_behind(shop, kind):
    store = shop.store()
    record(store, range(5))
    echo = "import sys; print('ready', flush=True); print(sys.stdin.readline(), end='', flush=True)"
    if kind == "forked":
        fork(lambda: exec(echo))
    else:
        # Unlike fork, this runs no fork handlers.
        os.posix_spawn(sys.executable, [sys.executable, "-c", echo], os.environ)
    signal.pause()


@needs_fork
@pytest.mark.parametrize("kind", ["forked", "spawned"])
def test_a_child_does_not_keep_a_killed_parents_locks(shop, kind):
    with shop.start(leave_a_child_behind, kind) as parent:
        assert parent.stdout.readline() == "ready\n"
        parent.kill()
        assert parent.wait() == KILLED
        # Leaving WAL mode needs the file to be free of every other lock.
        assert shop.query("pragma journal_mode = delete") == [("delete",)]
        print("still alive", file=parent.stdin, flush=True)
        assert parent.stdout.readline() == "still alive\n"
    shop.assert_holds(runs=5)


def fork_beside_busy_threads(shop):
    record(shop.store(), [0])
    stop = threading.Event()

    def reopen_and_read():
        store = shop.store()
        while not stop.is_set():
            assert store.get("run-0").output == 0
            store.close()

    def in_child(number):
        record(shop.store(), [number])
        visit(shop)

    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(reopen_and_read) for _ in range(2)]
        try:
            for number in range(1, 30):
                assert exit_code(fork(lambda number=number: in_child(number))) == 0
        finally:
            stop.set()
    for thread in threads:
        thread.result()


@needs_fork
def test_forking_while_other_threads_are_in_sqlite(shop):
    assert shop.play(fork_beside_busy_threads) == 0
    shop.assert_holds(runs=30)


def reopen_beside_the_application(shop):
    store = shop.store()
    record(store, [0])
    connection = shop.connect()
    add_orders(connection, 1)
    before = len(os.listdir("/dev/fd"))
    for _ in range(200):
        store.close()
        store.get("run-0")
    assert len(os.listdir("/dev/fd")) <= before + 10


@pytest.mark.skipif(os.name == "nt", reason="Windows has no /dev/fd, and no descriptor is parked there")
def test_reopening_does_not_leak_descriptors(shop):
    assert shop.play(reopen_beside_the_application) == 0


def record_on_cue(shop, number):
    print("ready", flush=True)
    sys.stdin.read()
    record(shop.store(), [int(number)])


def test_many_processes_create_the_file_at_once(tmp_path):
    shop = Shop("sqlite3", tmp_path / "new.db")
    with ExitStack() as stack:
        processes = [stack.enter_context(shop.start(record_on_cue, str(n))) for n in range(6)]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 6
        for process in processes:
            process.stdin.close()
        assert [process.wait(timeout=120) for process in processes] == [0] * 6
    assert shop.query("pragma journal_mode") == [("wal",)]
    shop.query("create table orders (item text)")
    shop.assert_holds(runs=6)


if __name__ == "__main__":
    scenario, driver, path, *arguments = sys.argv[1:]
    globals()[scenario](Shop(driver, path), *arguments)
