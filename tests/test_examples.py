"""The demo, the examples, and every Python block of the documentation and the docstrings."""

import ast
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from support.chat_server import ChatServer, Say
from support.manual import DOCS, ROOT, TUTORIAL, blocks

PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])
# Any fence that a reader would see as Python: indented or quoted, of any length, and under any of Python's names.
PYTHON_FENCE = re.compile(r"^[ \t>*+\d.-]*(?:`{3,}|~{3,})[ \t{.]*(?:i?py|python).*", re.MULTILINE | re.IGNORECASE)


def python_blocks(markdown):
    return [block.text for block in blocks(markdown) if block.language == "python"]


def has_python_that_is_not_run(markdown):
    return len(PYTHON_FENCE.findall(markdown)) != len(python_blocks(markdown))


def name_of(path):
    return str(path.relative_to(ROOT))


def python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        **{"stdin": subprocess.DEVNULL} | options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


# The tutorial's blocks are files of their own, which test_tutorial.py writes.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page != TUTORIAL and python_blocks(page.read_text())], ids=name_of
)
def test_the_blocks_of_a_page_run_in_order(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(python_blocks(page.read_text())))
    python(script, cwd=tmp_path)


def test_no_page_has_python_that_is_not_run():
    texts = {name_of(page): page.read_text() for page in PAGES}
    # These two blocks are parts of an Alembic project, in which integrations/test_alembic.py runs them.
    texts["docs/alembic.md"] = texts["docs/alembic.md"].replace("```py\n", "```text\n", 2)
    assert [name for name, text in texts.items() if has_python_that_is_not_run(text)] == []


@pytest.mark.parametrize(
    "fence", ["```py", "```python3", "```pycon", "```Python", "``` python", "```python x", "    ```python", "~~~python"]
)
def test_a_fence_that_would_not_be_run_is_found(fence):
    assert has_python_that_is_not_run(f"```python\npass\n```\n\n{fence}\npass\n```\n")


def test_the_examples_in_docstrings_run(tmp_path):
    definitions = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
    docstrings = [
        ast.get_docstring(node) or ""
        for source in ROOT.glob("python/perdure/**/*.py")
        for node in ast.walk(ast.parse(source.read_text()))
        if isinstance(node, definitions)
    ]
    assert any(docstrings)
    example = tmp_path / "example.py"
    for docstring in docstrings:
        if ">>> " in docstring:
            (tmp_path / "example.txt").write_text(docstring)
            python("-m", "doctest", "example.txt", cwd=tmp_path)
        # A block under "Example:" is indented, so its fence's indent is taken off each of its lines.
        for indent in set(re.findall(r"^( *)```python$", docstring, re.MULTILINE)):
            example.write_text("\n".join(python_blocks(re.sub(rf"(?m)^{indent}", "", docstring))))
            python(example, cwd=tmp_path)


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
