import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date
from decimal import Decimal

import numpy
import pandas
import polars
import pytest

from perdure import SqlStore, Workflow, human
from support.chat_server import ChatServer, Say


def gate(store, name="gate", prompt="Go on?"):
    return Workflow(name, human("ok", prompt=prompt, answer_type=bool), store=store)


def test_runs_are_filtered_and_paged_newest_first(cli, store):
    def ids(*flags):
        return "".join(run["id"] for run in cli("runs", "--json", *flags).data)

    assert cli("runs").out == "No runs.\n"
    gate(store).run(run_id="a", labels={"team": "x=y"})
    gate(store).start(run_id="b")
    gate(store, "other").run(run_id="c")
    assert ids() == ids("--status", "Waiting", "--status", "queued") == "cba"
    assert (ids("--status", "queued"), ids("--workflow", "other"), ids("--label", "team=x=y")) == ("b", "c", "a")
    assert (ids("--limit", "2"), ids("--after", "b")) == ("cb", "a")
    assert "--after 'b'" in cli("runs", "--limit", "2").err


def test_common_options_stand_on_either_side_on_every_database(cli, store_url):
    with SqlStore(store_url, table_prefix="my_") as store:
        gate(store).run(run_id="a")
    common = ("--store", store_url, "--table-prefix", "my_", "--json")
    (question,) = cli(*common, "pending").data
    assert cli("pending", *common).data == [question]
    assert (question["run_id"], question["id"], question["prompt"]) == ("a", "ok", "Go on?")
    assert "lacks Perdure's tables" in cli("runs", "--store", store_url, code=5).err


def test_every_value_has_a_json_form(cli, store):
    forms = [
        (float("nan"), "NaN"),
        (10**5000, hex(10**5000)),
        (b"\xff", "/w=="),
        ("\ud800", "\\ud800"),
        ({(1, 2): {3}}, {"[1, 2]": [3]}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ((Decimal("1.5"), date(2030, 1, 2)), ["1.5", "2030-01-02"]),
        (numpy.array([1, numpy.inf]), [1, "Infinity"]),
        (pandas.DataFrame({"a": [1]}), {"index": [0], "columns": ["a"], "data": [[1]]}),
        (polars.DataFrame({"a": [1]}), {"columns": ["a"], "data": [[1]]}),
    ]
    deep = []
    for _ in range(190):
        deep = {"in": deep}
    gate(store).run({"values": [value for value, _ in forms], "deep": deep}, run_id="a")
    assert cli("show", "a", "--json").data["scope"] == {"values": [form for _, form in forms], "deep": deep}
    assert "--json has it all" in cli("show", "a").out


@pytest.mark.parametrize("command", [["runs"], ["pending"], ["show", "a\x1b[2J"]])
def test_stored_text_is_escaped(cli, store, command):
    gate(store, prompt="{text}").run({"text": "\x1b[2J\r\u202e"}, run_id="a\x1b[2J", labels={"k": "\x9b"})
    out = cli(*command).out
    assert "\\x1b[2J" in out and out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    "command",
    [
        "runs",
        "pending",
        "show a",
        "answer a b c",
        "send a b",
        "cancel a",
        "retry a",
        "stats",
        "follow a",
        "erase --label a=b",
    ],
)
def test_neither_a_file_nor_tables_are_created(cli, folder, command):
    assert "no SQLite file" in cli(*command.split(), "--store", "sqlite:///typo.db", code=5).err
    assert not list(folder.iterdir())
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("create table orders (id)")
        cli(*command.split(), "--store", "shop.db", code=5)
        assert shop.execute("select name from sqlite_master").fetchall() == [("orders",)]


def test_schema_needs_no_database(cli, folder):
    sql = cli("schema", "--store", "new.db", "--table-prefix", "my_").out
    assert "my_runs" in sql and not list(folder.iterdir())
    with closing(sqlite3.connect("new.db")) as database:
        database.executescript(sql)
    assert cli("runs", "--store", "new.db", "--table-prefix", "my_", "--json").data == []


def test_bad_input_has_its_exit_code(cli, store, monkeypatch):
    cli("show", "nobody", code=3)
    for command in ("", "runs --limit 0", "runs --label x", "runs --store=", "prune --older-than 30"):
        cli(*command.split(), code=2)
    monkeypatch.delenv("PERDURE_STORE")
    assert "PERDURE_STORE" in cli("runs", code=2).err


def test_passwords_are_not_shown(cli, new_database):
    url = f"postgresql://nobody:hunter2@{new_database('postgres').rpartition('@')[2]}"
    for arguments, code in [(["runs", "--store", url], 5), (["runs", url], 2), ([url], 2), (["worker", url], 2)]:
        assert "hunter2" not in cli(*arguments, code=code).err


def test_an_ascii_terminal_and_a_closed_pipe(store):
    gate(store, prompt="Caf\u00e9?").run()
    command = [sys.executable, "-m", "perdure", "pending"]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert b"Caf\\xe9?" in done.stdout
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ask_prints_json(cli):
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript("create table orders (id integer); insert into orders values (7)")
    with ChatServer(Say("select id from orders")) as server:
        data = cli("ask", "Which?", "--db", "shop.db", "--model", "m", "--base-url", server.url, "--json").data
    assert (data["columns"], data["rows"], data["truncated"]) == (["id"], [[7]], False)
