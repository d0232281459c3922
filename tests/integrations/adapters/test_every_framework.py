"""What every adapter promises, with the real framework and its real client."""

import asyncio
import importlib
import sqlite3
import sys
import threading
from contextlib import closing
from importlib import metadata

import pytest

from integrations.adapters.frameworks import (
    LOOK_UP,
    TICKET,
    LangGraph,
    OpenAiAgents,
    PydanticAi,
    Verdict,
    by_turn,
    calls,
    refund,
    told,
)
from perdure import (
    Approve,
    InvalidAnswer,
    InvalidArgument,
    Reject,
    Retry,
    RunFailed,
    SqlStore,
    Usage,
    Workflow,
    agent,
    for_each,
)
from perdure.otel import TracingListener
from perdure.testing import check_recovery
from support.chat_server import Raw, Say
from support.pages import signed_in
from support.tracing import traced_in_memory


@pytest.fixture(params=[PydanticAi, OpenAiAgents, LangGraph])
def framework(request, server):
    return request.param(server)


def test_nothing_is_called_again_after_an_approval(framework, server, shop, store, call):
    server.script(calls(LOOK_UP), calls(refund(7, 40)), "Refunded.")
    workflow = framework.workflow(store, [shop.look_up], [shop.refund])
    (question,) = call(workflow.run, TICKET, run_id="r").pending
    assert question.id.startswith("refund[")
    assert dict(question.data) == {"tool": "refund", "arguments": {"order": 7, "amount": 40}}
    assert question.arguments_schema["properties"]["amount"]["type"] == "integer"
    assert shop.done == [("look_up", 7)]

    assert call(workflow.resume, "r").pending == [question]
    question.complete(True)
    run = call(framework.workflow(store, [shop.look_up], [shop.refund]).resume, "r")
    assert framework.text(run.output) == "Refunded."
    assert shop.done == [("look_up", 7), ("refund", 7, 40)]
    assert told(server) == ["order 7 is a kettle", "paid 40"]
    assert server.requests[0].body["messages"][-1]["content"] == "Help with order 7"
    assert (len(server.requests), run.usage_by_model) == (3, {"small": Usage(21, 9)})


def test_several_approvals_are_open_at_once_and_each_answer_reaches_its_call(framework, server, shop, store):
    server.script(calls(refund(1, 10), refund(2, 20), refund(3, 30), refund(4, 40)), "Done.")
    workflow = framework.workflow(store, gated=[shop.refund])
    questions = {each.data["arguments"]["order"]: each for each in workflow.run(TICKET, run_id="r").pending}
    with pytest.raises(InvalidAnswer, match="amount"):
        questions[2].complete(Approve({"order": 2, "amount": "a lot"}))
    questions[2].complete(Approve({"order": 2, "amount": 5}))
    questions[3].complete(Reject("too old"))
    assert {each.id for each in workflow.resume("r").pending} == {questions[1].id, questions[4].id}
    questions[1].complete(Approve())
    questions[4].complete(False)
    assert workflow.resume("r").status == "completed"
    assert sorted(shop.done) == [("refund", 1, 10), ("refund", 2, 5)]
    results = {m["tool_call_id"]: m["content"] for m in server.requests[-1].body["messages"] if m["role"] == "tool"}
    assert results["call_refund_0"] == "paid 10"
    assert '"amount": 5' in results["call_refund_1"] and results["call_refund_1"].endswith("paid 5")
    assert "too old" in results["call_refund_2"] and "paid" not in results["call_refund_3"]


def test_a_second_call_with_the_same_arguments_is_asked_about_again(framework, server, shop, store):
    server.script(calls(refund(7, 40, "first")), calls(refund(7, 40, "second")), "Done.")
    workflow = framework.workflow(store, gated=[shop.refund])
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    workflow.resume("r").pending[0].complete(False)
    assert workflow.resume("r").status == "completed"
    assert shop.done == [("refund", 7, 40)]


def test_parallel_tools_overlap_and_keep_their_own_results(framework, server, shop, store):
    second_has_ended, ran = threading.Event(), []

    def fetch(page: int) -> str:
        """Fetches a page."""
        assert page == 2 or second_has_ended.wait(30)
        ran.append(page)
        second_has_ended.set()
        return f"page {page}"

    server.script(calls(("fetch", {"page": 1}), ("fetch", {"page": 2})), calls(refund(7, 40)), "Done.")
    workflow = framework.workflow(store, [fetch], [shop.refund])
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    workflow.resume("r")
    assert (ran, told(server)) == ([2, 1], ["page 1", "page 2", "paid 40"])


def test_structured_output_keeps_its_class(framework, server, store):
    server.script('{"amount": 40, "reason": "broken"}')
    framework.workflow(store, output_type=Verdict, step={"output_key": "verdict"}).run(TICKET, run_id="r")
    assert framework.structured(store.get("r").scope["verdict"]) == Verdict(amount=40, reason="broken")


@pytest.mark.parametrize("streamed", ["first", "second", "both"])
def test_text_is_streamed_and_a_repeated_step_sends_all_of_it(framework, server, shop, store, streamed):
    def enter(streams):
        if not streams:
            return workflow.run(TICKET, run_id="r") and None
        return [event.data for event in workflow.stream(TICKET, run_id="r") if event.kind == "token"]

    server.script(calls(refund(7, 40), text="One moment. "), "It is paid back in full.")
    workflow = framework.workflow(store, gated=[shop.refund])
    first = enter(streamed != "second")
    assert first is None or "".join(first) == "One moment. "
    store.get("r").pending[0].complete(True)
    if (second := enter(streamed != "first")) is not None:
        # A graph's nodes are not replayed, so only what was streamed can be sent again.
        earlier = "" if isinstance(framework, LangGraph) and first is None else "One moment. "
        assert "".join(second) == earlier + "It is paid back in full." and len(second) > 2
    run = store.get("r")
    assert (framework.text(run.output), run.usage) == ("It is paid back in full.", Usage(14, 6))


def test_the_budget_stops_the_next_call_and_a_larger_one_goes_on(framework, server, shop, store):
    server.script(calls(LOOK_UP), "Done.")
    with pytest.raises(RunFailed, match="BudgetExceeded"):
        framework.workflow(store, [shop.look_up], token_budget=10).run(TICKET, run_id="r")
    assert len(server.requests) == 1
    run = framework.workflow(store, [shop.look_up], token_budget=11).resume("r")
    assert (framework.text(run.output), shop.done, run.usage) == ("Done.", [("look_up", 7)], Usage(14, 6))


def test_another_attempt_repeats_only_the_call_that_failed(framework, server, shop, store):
    failures = [OSError("the bank is down")]

    def pay() -> str:
        """Pays."""
        if failures:
            raise failures.pop()
        return "paid"

    server.script(calls(LOOK_UP), Raw(503), calls(("pay", {})), "Done.")
    run = framework.workflow(store, [shop.look_up, pay], step={"retry": Retry(3, backoff=0)}).run(TICKET)
    assert (framework.text(run.output), shop.done, len(server.requests)) == ("Done.", [("look_up", 7)], 4)
    assert told(server) == ["order 7 is a kettle", "paid"]


def test_another_attempt_asks_again_for_a_reply_that_was_of_no_use(framework, server, store):
    server.script("no idea", "no idea", '{"amount": 1, "reason": "late"}')
    run = framework.workflow(store, output_type=Verdict, step={"retry": Retry(3, backoff=0)}).run(TICKET)
    assert framework.structured(run.output) == Verdict(amount=1, reason="late")


def test_calls_show_in_the_inbox_and_once_in_the_trace(framework, server, shop, store):
    provider, spans = traced_in_memory()
    server.script(calls(LOOK_UP), calls(refund(7, 40)), "<b>Refunded.</b>")
    listeners = [TracingListener(provider, capture_content=True)]
    workflow = framework.workflow(store, [shop.look_up], [shop.refund], listeners=listeners)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    workflow.resume("r")

    finished = spans.get_finished_spans()
    steps = {span.context.span_id for span in finished if span.name == "invoke_agent clerk"}
    inner = [span for span in finished if span.parent.span_id in steps]
    chat = "chat small"
    assert [span.name for span in inner] == [chat, "execute_tool look_up", chat, "execute_tool refund", chat]
    assert inner[0].attributes["gen_ai.usage.input_tokens"] == 7
    assert inner[1].attributes["gen_ai.tool.call.id"] == "call_look_up_0"
    assert "kettle" in inner[1].attributes["gen_ai.tool.call.result"]
    assert all(text in inner[4].attributes["gen_ai.input.messages"] for text in ("order 7", "look_up", "paid 40"))

    with signed_in(store) as client:
        page = client.get("/run?id=r").text.partition('id="calls"')[2]
    assert all(
        text in page for text in ("<strong>model", "<strong>look_up", "kettle", "<strong>refund", "&lt;b&gt;Refunded.")
    )
    assert "<b>" not in page


def test_one_agent_serves_runs_and_items_at_once_and_is_left_as_it_was(framework, server, shop, store):
    def reply(handler):
        order = int(handler.body["messages"][0]["content"].split()[-1])
        return by_turn(calls(refund(order, 1)), f"Done {order}")(handler)

    server.otherwise = reply
    theirs = framework.agent(gated=[shop.refund])
    before = {name: (value, list(value) if type(value) is list else None) for name, value in vars(theirs).items()}
    workflow = Workflow("desk", for_each("tickets", framework.step(theirs), item_key="ticket"), store=store)

    async def main():
        started = [workflow.arun({"tickets": [first, first + 1]}, run_id=str(first)) for first in (1, 3)]
        for run in await asyncio.gather(*started):
            for question in run.pending:
                await question.acomplete(True)
        return await asyncio.gather(workflow.aresume("1"), workflow.aresume("3"))

    outputs = [framework.text(output) for run in asyncio.run(main()) for output in run.output]
    assert outputs == ["Done 1", "Done 2", "Done 3", "Done 4"]
    assert sorted(shop.done) == [("refund", order, 1) for order in (1, 2, 3, 4)]
    for name, (value, items) in before.items():
        assert vars(theirs)[name] is value and (items is None or value == items), name


def test_it_is_an_agent_like_any_other(framework, server, store):
    theirs = framework.agent()
    step = framework.step(theirs, optional=True, name="helper")
    assert (step.name, step.input_keys, framework.step(theirs).name) == ("helper", ["ticket"], "clerk")
    assert Workflow("desk", step, store=store).run().history[0].status == "skipped"
    with pytest.raises(RunFailed, match="needs 'ticket'"):
        Workflow("desk", framework.step(theirs), store=store).run()
    with pytest.raises(InvalidArgument, match="cannot take transaction="):
        framework.step(theirs, transaction=lambda: None)
    with pytest.raises(InvalidArgument, match="did you mean 'output_key'"):
        framework.step(theirs, outputkey="a")
    with pytest.raises(InvalidArgument, match=r"takes a.*, not a perdure.Agent"):
        framework.step(agent(lambda: 1))
    assert not server.requests


def test_a_run_recovers_from_a_kill_at_every_point(framework, server, shop, store):
    def setup(folder):
        with closing(sqlite3.connect(folder / "shop.db")) as database:
            database.execute("create table refunds (id primary key, amount)")
        return folder

    def build(folder):
        def look_up(order: int) -> str:
            """Finds an order."""
            return "a kettle"

        def refund(order: int, amount: int) -> str:
            """Pays money back."""
            with closing(sqlite3.connect(folder / "shop.db")) as database, database:
                database.execute("insert or ignore into refunds values (?, ?)", (order, amount))
            return "paid"

        return Workflow(
            "desk",
            framework.step(framework.agent([look_up], [refund]), name="clerk", output_key="reply"),
            agent(lambda ctx: framework.text(ctx.scope.pop("reply")), name="text"),
            store=SqlStore(folder / "runs.db"),
        )

    def observe(folder):
        with closing(sqlite3.connect(folder / "shop.db")) as database:
            return database.execute("select * from refunds").fetchall()

    # A graph has many more crash points for each call, and its parallel nodes are crashed in another test.
    beside = [] if isinstance(framework, LangGraph) else [LOOK_UP]
    server.otherwise = by_turn(calls(*beside, refund(7, 40)), Say("Refunded."))
    # What the framework loads on first use is loaded once, before the processes are forked.
    framework.workflow(store, [shop.look_up], [shop.refund]).run(TICKET)
    server.requests.clear()
    answers = {"refund": Approve({"order": 7, "amount": 25})}
    report = check_recovery(build, TICKET, setup=setup, answers=answers, observe=observe, mode="kill")
    trials = len(report.crash_points) + 1
    assert trials > 15
    # Only a request whose reply was not yet recorded is repeated.
    assert 2 * trials < len(server.requests) <= 2 * trials + 6


@pytest.mark.parametrize(
    ("module", "package", "installed"),
    [
        ("pydantic_ai", "pydantic-ai-slim", "1.99.0"),
        ("pydantic_ai", "pydantic-ai-slim", "3.0.0b1"),
        ("openai_agents", "openai-agents", "0.4.2"),
        ("langgraph", "langgraph", "0.6.11"),
        ("langgraph", "langgraph", None),
    ],
)
def test_an_unsupported_version_is_named(monkeypatch, tmp_path, module, package, installed):
    about = tmp_path / f"{package.replace('-', '_')}-0.dist-info"
    if installed:
        about.mkdir()
        (about / "METADATA").write_text(f"Name: {package}\nVersion: {installed}\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, f"perdure.integrations.{module}", raising=False)
    with pytest.raises(ImportError, match=f"but {installed} is installed" if installed else "not installed") as raised:
        importlib.import_module(f"perdure.integrations.{module}")
    monkeypatch.undo()
    # The message names the same versions as the extra that it tells the user to install.
    extra = module.replace("_", "-")
    (required,) = [each for each in metadata.requires("perdure") if each.replace('"', "'").endswith(f"== '{extra}'")]
    assert f"'perdure[{extra}]'" in str(raised.value)
    assert all(bound in str(raised.value) for bound in required.split(";")[0].strip().removeprefix(package).split(","))
