"""The demo, the examples and every Python block of the documentation."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.chat_server import ChatServer, Say

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        **{"stdin": subprocess.DEVNULL} | options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text())))
    python(script, cwd=tmp_path)


def test_the_demo_runs_each_step_once_across_two_processes(tmp_path):
    output = python("-m", "perdure", "demo", cwd=tmp_path)
    processes, steps = zip(*re.findall(r"\[process (\d+)\] (\w+):", output), strict=True)
    assert steps == ("triage", "look_up", "draft", "send")
    assert processes[0] == processes[1] == processes[2] != processes[3]
    assert f"Process {processes[0]} was killed with SIGKILL" in output
    assert "plain functions" in output and "scripted" in output and "espresso machine" in output
    assert "Replies sent: 1" in output
    assert not list(tmp_path.iterdir())


def test_the_demo_asks_on_a_terminal():
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"perhaps\nn\n")
    output = python("-m", "perdure", "demo", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)
    assert "Replies sent: 0" in output


def test_credits_over_chinook_keep_their_checkpoints_in_the_same_file(test_data, tmp_path):
    path = shutil.copyfile(test_data / "chinook/Chinook_Sqlite.sqlite", tmp_path / "chinook.sqlite")
    example = (ROOT / "examples/chinook_credit.py", path, "Canada")
    assert python(*example).startswith("waiting Grant these credits? François Tremblay: 3.96")
    assert python(*example, "approve") == python(*example, "approve") == "completed\n"
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("select count(*), count(distinct CustomerId) from Credit").fetchone() == (3, 3)
        assert database.execute("select id, status from perdure_runs").fetchall() == [("credits-Canada", "completed")]
        assert database.execute("select count(*) from Invoice").fetchone() == (412,)
        assert database.execute("pragma integrity_check").fetchone() == ("ok",)


def test_the_demo_and_ask_use_a_model_server(tmp_path):
    query = "select item from orders where id = 1042"
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript("create table orders (id, item); insert into orders values (1042, 'kettle')")
    with ChatServer(Say(query), Say(query)) as server:
        model = ["--model", "m", "--base-url", server.url]
        output = python("-m", "perdure", "demo", *model)
        assert query in output and "scripted" not in output
        output = python("-m", "perdure", "ask", "--db", tmp_path / "shop.db", *model, "What is order 1042?")
        assert output == f"{query}\n\nitem\nkettle\n"
