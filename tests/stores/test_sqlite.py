import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from perdure import InvalidArgument, SqlStore, StoreError, Workflow, agent
from support.steps import gate


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def start(url, run_id="r", **options):
    with SqlStore(url, **options) as store:
        return Workflow("w", gate(), store=store).run(run_id=run_id, labels={"a": "b"})


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("form", ["sqlite:///{}", "sqlite+aiosqlite:///{}", "{}", "sqlite:///runs.db", "runs.db"])
def test_each_form_of_address_reaches_the_file(path, monkeypatch, form):
    monkeypatch.chdir(path.parent)
    start(form.format(path))
    assert sql(path, "select id, status from perdure_runs") == [("r", "waiting")]


@pytest.mark.parametrize("url", ["", None, "sqlit:///runs.db", "unknown://user:hunter2@/db"])
def test_a_bad_url_is_refused_without_showing_a_password(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidArgument) as caught:
        SqlStore(url)
    assert "hunter2" not in str(caught.value) and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["absent/runs.db", "."])
def test_a_path_that_cannot_be_opened_is_named(tmp_path, name):
    with pytest.raises(StoreError, match=tmp_path.name):
        start(tmp_path / name)


def test_a_file_that_is_not_a_database_is_left_alone(path):
    path.write_text(content := "name,total\n" * 500)
    with pytest.raises(StoreError, match="not a database"):
        start(path)
    assert path.read_text() == content


def child(path, script):
    prelude = "import os, resource, sys\nfrom perdure import *\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + script], cwd=path.parent, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_read_only_file_is_a_store_error(path):
    start(path)
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write to any file")
    with pytest.raises(StoreError):
        start(path, "other")


FULL_DISK = """
store = SqlStore("runs.db", lease=1)
store.runs()
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
try:
    steps = agent(lambda: 1, name="small"), agent(lambda: os.urandom(2 << 20), name="big")
    Workflow("w", *steps, store=store).run(run_id="r")
except StoreError:
    print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file size limit, and takeover from a dead owner")
def test_a_full_disk_keeps_what_was_recorded(path):
    assert child(path, FULL_DISK) == "refused"
    with SqlStore(path) as store:
        steps = agent(lambda: 1 / 0, name="small"), agent(lambda: 2, name="big")
        assert Workflow("w", *steps, store=store).resume("r").output == 2
    assert sql(path, "pragma integrity_check") == [("ok",)]


def test_prefixes_keep_stores_apart(path):
    for prefix in ("one_", "two_"):
        start(path, prefix, table_prefix=prefix)
    with SqlStore(path, table_prefix="one_") as store:
        assert [run.id for run in store.runs()] == ["one_"]
    assert {name[:4] for (name,) in sql(path, "select tbl_name from sqlite_master")} == {"one_", "two_"}


@pytest.mark.parametrize("prefix", ["", "a b", 'a"; drop table x; --', "x" * 41])
def test_a_bad_prefix_is_refused(path, prefix):
    with pytest.raises(InvalidArgument, match="table_prefix"):
        SqlStore(path, table_prefix=prefix)


def test_newer_tables_ask_for_an_upgrade(path):
    start(path)
    sql(path, "insert into perdure_meta values (999)")
    with pytest.raises(StoreError, match=r"(?i)upgrade"):
        start(path, "other")
    assert sql(path, "select id from perdure_runs") == [("r",)]


def test_delete_leaves_no_rows(path):
    start(path)
    with SqlStore(path) as store:
        store.delete("r")
    assert [sql(path, f"select * from perdure_{name}") for name in ("runs", "entries", "labels")] == [[], [], []]


def test_a_long_entry_is_stored_in_short_rows_that_fill_their_pages(path):
    value = os.urandom(3 << 20)
    with SqlStore(path) as store:
        Workflow("w", lambda: value, store=store).run(run_id="r")
    with SqlStore(path) as store:
        assert store.get("r").output == value
    ((longest, stored),) = sql(path, "select max(length(body)), sum(length(body)) from perdure_entries")
    assert longest < 20_000
    assert path.stat().st_size < stored * 1.1
