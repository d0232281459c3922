"""Listeners, logging, tracing and notebook views."""

import logging

import pytest

from perdure import ChatReply, LlmAgent, Retry, ToolCall, Usage, Worker, Workflow, agent, for_each, human
from perdure.otel import TracingListener
from support.tracing import traced_in_memory


def test_listeners_hear_each_step_and_cannot_fail_the_run(any_store, caplog):
    heard = []
    listeners = [lambda event: 1 / 0, lambda event: heard.append((event.kind, event.path))]
    workflow = Workflow("w", agent(lambda ctx: ctx.emit(1), name="a"), store=any_store, listeners=listeners)
    run = workflow.start()
    Worker(any_store, workflow).run_until_idle()
    assert run.wait(0).status == "completed"
    assert heard == [("run_started", ""), ("started", "a"), ("emitted", "a"), ("completed", "a"), ("run_ended", "")]
    assert "the run goes on" in caplog.text


def test_logging_names_steps_and_no_values(store, caplog):
    with caplog.at_level(logging.DEBUG, "perdure"):
        Workflow("w", agent(lambda text: text, name="a"), store=store).run({"text": "SECRET"}, run_id="r")
    assert {"run 'r': a completed", "run 'r': is completed"} <= set(caplog.messages) and "SECRET" not in caplog.text


@pytest.mark.parametrize("captures", [False, True])
def test_one_trace_across_a_resume(store, captures, call):
    provider, exporter = traced_in_memory()

    def model(messages):
        return ChatReply("SECRET", Usage(3, 4), (ToolCall("1", "look", "{}"),) * (len(messages) == 1))

    def look(ctx):
        with provider.get_tracer("user").start_as_current_span("own"):
            return "SECRET"

    def flaky(ctx):
        if ctx.attempt == 1:
            raise ValueError("SECRET")

    def build():
        steps = (
            LlmAgent("write", model, "SECRET", tools=[look]),
            human("ok", prompt="?"),
            agent(flaky, retry=Retry(backoff=0)),
        )
        return Workflow("w", *steps, store=store, listeners=[TracingListener(provider, capture_content=captures)])

    call(build().run, run_id="r").pending[0].complete(True)
    call(build().resume, "r")
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert len({span.context.trace_id for span in spans}) == 1
    assert [(span.name, names.get(span.parent.span_id)) for span in spans] == [
        ("chat model", "invoke_agent write"),
        ("own", "execute_tool look"),
        ("execute_tool look", "invoke_agent write"),
        ("chat model", "invoke_agent write"),
        ("invoke_agent write", "invoke_workflow w"),
        ("invoke_workflow w", None),
        *[("invoke_agent flaky", "invoke_workflow w")] * 2,
        ("invoke_workflow w", None),
    ]
    assert (spans[0].attributes["gen_ai.usage.output_tokens"], spans[6].attributes["error.type"]) == (4, "ValueError")
    assert any("SECRET" in span.to_json() for span in spans) == captures


def test_a_run_shows_its_story_as_text(store):
    steps = agent(lambda absent: 1, name="<b>", optional=True), human("ok", prompt="{text}")
    workflow = Workflow("w", *steps, store=store)
    html = workflow.run({"text": "<script>"})._repr_html_()
    assert all(
        part in html for part in ("<svg", "Open questions", "the scope has no &#x27;absent&#x27;", "&lt;script&gt;")
    )
    assert not any(tag in html + workflow._repr_html_() for tag in ("<script", "><b></"))
    assert workflow.to_mermaid().startswith("flowchart")


@pytest.mark.parametrize("value", [7, "a\ud800", 10**400], ids=["plain", "surrogate", "huge"])
def test_runs_and_history_become_frames(store, value):
    run = Workflow("w", agent(lambda: value, name="a"), store=store).run(run_id="r")
    assert run.history.to_pandas()[["path", "status", "result"]].values.tolist() == [["a", "completed", value]]
    assert store.runs().to_pandas()[["id", "output"]].values.tolist() == [["r", value]]
    assert run.history.to_pandas()["at"].dtype.kind == "M"
    assert "status" in store.runs("failed").to_pandas()


def test_for_each_shows_progress(store, capsys):
    Workflow("w", for_each("items", lambda item: item, name="each", progress=True), store=store).run(
        {"items": [1, 2, 3]}
    )
    assert capsys.readouterr().err.startswith("\reach: 0/3")
    events = Workflow("w", for_each("items", lambda: 1, concurrency=1), store=store).stream({"items": [1, 2]})
    assert [event.data for event in events if event.kind == "progress"] == [(0, 2), (1, 2), (2, 2)]
