"""Kills the Django example and resumes it. This file needs only pytest, Django and an installed Perdure."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/django_orders.py"
# This runs the example unchanged, and kills it at a step's UPDATE, or else once that step has committed.
KILLER = """
import os, runpy, signal, sys
from django.db import transaction
from django.db.backends.signals import connection_created

column, moment = sys.argv[1:3]
del sys.argv[:3]

def die():
    os.kill(os.getpid(), signal.SIGKILL)

def watch(execute, sql, *rest):
    result = execute(sql, *rest)
    if sql.startswith("UPDATE") and column in sql:
        die() if moment == "before" else transaction.on_commit(die)
    return result

connection_created.connect(lambda connection, **_: connection.execute_wrappers.append(watch), weak=False)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("moment", ["before", "after"])
def test_each_step_happens_once_when_killed_around_its_commit(tmp_path, moment):
    def python(*arguments, status=0):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (status, "")
        return done.stdout

    def kill_at(column):
        python("-c", KILLER, column, moment, EXAMPLE, "shop.db", "approve", status=-signal.SIGKILL)
        with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
            assert shop.execute(f"select {column} from shop_order").fetchall() == [(int(moment == "after"),)]

    kill_at("reserved")
    assert python(EXAMPLE, "shop.db") == "waiting {'reserved': 1, 'shipped': 0}\n"
    kill_at("shipped")
    # A callback is lost if the process dies between the commit and its turn, as anywhere in Django.
    notice = "Order 1 is on its way\n" if moment == "before" else ""
    assert python(EXAMPLE, "shop.db") == notice + "completed {'reserved': 1, 'shipped': 1}\n"


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 60
