import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from perdure.testing import check_recovery
from support.chat_server import ChatServer, Say
from support.repeats import check_nothing_recorded_repeats

SCRIPT = Path(__file__).parents[2] / "examples/support_desk.py"
desk = runpy.run_path(str(SCRIPT))


def shop(folder):
    desk["create_shop"](folder / "desk.db")
    return folder / "desk.db"


def outbox(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("select * from outbox").fetchall()


def command(*arguments):
    return subprocess.check_output([sys.executable, SCRIPT, *arguments], text=True)


def test_no_crash_repeats_a_recorded_model_call():
    def build(calls, path):
        return desk["build"](path, lambda messages: calls.append(str(messages)) or desk["scripted_model"](messages))

    calls = check_nothing_recorded_repeats(
        build, desk["TICKET"], setup=shop, observe=outbox, answers={"approved": True}
    )
    assert len(calls) == 6
    assert "shipped" in calls[2] and "packed" not in str(calls)


@pytest.mark.timeout(600)
def test_the_reply_is_sent_once_under_sigkill():
    def build(path):
        return desk["build"](path, desk["scripted_model"])

    def observe(path):
        assert len(outbox(path)) == 1
        return outbox(path)

    check_recovery(build, desk["TICKET"], setup=shop, observe=observe, answers={"approved": True}, mode="kill")


@pytest.mark.parametrize(("decision", "sent"), [("approve", 1), ("reject", 0)])
def test_the_decision_comes_in_a_later_process(tmp_path, decision, sent):
    path = tmp_path / "desk.db"
    assert "scripted.\nwaiting Send this? Your kettle, order 1042" in command(path)
    assert command(path, decision) == command(path, decision)
    assert outbox(path) == [("T-1", 7, "Your kettle, order 1042, has shipped.")] * sent


def test_it_uses_a_model_server(tmp_path):
    with ChatServer(*map(Say, ["shipping", "select * from orders", "Soon.", '{"is_good": true}'])) as server:
        output = command(tmp_path / "desk.db", "--model", "m", "--base-url", server.url)
    assert output == "waiting Send this? Soon.\nReplies sent: 0\n"
