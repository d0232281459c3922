"""SQLite's `file:` form, and its parameters."""

import os
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy

from perdure import InvalidArgument, SqlStore, StoreError, Workflow
from support.urls import ask, use_store


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")
    with closing(sqlite3.connect("my shop.db")) as connection:
        connection.executescript("create table orders (id); insert into orders values (7)")
    return tmp_path / "data/my shop.db"


@pytest.mark.parametrize(
    "url",
    [
        "sqlite:///file:my shop.db?mode=rwc&uri=true",
        "sqlite+pysqlite:///file:{folder}/my%20shop.db?uri=True&cache=shared&timeout=3&mode=rw",
        "sqlite:///file://{folder}/my shop.db?uri=1",
        "file:my%20shop.db",
        "file://localhost{folder}/my%20shop.db?mode=rw#part",
    ],
)
def test_a_uri_names_its_file(shop, url):
    url = url.format(folder=shop.parent)
    for database in [url] if url.startswith("file:") else [url, sqlalchemy.create_engine(url)]:
        use_store(database)
        assert ask(database, "select id from orders") == 7
    assert SqlStore(shop).runs()
    assert all(name.startswith(shop.name) for name in os.listdir())


@pytest.mark.parametrize("query", ["mode=ro", "immutable=1"])
def test_a_read_only_file_is_read_and_not_written(shop, query):
    use_store(shop)
    before, url = shop.read_bytes(), f"sqlite:///file:my shop.db?{query}&uri=true"
    assert ask(url, "select id from orders") == 7
    with SqlStore(url) as store:
        assert len(store.runs()) == 1
        with pytest.raises(StoreError, match="read-only"):
            Workflow("w", store=store).run()
    assert shop.read_bytes() == before


@pytest.mark.parametrize("url", ["file:new.db?mode=ro", "file:new.db?mode=rw", "sqlite:///new.db?mode=rw"])
def test_only_rwc_creates_a_file(url):
    with pytest.raises(StoreError, match="exist"):
        use_store(url)
    assert not os.path.exists("new.db")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("sqlite:///file:a?mode=memory&cache=shared&uri=true", "in-memory"),
        ("sqlite:///file::memory:?uri=true", "in-memory"),
        ("file:", "in-memory"),
        ("file:/a?vfs=memdb", "vfs"),
        ("file:a.db?mode=readonly", "mode"),
        ("file://elsewhere/a.db", "host"),
        ("sqlite:///file:a.db", "uri=true"),
    ],
)
def test_what_names_no_lasting_file_is_refused(url, cause):
    with pytest.raises(InvalidArgument, match=cause):
        SqlStore(url)


def test_runs_in_a_file_named_like_the_uri_are_not_left_behind():
    use_store("./file:my shop.db")
    with pytest.raises(StoreError, match=r"file:my shop\.db is named like this URL"):
        use_store("sqlite:///file:my shop.db?uri=true")
    assert len(SqlStore("sqlite:///file:my shop.db").runs()) == 1
