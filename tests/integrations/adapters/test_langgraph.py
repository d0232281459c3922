"""What is particular to LangGraph, and its conformance suite for checkpointers."""

import asyncio
import operator
import threading
from collections import Counter
from decimal import Decimal
from typing import Annotated, TypedDict

import pandas
import pydantic
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_model_call
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from integrations.adapters.frameworks import LOOK_UP, TICKET, LangGraph, calls, refund, told
from perdure import (
    Approve,
    InvalidAnswer,
    InvalidWorkflow,
    Reject,
    Retry,
    RunFailed,
    Usage,
    Workflow,
    WorkflowChanged,
)
from perdure.adapters import adapter
from perdure.integrations.langgraph import durable
from perdure.integrations.langgraph._saver import Saver
from perdure.testing import check_recovery
from support.stores import DictStore


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def chain(*nodes, state=Notes, **options):
    builder = StateGraph(state).add_sequence(nodes)
    return builder.add_edge(START, next(iter(builder.nodes))).compile(**options)


def workflow_of(graph, store, **options):
    return Workflow("w", durable(graph, lambda: {"notes": []}, **options), store=store)


def test_the_checkpointer_conforms_and_comes_back_whole_from_the_step(store):
    reports, contents = [], []

    async def run(recorder, given, options):
        saver = Saver(recorder.open_log())

        @checkpointer_test("perdure")
        async def factory():
            yield saver

        if not reports:
            reports.append(await validate(factory))
        contents.append(list(saver.list(None)))
        await recorder.ask("again", "", "?", {})

    workflow = Workflow("w", adapter(run, []), store=store)
    workflow.run(run_id="r").pending[0].complete(True)
    workflow.resume("r")
    assert reports[0].passed_all_base(), [each.failures for each in reports[0].results.values()]
    assert contents[0] == contents[1] and len(contents[0]) > 50


def test_parallel_interrupts_are_open_together_and_finished_nodes_do_not_run_again(any_store):
    entered = Counter()

    def node(name, value):
        def run(state):
            entered[name] += 1
            return {"notes": [interrupt(value) if value else name]}

        return run

    builder = StateGraph(Notes)
    for name, value in {"a": "Colour?", "b": {"question": "Size?", "stock": 3}, "c": [1, 2], "d": None}.items():
        builder.add_node(name, node(name, value)).add_edge(START, name)
    workflow = workflow_of(builder.compile(checkpointer=(theirs := InMemorySaver())), any_store)
    pending = workflow.run(run_id="r").pending
    assert [(each.id, each.prompt, dict(each.data)) for each in pending] == [
        ("a[1]", "Colour?", {}),
        ("b[2]", "Size?", {"question": "Size?", "stock": 3}),
        ("c[3]", "c is waiting for an answer.", {"value": [1, 2]}),
    ]
    for question, answer in zip(pending, ["red", False, None], strict=True):
        question.complete(answer)
        run = workflow.resume("r")
    assert run.output == {"notes": ["red", False, None, "d"]}
    assert entered == {"a": 3, "b": 3, "c": 3, "d": 1} and not theirs.storage


def test_an_answer_must_fit_the_interrupts_schema(store):
    class Size(pydantic.BaseModel):
        width: int

    workflow = workflow_of(chain(("ask", lambda _: {"notes": [interrupt("Size?", response_schema=Size)]})), store)
    (question,) = workflow.run(run_id="r").pending
    with pytest.raises(InvalidAnswer, match="width"):
        question.complete({"width": "wide"})
    question.complete({"width": 3})
    assert workflow.resume("r").output == {"notes": [Size(width=3)]}


def graph_with_everything():
    def two_questions(state):
        return {"notes": [interrupt("First?"), interrupt("Second?")]}

    inner = chain(("before", lambda _: {"notes": ["inner"]}), ("review", two_questions))

    def call_inner(state):
        return Command(update=inner.invoke({"notes": []}), goto=[Send("double", 1), Send("double", 2)])

    builder = StateGraph(Notes).add_node("outer", call_inner).add_node("double", lambda n: {"notes": [(n, 2 * n)]})
    return builder.add_edge(START, "outer").compile()


def functional_graph():
    @task
    def double(n):
        return 2 * n

    @entrypoint()
    def outer(given):
        return [double(1).result(), interrupt("First?"), interrupt("Second?")]

    return outer


def delta_graph():
    def extend(notes, writes):
        return [*notes, *(note for write in writes for note in write)]

    class Deltas(TypedDict):
        notes: Annotated[list, DeltaChannel(extend, snapshot_frequency=2)]

    ask = ("outer", lambda _: {"notes": [interrupt("First?"), interrupt("Second?")]})
    return chain(("one", lambda _: {"notes": [1]}), ask, ("two", lambda _: {"notes": [2]}), state=Deltas)


@pytest.mark.parametrize(
    ("graph", "output"),
    [
        (graph_with_everything, {"notes": ["inner", "yes", "no", (1, 2), (2, 4)]}),
        (functional_graph, [2, "yes", "no"]),
        (delta_graph, {"notes": [1, "yes", "no", 2]}),
    ],
)
def test_a_graph_recovers_from_a_crash_at_every_point(graph, output, store):
    answers = {"outer[1]": "yes", "outer[2]": "no"}
    (workflow := workflow_of(graph(), store)).run(run_id="r")
    for id, answer in answers.items():
        store.complete("r", id, answer)
        run = workflow.resume("r")
    assert run.output == output
    assert len(check_recovery(lambda: workflow_of(graph(), None), answers=answers).crash_points) > 20


def test_a_retry_runs_only_the_node_that_failed(store):
    entered, sibling_is_recorded = Counter(), threading.Event()

    def flaky(state):
        entered["flaky"] += 1
        if entered["flaky"] == 1:
            assert sibling_is_recorded.wait(30)
            raise OSError("down")
        return {"notes": ["flaky"]}

    async def sound(state):
        entered["sound"] += 1
        get_stream_writer()("sound has run")
        return {"notes": [pandas.DataFrame({"a": [1]})]}

    builder = StateGraph(Notes).add_node(flaky).add_node(sound).add_edge(START, "flaky").add_edge(START, "sound")
    step = durable(builder.compile(), ["notes"], retry=Retry(2, backoff=0))
    listeners = [lambda event: event.data == "sound has run" and sibling_is_recorded.set()]
    run = Workflow("w", step, store=store, listeners=listeners).run({"notes": []})
    assert entered == {"flaky": 2, "sound": 1} and run.output["notes"][1].equals(pandas.DataFrame({"a": [1]}))


class Talk(MessagesState):
    draft: str
    seen: dict


@pytest.mark.parametrize("through", ["node", "subgraph", "send"])
def test_storage_grows_linearly(through):
    def speak(state):
        turn = len(state["messages"])
        text = "".join(f"{turn:02}.{word} " for word in range(400))
        return {"messages": [AIMessage(text)], "draft": state["draft"] + text, "seen": state["seen"] | {turn: text}}

    def stored_bytes(turns):
        def route(state):
            return END if len(state["messages"]) == turns else Send("speak", state) if through == "send" else "speak"

        node = chain(speak, state=Talk) if through == "subgraph" else speak
        graph = StateGraph(Talk).add_node("speak", node).add_edge(START, "speak").add_conditional_edges("speak", route)
        step = durable(graph.compile(), lambda: {"messages": [], "draft": "", "seen": {}})
        run = Workflow("w", step, store=(store := DictStore())).run(run_id="r")
        assert len(run.output["messages"]) == turns
        return sum(map(len, store.journals["r"]))

    assert stored_bytes(40) < 4.4 * stored_bytes(10)


def test_a_node_that_was_due_and_is_gone_is_noticed(store):
    def ask(state):
        return {"notes": [interrupt("?")]}

    first = ("first", lambda _: {})
    workflow_of(chain(first, ask), store).run(run_id="r").pending[0].complete("yes")
    with pytest.raises(WorkflowChanged, match="no longer has the node 'ask'"):
        workflow_of(chain(first, ("renamed", ask)), store).resume("r")
    assert workflow_of(chain(("earlier", first[1]), ask), store).resume("r").output == {"notes": ["yes"]}


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_a_decision_that_the_graph_does_not_allow_is_asked_for_again(server, shop, store, mode):
    framework = LangGraph(server)
    review = {"interrupt_on": {"refund": {"allowed_decisions": ["approve", "reject"]}}, "interrupt_mode": mode}
    server.script(calls(refund(1, 10), refund(2, 20)), "Done.")
    workflow = Workflow("desk", framework.step(framework.agent(gated=[shop.refund], **review)), store=store)
    first, second = workflow.run(TICKET, run_id="r").pending
    first.complete(Approve({"order": 1, "amount": 5}))
    second.complete(Reject("too old"))
    (again,) = workflow.resume("r").pending
    assert "allows only approve, reject" in again.rejected
    again.complete(True)
    workflow.resume("r")
    assert shop.done == [("refund", 1, 10)] and any("too old" in result for result in told(server))


def test_what_cannot_be_kept_is_refused_by_name(store):
    inner = chain(("a", lambda _: {}), interrupt_before=["a"])
    for graph in (inner, chain(("outer", inner))):
        with pytest.raises(InvalidWorkflow, match=r"interrupt_before.*call interrupt\(\)"):
            durable(graph, ["notes"])
    remembering = chain(("a", lambda _: {}), checkpointer=InMemorySaver())
    with pytest.raises(RunFailed, match="names a thread of the graph's own checkpointer"):
        workflow_of(remembering, store, run_options={"config": {"configurable": {"thread_id": "t"}}}).run()

    later = []
    graph = chain(("a", lambda _: {"notes": [threading.Lock()]}), ("b", later.append))
    with pytest.raises(RunFailed, match="Cannot store 'notes'"):
        workflow_of(graph, store).run()
    assert not later


def test_a_message_that_a_node_changes_in_place_is_stored_as_changed(store):
    def redact(state):
        state["messages"][0].additional_kwargs["card"] = "****"
        return {"messages": [state["messages"][0]]}

    speak = ("speak", lambda _: {"messages": [AIMessage("Paid.", additional_kwargs={"card": "4242"})]})
    graph = chain(speak, redact, ("ask", lambda _: interrupt("?") and {}), state=MessagesState)
    workflow = Workflow("w", durable(graph, lambda: {"messages": []}), store=store)
    workflow.run(run_id="r").pending[0].complete(True)
    assert workflow.resume("r").output["messages"][0].additional_kwargs == {"card": "****"}


@pytest.mark.parametrize("if_changed", ["ask", "accept"])
def test_an_answer_counts_only_for_the_question_that_was_seen(store, if_changed):
    price, paid = [10], []

    def pay(state):
        if interrupt(f"Pay {price[0]}?"):
            paid.append(price[0])

    workflow = workflow_of(chain(pay), store, if_changed=if_changed, answer_types={"pay": bool})
    (question,) = workflow.run(run_id="r").pending
    with pytest.raises(InvalidAnswer):
        question.complete("never")
    question.complete(True)
    price[0] = 9000
    run = workflow.resume("r")
    if if_changed == "ask":
        assert ([each.prompt for each in run.pending], paid) == (["Pay 9000?"], [])
        run.pending[0].complete(False)
        run = workflow.resume("r")
    assert (run.status, paid) == ("completed", [9000] * (if_changed == "accept"))


def test_a_node_that_no_longer_asks_runs_once(store):
    asks, paid = [True], []

    def pay(state):
        paid.append(interrupt("Pay?") if asks else "unasked")

    workflow = workflow_of(chain(pay), store)
    workflow.run(run_id="r").pending[0].complete("yes")
    asks.clear()
    assert (workflow.resume("r").status, paid) == ("completed", ["unasked"])


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("still_gated", [{}, {"look_up": True}])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_rejected_call_never_runs_when_its_gate_is_removed(server, shop, store, mode, still_gated, is_nested):
    def workflow(gates):
        graph = framework.agent(gated=[shop.look_up, shop.refund], interrupt_on=gates, interrupt_mode=mode)
        graph = chain(("inner", graph), state=MessagesState, name="clerk") if is_nested else graph
        return Workflow("desk", framework.step(graph), store=store)

    framework, gates = LangGraph(server), {"look_up": True, "refund": True}
    server.script(calls(LOOK_UP, refund(7, 40)), "Done.")
    for question in workflow(gates).run(TICKET, run_id="r").pending:
        question.complete(False)
    with pytest.raises(WorkflowChanged, match="no longer asks about"):
        workflow(still_gated).resume("r")
    assert (framework.text(workflow(gates).resume("r").output), shop.done) == ("Done.", [])


def test_tools_whose_answers_could_be_swapped_are_refused(store):
    @tool
    def pay(amount: int) -> str:
        """Pays."""
        return interrupt(f"Pay {amount}?")

    def workflow(*amounts):
        asked = [{"name": "pay", "args": {"amount": amount}, "id": str(amount)} for amount in amounts]
        graph = chain(("tools", ToolNode([pay])), state=MessagesState)
        return Workflow("w", durable(graph, lambda: {"messages": [AIMessage("", tool_calls=asked)]}), store=store)

    with pytest.raises(RunFailed, match=r"\['pay', 'pay'\] call interrupt\(\) at once"):
        workflow(1, 999).run()
    workflow(1).run(run_id="r").pending[0].complete("paid")
    assert workflow(1).resume("r").output["messages"][-1].text == "paid"


def test_middleware_that_is_only_sync_works(server, shop, store):
    def refund_(order: int, amount: int) -> str:
        """Pays."""
        return shop.done.append(amount) or "paid"

    passing = wrap_model_call(lambda request, handler: handler(request), name="passing")
    model = ChatOpenAI(model="small", base_url=f"{server.url}/v1", api_key="unused", stream_usage=True)
    graph = create_agent(
        model, [tool("refund")(refund_)], middleware=[passing, HumanInTheLoopMiddleware({"refund": True})]
    )
    server.script(calls(refund(7, 40)), "Done.")
    workflow = Workflow("desk", LangGraph(server).step(graph), store=store)
    workflow.run(TICKET, run_id="r").pending[0].complete(True)
    tokens = [event.data for event in workflow.stream(TICKET, run_id="r") if event.kind == "token"]
    assert ("".join(tokens), shop.done, store.get("r").usage) == ("Done.", [40], Usage(14, 6))


def test_a_sync_run_keeps_the_work_of_a_failed_nodes_sibling(store):
    entered, is_failing, is_charging = Counter(), threading.Event(), threading.Event()

    def flaky(state):
        if not is_failing.is_set():
            assert is_charging.wait(30)
            is_failing.set()
            raise OSError("down")

    def charge(state):
        entered["charge"] += 1
        is_charging.set()
        assert is_failing.wait(30)

    builder = StateGraph(Notes).add_node(flaky).add_node(charge).add_edge(START, "flaky").add_edge(START, "charge")
    assert workflow_of(builder.compile(), store, sync=True, retry=Retry(2, backoff=0)).run().status == "completed"
    assert entered == {"charge": 1}


def test_the_config_reaches_nodes_and_is_not_stored():
    graph = chain(("a", lambda state, config: {"notes": [len(config["configurable"]["api_key"])]}))
    options = {"config": {"configurable": {"api_key": "sesame"}, "metadata": {"token": "sesame"}}}
    run = workflow_of(graph, store := DictStore(), run_options=options).run(run_id="r")
    assert run.output == {"notes": [6]} and b"sesame" not in b"".join(store.journals["r"])


def test_a_reply_from_langchains_cache_costs_nothing(server, store):
    model = LangGraph(server).model().model_copy(update={"cache": InMemoryCache()})

    async def twice(state):
        return {"notes": [(await model.ainvoke("?")).text for _ in range(2)]}

    server.script("Once.")
    run = workflow_of(chain(twice), store).run()
    assert (run.output, run.usage) == ({"notes": ["Once.", "Once."]}, Usage(7, 3))


@pytest.mark.parametrize(
    ("options", "problem"),
    [({"interrupt_before": ["a"]}, "interrupt_before"), ({"checkpointer": False}, "without that")],
)
def test_a_subgraph_that_cannot_work_is_named_even_if_it_is_only_found_at_run_time(store, options, problem):
    graphs = {"inner": chain(("a", lambda _: {}), **options)}

    async def outer(state):
        return await graphs["inner"].ainvoke(state)

    with pytest.raises(RunFailed, match=f"InvalidWorkflow.*{problem}"):
        workflow_of(chain(outer), store).run()


class Row(pydantic.BaseModel):
    cells: list


def test_the_log_gives_values_back_exactly_and_keeps_numbers_compact():
    row, vector, seen = Row(cells=[1, Decimal("2.5")]), [place / 7 for place in range(5000)], []

    async def run(recorder, given, options):
        log = recorder.open_log()
        if not log.entries:
            before = log.put(row)
            row.cells[:] = [True, Decimal("2.50")]
            written = log.append([before, log.put(row), log.put([vector, (1, 2.0), [], ""])])
            assert not written.cancel()
            await asyncio.wrap_future(written)
        seen.extend(log.get(number) for entry in log.entries for number in entry)
        await recorder.ask("again", "", "?", {})

    workflow = Workflow("w", adapter(run, []), store=(store := DictStore()))
    workflow.run(run_id="r").pending[0].complete(True)
    workflow.resume("r")
    assert [repr(each.cells) for each in seen[:2]] == ["[1, Decimal('2.5')]", "[True, Decimal('2.50')]"]
    assert repr(seen[2]) == repr([vector, (1, 2.0), [], ""])
    assert sum(map(len, store.journals["r"])) < 11 * len(vector)
