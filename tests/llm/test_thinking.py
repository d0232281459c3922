"""Tool loops with models that refuse a turn which does not come back as they sent it."""

import base64
from dataclasses import dataclass

import pytest

from perdure import Attachment, LlmAgent, SqlStore, ToolError, agent, supervisor, tool
from perdure.testing import check_recovery
from support.agents import flow
from support.chat_server import CLIENTS, ChatServer, Raw, Say
from support.thinking import thinking_server

RECEIPT = Attachment(b"a receipt", "image/png")


@pytest.fixture(params=CLIENTS)
def api(request):
    return request.param


@dataclass
class Outcome:
    refunded: int


def test_a_loop_with_a_repair(api):
    def total(n: int):
        return n

    turns = Say("Hm.", [("a", "total", '{"n": 2}')]), Say("", [("b", "total", '{"n": 3}')]), Say("Five"), Say("5")
    with thinking_server(*turns) as server:
        clerk = flow(LlmAgent("a", CLIENTS[api]("m", server.url), "?", tools=[total], output_type=int))
        assert clerk.run().output == list(clerk.stream())[-1].data.output == 5


def test_a_supervisors_turns(api):
    with thinking_server(Say('{"agent": "work"}'), Say('{"agent": "done"}')) as server:
        assert supervisor(CLIENTS[api]("m", server.url), agent(lambda: 1, name="work"))() == 1


def test_a_turn_of_nothing_but_thinking_does_not_go_back(api):
    with ChatServer(Say(signature="SIGNED"), "5") as server:
        assert LlmAgent("a", CLIENTS[api]("m", server.url), "?", output_type=int)() == 5
    assert "SIGNED" not in str(server.requests[1].body)


def test_memory_keeps_only_reasoning_that_is_not_signed_for_its_prompt(api, store):
    with ChatServer(Say("One", signature="SIGNED"), "Two") as server:
        chat = flow(LlmAgent("a", CLIENTS[api]("m", server.url), "?"), store=store)
        assert [chat.run(conversation_id="c").output for _ in range(2)] == ["One", "Two"]
    sent = str(server.requests[1].body)
    assert ("reasoning_content" in sent, "SIGNED" in sent) == (api == "chat", False)


def test_memory_keeps_only_the_plain_text_of_reasoning(store):
    message = {"content": "One", "reasoning": "Hm", "reasoning_details": [{"signature": "S"}], "audio": {"id": "a"}}
    with ChatServer(Raw(200, {"choices": [{"message": message}]}), "Two") as server:
        chat = flow(LlmAgent("a", CLIENTS["chat"]("m", server.url), "?"), store=store)
        assert [chat.run(conversation_id="c").output for _ in range(2)] == ["One", "Two"]
    assert server.requests[1].body["messages"][1] == {"role": "assistant", "content": "One", "reasoning": "Hm"}


@pytest.mark.parametrize("parallel_tools", [False, True])
def test_only_failed_calls_are_marked_as_errors(store, parallel_tools):
    def fail():
        raise ToolError("no")

    def tell(error):
        raise ToolError(type(error).__name__)

    tools = [fail, tool(lambda: "Error: a line of the log", name="read"), tool(lambda: 1, name="ask", approval=True)]
    tools.append(tool(lambda: 1 / 0, name="handled", on_error=tell))
    calls = [(name, name, "{}") for name in ("fail", "absent", "read", "ask", "handled")]
    with ChatServer(Say("", calls), "ok") as server:
        model = CLIENTS["anthropic"]("m", server.url)
        workflow = flow(LlmAgent("a", model, "?", tools=tools, parallel_tools=parallel_tools), store=store)
        workflow.run(run_id="r").pending[0].complete(False)
        workflow.resume("r")
    marks = [block.get("is_error") for block in server.requests[1].body["messages"][-1]["content"]]
    assert marks == [True, True, None, True, True]


@pytest.mark.parametrize(("api", "mode"), [*((api, "simulate") for api in CLIENTS), ("anthropic", "kill")])
def test_recovery_with_parallel_tools_and_an_attachment(api, mode):
    calls = [("a", "refund", '{"amount": 40}'), ("b", "refund", '{"amount": "2"}'), ("c", "scan", "{}")]

    def build(folder):
        @tool(approval=lambda arguments: arguments["amount"] > 20)
        def refund(amount: int, ctx):
            (folder / ctx.idempotency_key).write_text(str(amount))
            return amount

        tools = [refund, tool(lambda: Attachment(b"a scan", "application/pdf"), name="scan")]
        options = {"tools": tools, "parallel_tools": True, "attachments": "receipt", "output_type": Outcome}
        clerk = LlmAgent("a", CLIENTS[api]("m", server.url), "Refund this.", **options)
        return flow(clerk, store=SqlStore(folder / "runs.db"))

    def observe(folder):
        return sorted(path.read_text() for path in folder.iterdir() if not path.name.startswith("runs.db"))

    with thinking_server(Say("Hm.", calls), Say('{"refunded": 42}')) as server:
        options = {"setup": lambda folder: folder, "answers": {"a/refund": True}, "observe": observe, "mode": mode}
        report = check_recovery(build, {"receipt": RECEIPT}, **options)
    assert len(report.crash_points) > 15
    assert all(base64.b64encode(RECEIPT.data).decode() in str(request.body) for request in server.requests)
    # However the run was crashed, the model was asked one of the same two things.
    assert len({str(request.body) for request in server.requests}) == 2
