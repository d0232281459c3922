"""What is particular to LangGraph, and its conformance suite for checkpointers."""

import operator
import threading
from collections import Counter
from typing import Annotated, TypedDict

import pandas
import pydantic
import pytest
from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

from integrations.adapters.frameworks import TICKET, LangGraph, calls, refund, told
from perdure import (
    Approve,
    InvalidAnswer,
    InvalidWorkflow,
    Reject,
    Retry,
    RunFailed,
    Workflow,
    WorkflowChanged,
    adapter,
)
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
    assert entered == {"a": 2, "b": 2, "c": 2, "d": 1} and not theirs.storage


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
