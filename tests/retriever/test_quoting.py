"""Row filters, queries and the store, under server settings that change what quotes and backslashes mean."""

from contextlib import closing, contextmanager

import pytest

from perdure import SqlRetriever, SqlStore, Workflow, agent
from perdure.testing import ScriptedModel
from support.databases import connect, dialect, execute
from support.servers import MariaDB

OWNERS = ["corp\\bob", "corp\\\\bob", "corp\bob", "corpbob", "ends\\", "\\' or 1=1 -- ", "o'neil", "owner", "al"]


@pytest.fixture(scope="module")
def own_mariadb(mariadb):
    """A server whose mode no other test depends on."""
    with MariaDB() as server:
        yield server


@contextmanager
def in_mode(server, mode):
    server.execute(f"set global sql_mode = '{mode}'")
    with server.database() as url:
        yield url


def add_files(url):
    with connect(url, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute("create table files (id int, owner text)")
        for row in enumerate(OWNERS):
            cursor.execute("insert into files values (%s, %s)", row)
    return url


@pytest.fixture(params=["", "NO_BACKSLASH_ESCAPES", "ANSI,NO_BACKSLASH_ESCAPES", "ANSI_QUOTES", "on", "off"])
def url(request, new_database):
    if request.param in ("on", "off"):
        url = new_database("postgres")
        execute(url, f"alter database {url.rpartition('/')[2]} set standard_conforming_strings = {request.param}")
        yield add_files(url)
    else:
        with in_mode(request.getfixturevalue("own_mariadb"), request.param) as url:
            yield add_files(url)


def test_a_filters_value_finds_its_own_row(url):
    with closing(SqlRetriever(url, None, row_filters={"files": "owner = :owner"})) as retriever:
        for row in enumerate(OWNERS):
            assert retriever.query("select * from files", {"owner": row[1]}).rows == [row]


def test_text_means_what_it_means_to_the_server(url):
    conditions = [r"owner = 'corp\bob'", r"owner <> 'corp\\bob'", r"owner like 'corp\\b%'", "\"owner\" <> 'owner'"]
    conditions.append(r"owner <> '\al'")
    if dialect(url) == "mysql" and "NO_BACKSLASH" in execute(url, "select @@sql_mode")[0][0]:
        conditions.append(r"owner in ('ends\', 'o''neil')")
    for condition in conditions:
        query = f"select id from files where {condition} order by id"
        with (
            closing(SqlRetriever(url, None)) as whole,
            closing(SqlRetriever(url, None, row_filters={"files": condition})) as filtered,
        ):
            found = whole.query(query).rows, filtered.query("select id from files order by id").rows
        assert found == (execute(url, query),) * 2, condition


def test_the_model_is_told_of_the_mode(own_mariadb):
    model = ScriptedModel("select count(*) from files")
    with in_mode(own_mariadb, "NO_BACKSLASH_ESCAPES") as url, closing(SqlRetriever(add_files(url), model)) as retriever:
        assert retriever.retrieve("How many?").rows == [(len(OWNERS),)]
    assert "NO_BACKSLASH_ESCAPES" in str(model.prompts[0])


def test_the_store_keeps_any_text(url):
    with SqlStore(url) as store:
        workflow = Workflow("a\\'b", agent(lambda: 1, transaction=lambda: connect(url)), store=store)
        for owner in OWNERS[:2] + OWNERS[4:]:
            workflow.run(run_id=owner, labels={"owner": owner})
            assert [run.id for run in store.runs(workflow="a\\'b", labels={"owner": owner})] == [owner]


@pytest.mark.parametrize(("before", "after"), [("", "NO_BACKSLASH_ESCAPES"), ("NO_BACKSLASH_ESCAPES", "")])
def test_a_mode_that_changes_does_not_change_a_value(own_mariadb, before, after):
    with in_mode(own_mariadb, before) as url:
        retriever = SqlRetriever(add_files(url), None, row_filters={"files": "owner = :owner"})
        retriever.describe()
        own_mariadb.execute(f"set global sql_mode = '{after}'")
        for row in enumerate(OWNERS):
            retriever.close()
            assert retriever.query("select * from files", {"owner": row[1]}).rows == [row]
        retriever.close()
