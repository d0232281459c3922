"""Spans against OpenTelemetry's conventions for generative AI."""

import asyncio
import json
import threading
from contextlib import closing, suppress

import pytest
from opentelemetry.trace import StatusCode

from llm.mcp_server import Shop
from perdure import (
    Attachment,
    LlmAgent,
    McpTools,
    OpenAIChat,
    RunFailed,
    ToolError,
    Worker,
    Workflow,
    child,
    first,
    for_each,
    human,
    sequence,
    tool,
)
from perdure.otel import TracingListener
from perdure.testing import ScriptedModel
from support.agents import flow, results, use
from support.chat_server import ChatServer, Say, hold, refusal
from support.tracing import traced_in_memory


def spans_of(step, inputs=None, captures=True, listeners=()):
    provider, exporter = traced_in_memory()
    with suppress(RunFailed):
        flow(step, listeners=[TracingListener(provider, capture_content=captures), *listeners]).run(inputs)
    return exporter.get_finished_spans()


def named(spans, name):
    return [span for span in spans if span.name == name]


def weather(city: str):
    """The weather."""
    if city != "Paris":
        raise ToolError("SECRET is unknown")
    return "sunny"


def test_messages_and_tool_calls():
    with ChatServer(Say("Hm", [("c1", "weather", '{"city": "Paris"}')]), "Sunny") as server:
        asker = LlmAgent("a", OpenAIChat("m", server.url), "Here?", tools=[weather], attachments="photo")
        spans = spans_of(asker, {"photo": Attachment(b"png", "image/png")})
    earlier, later = (span.attributes for span in named(spans, "chat m"))
    call = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Paris"}}
    said = {"role": "assistant", "parts": [{"type": "text", "content": "Hm"}, call]}
    photo = {"type": "attachment", "modality": "image", "mime_type": "image/png"}
    assert json.loads(earlier["gen_ai.output.messages"]) == [said | {"finish_reason": "tool_call"}]
    assert json.loads(later["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Here?"}, photo]},
        said,
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "sunny"}]},
    ]
    assert [tool["name"] for tool in json.loads(earlier["gen_ai.tool.definitions"])] == ["weather"]
    assert (later["gen_ai.response.finish_reasons"], later["server.port"]) == (("stop",), server.server_port)
    [tool] = named(spans, "execute_tool weather")
    expected = {"type": "function", "call.id": "c1", "call.arguments": '{"city": "Paris"}', "call.result": "sunny"}
    assert {name: tool.attributes[f"gen_ai.tool.{name}"] for name in expected} == expected


def test_an_mcp_tool_has_its_own_name():
    with closing(McpTools(Shop())) as shop:
        spans = spans_of(LlmAgent("a", ScriptedModel(use("process_id"), "ok"), "?", tools=[shop]))
    [span] = named(spans, "execute_tool process.id")
    assert (span.attributes["gen_ai.tool.name"], span.attributes["mcp.method.name"]) == ("process.id", "tools/call")


@pytest.mark.parametrize("captures", [False, True])
def test_a_tool_error_marks_its_span(captures):
    model = ScriptedModel(use("weather", city="SECRET"), "ok")
    spans = spans_of(LlmAgent("a", model, "?", tools=[weather]), captures=captures)
    failed = [(span.name, span.attributes["error.type"]) for span in spans if not span.status.is_ok]
    assert failed == [("execute_tool weather", "ToolError")]
    assert any("SECRET" in span.to_json() for span in spans) == captures


@pytest.mark.parametrize(
    ("reply", "error", "reason", "tokens"),
    [
        (refusal("no", 401), "ModelError", "error", None),
        (Say("The", finish="length"), "ReplyCutOff", "length", 3),
        (hold, "StepTimeout", "error", None),
    ],
)
def test_a_failed_model_call_has_one_span(reply, error, reason, tokens):
    events = []
    with ChatServer(reply) as server:
        asker = LlmAgent("a", OpenAIChat("m", server.url), "?", timeout=0.5 if reply is hold else None)
        spans = spans_of(asker, listeners=[events.append])
    [span], [parent] = named(spans, "chat m"), named(spans, "invoke_agent a")
    assert (span.status.status_code, span.parent.span_id) == (StatusCode.ERROR, parent.context.span_id)
    names = "error.type", "gen_ai.response.finish_reasons", "gen_ai.usage.output_tokens"
    assert [span.attributes.get(name) for name in names] == [error, (reason,), tokens]
    assert [event.kind for event in events] == ["run_started", "started", "failed", "run_ended"]


def test_each_tool_is_under_its_own_items_agent():
    def model(messages):
        return "ok" if results(messages) else use("weather", city="Paris")

    spans = spans_of(for_each("items", LlmAgent("a", model, "?", tools=[weather])), {"items": [1, 2, 3]})
    paths = {span.context.span_id: span.attributes.get("perdure.step.path") for span in spans}
    pairs = {(paths[span.context.span_id], paths[span.parent.span_id]) for span in named(spans, "execute_tool weather")}
    assert pairs == {(f"a/weather[{item}][0]", f"a[{item}]") for item in range(3)}


def test_a_call_that_never_reaches_a_tool_has_a_failed_span():
    model = ScriptedModel(use("weather", town="Paris"), use("absent"), "ok")
    spans = spans_of(LlmAgent("a", model, "?", tools=[weather]))
    [agent] = named(spans, "invoke_agent a")
    for name in ("weather", "absent"):
        [span] = named(spans, f"execute_tool {name}")
        assert (span.status.status_code, span.parent.span_id) == (StatusCode.ERROR, agent.context.span_id)


@pytest.mark.parametrize("stops_at", ["tool", "model"])
def test_a_resumed_agent_has_a_span(store, stops_at):
    provider, exporter = traced_in_memory()
    model = ScriptedModel(use("weather", city="Paris"), "ok")
    asker = LlmAgent(
        "a", model, "?", tools=[tool(weather, approval=stops_at == "tool")], max_rounds=1 + (stops_at == "tool")
    )
    workflow = flow(asker, listeners=[TracingListener(provider)], store=store)
    with suppress(RunFailed):
        workflow.run(run_id="r").pending[0].complete(True)
    exporter.clear()
    workflow.resume("r")
    *inner, agent, _ = exporter.get_finished_spans()
    assert (agent.name, agent.attributes["perdure.step.status"]) == ("invoke_agent a", "completed")
    assert {span.parent.span_id for span in inner} == {agent.context.span_id}


def test_a_race_ends_the_spans_of_its_own_losers():
    has_begun, may_end = [threading.Event(), threading.Event()], threading.Event()

    async def slow(item):
        has_begun[item].set()
        await asyncio.Event().wait()

    def quick(item):
        assert all(event.wait(30) for event in has_begun) and (item == 0 or may_end.wait(30))

    def after():
        may_end.set()

    spans = spans_of(for_each("items", sequence(first(slow, quick, name="race"), after)), {"items": [0, 1]})
    ended = [(span.attributes["perdure.step.path"], span.attributes["perdure.step.status"]) for span in spans[:-1]]
    assert [entry for entry in ended if not entry[0].startswith("after")] == [
        ("quick[0]", "completed"),
        ("slow[0]", "cancelled"),
        ("quick[1]", "completed"),
        ("slow[1]", "cancelled"),
    ]
    assert all(span.status.is_ok for span in spans)
    decisions = [tuple(event.attributes.values()) for event in spans[-1].events]
    assert decisions == [("race[0]", "quick"), ("race[1]", "quick")]


@pytest.mark.parametrize("has_worker", [False, True])
@pytest.mark.parametrize(("n", "status", "error"), [(1, "completed", None), (0, "failed", "ChildFailed")])
def test_a_child_is_one_step_and_its_run_names_its_parent(store, has_worker, n, status, error):
    provider, exporter = traced_in_memory()
    kid = Workflow("kid", lambda n: 1 / n, listeners=[TracingListener(provider)])
    workflow = flow(child(kid, name="step", run_id="K"), listeners=[TracingListener(provider)], store=store)
    workflow.start({"n": n}, run_id="P")
    with suppress(RunFailed):
        Worker(store, workflow).run_until_idle() if has_worker else workflow.resume("P")
    spans = exporter.get_finished_spans()
    step, [run] = named(spans, "invoke_workflow step")[-1], named(spans, "invoke_workflow kid")
    assert (step.attributes["perdure.step.status"], step.attributes.get("error.type")) == (status, error)
    assert (run.attributes["perdure.run.id"], run.attributes["perdure.run.parent_id"]) == ("K", "P")
    assert not named(spans, "invoke_agent step")


def test_the_span_of_a_meanwhile_ends_with_its_question():
    async def policy(ctx):
        await ctx.question.acomplete(True)
        await asyncio.Event().wait()

    spans = spans_of(sequence(human("ok", prompt="?", meanwhile=policy), LlmAgent("next", ScriptedModel("done"), "?")))
    (stopped,), (later,) = named(spans, "invoke_agent policy"), named(spans, "invoke_agent next")
    assert stopped.attributes["perdure.step.status"] == "cancelled" and stopped.end_time <= later.start_time
