import pytest

from llm.mcp_server import COMMAND, Shop, calling, connected
from perdure import Approve, InvalidAnswer, LlmAgent, RunFailed
from support.agents import flow, tell, use, using


@pytest.fixture(scope="module")
def shop():
    with connected(COMMAND) as shop:
        yield shop


def test_calls_and_errors(shop, call):
    run = call(using([shop], use("add", a=1, b=2), use("add", a="x", b=2), use("refuse")).run)
    good, bad, refused = run.output.split(" | ")
    assert good == "3" and bad.startswith("Error: $.a") and refused.startswith("Error: ") and "no stock" in refused


def test_refused_arguments_keep_the_connection(shop):
    replies = use("process_id"), use("fail", code=-32602, message="wrong day"), use("process_id")
    before, refused, after = using([shop], *replies).run().output.split("|")
    assert int(before) == int(after) and "wrong day" in refused


@pytest.mark.parametrize("code", [-32603, -32000])
def test_a_protocol_error_fails_the_step_and_keeps_the_process(shop, code):
    before = calling(shop, "process_id").run().output
    with pytest.raises(RunFailed, match="MCPError: upstream is down"):
        calling(shop, "fail", code=code, message="upstream is down").run()
    assert calling(shop, "process_id").run().output == before


def test_an_approved_call_is_made_by_a_new_connection(store):
    def model(messages, tools):
        assert [spec["name"] for spec in tools] == ["process_id"]
        return tell(messages) or use("process_id")

    for status in ("waiting", "completed"):
        with connected(Shop(), only=["process.id"], approval=True) as tools:
            run = flow(LlmAgent("a", model, "?", tools=[tools]), store=store).run(run_id="r")
        assert run.status == status
        for pending in run.pending:
            pending.complete(True)
    assert run.output.isdigit()


def test_only_names_a_missing_tool():
    with connected(Shop(), only="sub") as tools, pytest.raises(RunFailed, match="no tool 'sub'"):
        using([tools]).run()


def test_a_blocking_run_and_close_inside_an_async_agent():
    async def outer():
        try:
            return calling(tools, "add", a=1, b=2).run().output
        finally:
            tools.close()

    with connected(Shop()) as tools:
        assert calling(tools, "add", a=1, b=1).run().output == "2"
        assert flow(outer).run().output == "3"


def test_a_person_changes_the_arguments_within_the_server_s_schema(store):
    with connected(Shop(), only=["add"], approval=True) as tools:
        workflow = using([tools], use("add", a=1, b=2), store=store)
        (question,) = workflow.run(run_id="r").pending
        with pytest.raises(InvalidAnswer, match="/b"):
            question.complete(Approve({"a": 1, "b": "x"}))
        question.complete(Approve({"a": 1, "b": 41}))
        assert workflow.resume("r").output.endswith("\n42")
