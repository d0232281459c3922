import asyncio
import threading
from contextlib import aclosing, closing

import pytest

from perdure import LlmAgent, OpenAIChat, Retry, RunFailed, human
from perdure.testing import ScriptedModel, crash_at
from support.agents import flow, use
from support.chat_server import ChatServer, Say, hang_up


@pytest.fixture(params=["stream", "astream"])
def watch(request):
    """The events, up to the first for which `until` is true."""

    def blocking(workflow, until=lambda event: False):
        seen = []
        with closing(workflow.stream(run_id="r")) as events:
            for event in events:
                seen.append(event)
                if until(event):
                    break
        return seen

    async def on_loop(workflow, until=lambda event: False):
        seen = []
        async with aclosing(workflow.astream(run_id="r")) as events:
            async for event in events:
                seen.append(event)
                if until(event):
                    break
        return seen

    return blocking if request.param == "stream" else lambda *args: asyncio.run(on_loop(*args))


def data(events, kind):
    return [event.data for event in events if event.kind == kind]


def test_events_come_in_order_and_at_once(watch):
    heard = threading.Event()

    def work(ctx):
        ctx.emit("half")
        return heard.wait(20)

    events = watch(flow(work), lambda event: event.kind == "emitted" and heard.set())
    assert [event.kind for event in events] == ["run_started", "started", "emitted", "completed", "run_ended"]
    assert (events[2].path, events[2].data, events[-1].data.output) == ("work", "half", True)
    assert not any(event.is_repeat for event in events)


def test_an_agent_with_tools_starts_once(watch):
    def look(ctx):
        ctx.emit("looking")

    events = watch(flow(LlmAgent("a", ScriptedModel(use("look"), "done"), "?", tools=[look])))
    assert [event.kind for event in events if event.path == "a"].count("started") == 1
    assert [(event.path, event.data) for event in events if event.kind == "token"] == [("a", "done")]
    assert (data(events, "emitted"), len(data(events, "model_call"))) == (["looking"], 2)


def test_a_waiting_run_is_streamed_on_by_its_id(watch):
    workflow = flow(human("ok", prompt="?"), LlmAgent("a", ScriptedModel("done"), "?"))
    watch(workflow)[-1].data.pending[0].complete(True)
    assert data(watch(workflow), "token") == ["done"]
    assert watch(workflow)[-1].data.output == "done"


def test_a_failure_is_an_event_and_then_raised(watch):
    kinds = []
    with pytest.raises(RunFailed, match="down"):
        watch(flow(LlmAgent("a", ScriptedModel(OSError("down")), "?")), lambda event: kinds.append(event.kind))
    assert "failed" in kinds


def test_a_consumer_that_leaves_does_no_damage(watch):
    leaving, calls = threading.Event(), []

    def first(ctx):
        calls.append("first")
        ctx.emit(1)
        assert leaving.wait(20)

    workflow = flow(first, LlmAgent("a", ScriptedModel("done"), "?"))
    watch(workflow, lambda event: event.kind == "emitted" and not leaving.set())
    assert (workflow.resume("r").output, calls) == ("done", ["first"])


def test_the_tokens_of_a_second_attempt_are_marked(watch):
    with ChatServer(Say("Hello there", pieces=1, then=hang_up), "Good day") as server:
        model = OpenAIChat("m", server.url, api_key="none")
        events = watch(flow(LlmAgent("a", model, "?", retry=Retry(backoff=0))))
    tokens = [(event.data, event.is_repeat) for event in events if event.kind == "token"]
    assert tokens == [("Hell", False), ("Good", True), (" day", True)]


def test_a_step_repeated_after_a_crash_is_marked(watch):
    def work(ctx):
        ctx.emit(1)

    workflow = flow(work)
    crash_at(workflow, "work", {}, run_id="r")
    assert [event.is_repeat for event in watch(workflow) if event.kind == "emitted"] == [True]
