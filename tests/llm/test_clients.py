"""LLM agents with the built-in clients, over HTTP."""

from dataclasses import dataclass

import pytest

import perdure
from perdure import LlmAgent, RunFailed, Usage
from support.agents import flow
from support.chat_server import ChatServer, Raw, Say, hold
from support.failures import cause
from support.processes import eventually


@dataclass
class Note:
    text: str
    stars: int = 0


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


@pytest.fixture(params=[perdure.OpenAIChat, perdure.AnthropicChat])
def client(request, server):
    return request.param("m", server.url, api_key="none")


@pytest.mark.parametrize("is_own_code", [False, True])
def test_a_timeout_hangs_up(call, server, client, is_own_code):
    server.otherwise = hold
    own = perdure.agent(lambda: client("?"), name="a", timeout=0.3)

    def times_out_on_the_server():
        with pytest.raises(RunFailed, match="StepTimeout"):
            call(flow(own if is_own_code else LlmAgent("a", client, "?", timeout=0.3)).run)
        return server.holding.is_set()

    # On a busy machine, the time can run out before the request is sent.
    eventually(times_out_on_the_server)
    assert server.dropped.wait(20)


def test_a_cancellation_hangs_up(server, client, store):
    def cancel(handler):
        store.cancel("r")
        hold(handler)

    server.script(cancel)
    assert flow(LlmAgent("a", client, "?"), store=store).run(run_id="r").status == "cancelled"
    assert server.dropped.wait(20)


def test_a_tool_loop_over_http(call, server, client):
    def double(n: int):
        return 2 * n

    server.script(Say("Hm.", [("x", "double", '{"n": 2}'), ("y", "halve", "{}")]), '{"text": "4"}')
    run = call(flow(LlmAgent("a", client, "?", tools=[double], output_type=Note)).run)
    assert (run.output, run.usage) == (Note("4"), Usage(14, 6))
    first, second = (request.body for request in server.requests)
    assert "double" in str(first["tools"]) and "response_format" not in first
    if isinstance(client, perdure.OpenAIChat):
        answers = [(message["tool_call_id"], message["content"]) for message in second["messages"][-2:]]
    else:
        answers = [(block["tool_use_id"], block["content"]) for block in second["messages"][-1]["content"]]
    assert answers == [("x", "4"), ("y", "Error: There is no tool 'halve'. The tools are: double.")]


def test_usage_in_a_last_chunk_without_choices(server, client):
    server.script("Hello there")
    *events, last = flow(LlmAgent("a", client, "?")).stream()
    assert [event.data for event in events if event.kind == "token"] == ["Hell", "o th", "ere"]
    assert last.data.usage == Usage(7, 3)


def test_a_cut_off_tool_call_is_not_made(server, client):
    made = []
    server.script(Say(calls=[("x", "pay", '{"n": 1')], finish="length"))
    pay = perdure.tool(lambda n=0: made.append(n), name="pay")
    with pytest.raises(RunFailed, match="ReplyCutOff"):
        list(flow(LlmAgent("a", client, "?", tools=[pay])).stream())
    assert not made


def test_a_server_that_ignores_the_schema(server, client):
    server.script("I like prose.", '{"text": "hi"}')
    assert flow(LlmAgent("a", client, "?", output_type=Note)).run().output == Note("hi")


def test_an_openai_error_body_from_either_api(server, client):
    server.script(Raw(400, {"error": {"code": 400, "message": "exceeds the context", "type": "bad"}}))
    error = cause(flow(LlmAgent("a", client, "?")))
    assert error.status == 400 and "exceeds the context" in str(error)


def test_a_model_that_calls_one_tool_for_ever(server, client):
    server.script(*[Say(calls=[("x", "ping", "{}")])] * 5)
    looping = LlmAgent("a", client, "?", tools=[perdure.tool(lambda: "", name="ping")], max_rounds=3)
    assert isinstance(cause(flow(looping)), perdure.RoundsExhausted)
    assert len(server.requests) == 3
