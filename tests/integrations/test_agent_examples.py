"""Kills the example of each adapter while it waits for its model, and resumes it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.chat_server import ChatServer, Say, hold

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["pydantic_ai_agent", "openai_agent", "langgraph_agent"])
def test_a_killed_agent_goes_on_without_repeating_a_call(tmp_path, name):
    def start(*arguments):
        settings = os.environ | {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "unused"}
        command = [sys.executable, example, "desk.db", *arguments]
        return subprocess.Popen(command, cwd=tmp_path, env=settings, stdout=subprocess.PIPE, text=True)

    example = EXAMPLES / f"{name}.py"
    look_up, refund = ("a", "look_up", '{"order": 7}'), ("b", "refund", '{"order": 7, "amount": 40}')
    with ChatServer(Say(calls=(look_up,)), hold, Say(calls=(refund,)), "It is refunded.") as server:
        with start() as first:
            while not server.holding.wait(0.1):
                assert first.poll() is None
            first.kill()
            assert (first.communicate()[0], first.returncode) == ("Looking up order 7\n", -signal.SIGKILL)
        with start("approve") as second:
            assert (second.communicate()[0], second.returncode) == ("Refunding 40\nIt is refunded.\n", 0)
    assert len(server.requests) == 4 and "40 euros" in str(server.requests[-1].body)
    assert len(example.read_text().splitlines()) < 60
