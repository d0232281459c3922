import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from perdure import LlmAgent, McpTools, RunFailed
from perdure.testing import ScriptedModel
from support.agents import flow, tell, use

COMMAND = [sys.executable, Path(__file__).with_name("mcp_server.py")]


@pytest.fixture(scope="module")
def shop():
    with closing(McpTools(COMMAND)) as shop:
        yield shop


def using(tools, *replies, store=None):
    return flow(LlmAgent("a", ScriptedModel(*replies, tell), "?", tools=[tools]), store=store)


def test_calls_and_errors(shop, call):
    run = call(using(shop, use("add", a=1, b=2), use("add", a="x", b=2), use("refuse")).run)
    good, bad, refused = run.output.split(" | ")
    assert good == "3" and bad.startswith("Error: $.a") and refused.startswith("Error: ") and "no stock" in refused


def test_refused_arguments_keep_the_connection(shop):
    before, refused, after = using(shop, use("process_id"), use("object_to"), use("process_id")).run().output.split("|")
    assert int(before) == int(after) and "wrong day" in refused


def test_a_server_that_dies_is_started_again_and_close_ends_it(shop):
    with pytest.raises(RunFailed):
        using(shop, use("die")).run()
    pid = int(using(shop, use("process_id")).run().output)
    shop.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_an_approved_call_is_made_by_a_new_connection(store):
    def model(messages, tools):
        assert [spec["name"] for spec in tools] == ["process_id"]
        return tell(messages) or use("process_id")

    for status in ("waiting", "completed"):
        with closing(McpTools(COMMAND, only=["process.id"], approval=True)) as tools:
            run = flow(LlmAgent("a", model, "?", tools=[tools]), store=store).run(run_id="r")
        assert run.status == status
        for pending in run.pending:
            pending.complete(True)
    assert run.output.isdigit()


def test_only_names_a_missing_tool():
    with closing(McpTools(COMMAND, only="sub")) as tools, pytest.raises(RunFailed, match="no tool 'sub'"):
        using(tools).run()


def test_a_missing_program(tmp_path):
    with closing(McpTools([tmp_path / "absent"])) as tools, pytest.raises(RunFailed, match="absent"):
        using(tools).run()
