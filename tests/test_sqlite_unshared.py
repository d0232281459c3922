"""Where the start-up test of locking fails, a file is used only while nothing else in the process uses it.

That test runs once in a process, so each scenario runs in a child for which it fails.
"""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from perdure import SqlRetriever, SqlStore, StoreError, Workflow

if os.name == "nt":
    pytest.skip("on Windows there is no test of locking that could fail", allow_module_level=True)

from perdure import QueryFailed
from support.needs import unavailable
from support.processes import Child, eventually, hear, in_child, say

# This makes Linux look like a system with neither OFD locks nor /proc, and on request without /dev/fd.
PLAINER_SYSTEM = r"""
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW) return errno = EINVAL, -1;
    return REAL(fcntl)(descriptor, command, argument);
}

ssize_t readlink(const char *path, char *target, size_t size) {
    if (!strcmp(path, "/proc/self")) return errno = ENOENT, -1;
    return REAL(readlink)(path, target, size);
}

DIR *opendir(const char *path) {
    if (getenv("WITHOUT_DEV_FD") && !strcmp(path, "/dev/fd")) return errno = ENOENT, NULL;
    return REAL(opendir)(path);
}
"""


@pytest.fixture(scope="session")
def plainer_system(tmp_path_factory):
    if not shutil.which("cc"):
        unavailable("there is no C compiler")
    library = tmp_path_factory.mktemp("preload") / "plainer.so"
    command = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-", "-ldl"]
    subprocess.run(command, input=PLAINER_SYSTEM, text=True, check=True)
    return library


@pytest.fixture
def shop(request, tmp_path, monkeypatch):
    """A file with one order. The test of locking fails in this test's children."""
    if sys.platform == "linux":
        monkeypatch.setenv("LD_PRELOAD", str(request.getfixturevalue("plainer_system")))
    else:
        # There is then nowhere to run the test, since macOS has no /dev/shm and its root is read-only.
        monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
        monkeypatch.chdir("/")
    path = tmp_path / "shop.db"
    write(path, "create table orders (item text); insert into orders values ('tea')")
    return path


def connect(path):
    return sqlite3.connect(path, isolation_level=None, timeout=0)


def write(path, script):
    with closing(connect(path)) as connection:
        connection.executescript(script)


def count(retriever):
    return retriever.query("select count(*) from orders").rows[0][0]


def refusal(action, *arguments):
    with pytest.raises(StoreError) as raised:
        action(*arguments)
    return str(raised.value)


def is_open(path):
    for number in os.listdir("/dev/fd"):
        with suppress(OSError):
            if os.path.samestat(os.fstat(int(number)), os.stat(path)):
                return True
    return False


def take_turns(path):
    retriever = SqlRetriever(path, None)
    for orders in range(1, 4):
        assert count(retriever) == orders
        assert not is_open(path)
        with pytest.raises(QueryFailed, match="overflow"):
            retriever.query("select abs(-9223372036854775807 - 1) from orders")
        assert not is_open(path)
        write(path, "insert into orders values ('tea')")
    say(refusal(SqlStore(path).runs))
    say(count(retriever))


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_a_retriever_and_the_application_take_turns_on_a_file_that_a_store_refuses(shop, journal_mode):
    write(shop, f"pragma journal_mode = {journal_mode}")
    with Child(take_turns, shop) as child:
        assert re.search(r"shop\.db holds the table 'orders'.*a file of its own, or use [\w ]+\.$", child.read())
        child.expect(4)
        child.finish()


def use_under_a_transaction(path, other_name):
    retriever = SqlRetriever(other_name, None)
    with closing(connect(path)) as connection:
        connection.execute("begin immediate")
        connection.execute("insert into orders values ('tea')")
        stores = [SqlStore(other_name), SqlStore(f"file:{other_name}?mode=ro")]
        say([refusal(count, retriever), *(refusal(store.runs) for store in stores)])
        hear()
        connection.execute("commit")
    say(count(retriever))


@pytest.mark.parametrize("lists_descriptors", [True, False])
def test_a_file_that_the_application_has_open_is_refused_until_it_is_closed(shop, monkeypatch, lists_descriptors):
    if not lists_descriptors:
        monkeypatch.setenv("WITHOUT_DEV_FD", "1")
    link = shop.with_name("link.db")
    link.symlink_to(shop)
    with Child(use_under_a_transaction, shop, link) as child:
        for message in child.read():
            assert re.search(r"link\.db is open elsewhere in this process.*Close your own connections", message)
        # Had the child opened and closed the file, its application would have lost the write lock.
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            write(shop, "begin immediate")
        child.tell()
        child.expect(2)
        child.finish()


def open_during_a_query(path):
    retriever = SqlRetriever(path, None)
    say(count(retriever))
    hear()
    query = ThreadPoolExecutor().submit(refusal, count, retriever)
    eventually(lambda: is_open(path))
    with closing(connect(path)):
        say("opened")
        say(query.result())
    say(refusal(count, retriever))


def test_a_query_fails_if_the_application_opens_the_file_meanwhile(shop):
    with Child(open_during_a_query, shop) as child, closing(connect(shop)) as blocker:
        child.expect(1)
        # The child's next query waits for this lock with the file open.
        blocker.execute("begin exclusive")
        child.tell()
        child.expect("opened")
        blocker.execute("rollback")
        for _ in range(2):
            assert re.search(r"shop\.db was opened elsewhere in this process during a query.*Restart", child.read())
        child.finish()


def be_refused_over_the_log(path):
    say([refusal(SqlStore(path).runs), refusal(count, SqlRetriever(path, None))])


def test_a_retriever_is_refused_where_a_refused_store_has_left_the_log_open(shop):
    path = shop.with_name("new.db")
    with closing(connect(path)) as elsewhere:
        elsewhere.executescript("pragma journal_mode = wal; create table orders (item text)")
        for message in in_child(be_refused_over_the_log, path):
            assert "holds the table 'orders'" in message


def share_a_stores_file(path):
    store = SqlStore(path)
    workflow = Workflow("one", lambda: 1, store=store)
    workflow.run()

    def open_and_close(_):
        # The store's tables are hidden from a retriever, but it reads the file to find that out.
        return SqlRetriever(store, None).query("select 1").rows

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(open_and_close, range(12))) == [[(1,)]] * 12
    say(len(SqlStore(f"file:{path}?mode=ro").runs()))
    hear()
    workflow.run()
    say(len(store.runs()))
    hear()


def test_a_store_and_a_retriever_share_the_stores_own_file(shop):
    path = shop.with_name("own.db")
    with Child(share_a_stores_file, path) as child:
        child.expect(1)
        # Leaving WAL mode needs the file to be free of every other lock.
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            write(path, "pragma journal_mode = delete")
        child.tell()
        child.expect(2)
        child.kill()
    with closing(connect(path)) as connection:
        assert connection.execute("select status from perdure_runs").fetchall() == [("completed",)] * 2


def start_in_a_transaction(path):
    workflow = Workflow("one", lambda: 1, store=SqlStore(path))
    with closing(sqlite3.connect(path)) as connection:
        say(refusal(lambda: workflow.start(tx=connection)))


def test_the_applications_connection_cannot_write_the_stores_tables(shop):
    assert "your connection cannot share" in in_child(start_in_a_transaction, shop.with_name("own.db"))


@pytest.mark.usefixtures("shop")
def test_the_demo_gives_the_store_a_file_of_its_own():
    command = [sys.executable, "-m", "perdure", "demo"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"\[process \d+\] (\w+):", done.stdout) == ["triage", "look_up", "draft", "send"]
    for part in ["a temporary SQLite file of their own", "espresso machine", "is completed", "Replies sent: 1"]:
        assert part in done.stdout
