"""An agent's queries: follow-up questions, messages that need no data, and `record.retrievals`."""

import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from perdure import (
    CannotAnswer,
    ChatMemory,
    ChatReply,
    FailedQuery,
    LlmAgent,
    Retrieval,
    RetrievalFailed,
    RunConflict,
    RunFailed,
    SqlRetriever,
    SqlStore,
    ToolCall,
    Workflow,
    agent,
    for_each,
    loop,
)
from perdure._llm.agent import first_decision
from perdure._text import as_text
from perdure._values import decode, encode
from perdure._values.layouts import layout_of
from perdure.testing import ScriptedModel, check_recovery
from support.agents import echo
from support.stores import AsyncDictStore, DictStore

SQL = "select tea from brews"


@pytest.fixture
def brews(tmp_path):
    """Makes retrievers whose `histories` has the earlier questions that came with each question."""
    with closing(sqlite3.connect(tmp_path / "brews.db")) as database:
        database.executescript("create table brews (tea text); insert into brews values ('sencha')")

    def brews(reply=SQL, cls=SqlRetriever):
        def model(messages):
            words = (word for message in messages for word in message["content"].split())
            histories.append([word for word in words if word.startswith("Q-")][:-1])
            return reply

        retriever = cls(str(tmp_path / "brews.db"), model)
        retriever.histories = histories = []
        return retriever

    return brews


def asks_database(messages):
    """Puts each word of the prompt to a tool, one in each round. A word may name its tool, as in `other:Q-1`."""
    start = max(number for number, message in enumerate(messages) if message["role"] == "user")
    words = messages[start]["content"].partition("\n")[0].split()[(len(messages) - start) // 2 :]
    if not words:
        return "Done."
    name, _, question = words[0].rpartition(":")
    return ChatReply("", tool_calls=(ToolCall("1", name or "ask_database", json.dumps({"question": question})),))


STEPS = {
    "retriever": lambda retriever, **options: LlmAgent("a", lambda m: "Done.", "{q}", retriever=retriever, **options),
    "tool": lambda retriever, **options: LlmAgent("a", asks_database, "{q}", tools=[retriever.as_tool()], **options),
    "step": lambda retriever: retriever.as_agent("q", "a"),
}
each_step = pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)


@each_step
def test_a_question_comes_with_those_of_its_own_conversation(call, brews, step, tmp_path):
    retriever = brews()
    for number, conversation in enumerate(["c", "other", "c", None, "c"]):
        with SqlStore(f"sqlite:///{tmp_path}/runs.db") as store:
            call(Workflow("w", step(retriever), store=store).run, {"q": f"Q-{number}"}, conversation_id=conversation)
    assert retriever.histories == [[], [], ["Q-0"], [], ["Q-0", "Q-2"]]


@each_step
@pytest.mark.parametrize("new_store", [DictStore, AsyncDictStore])
def test_erasing_a_conversation_removes_its_queries(brews, step, new_store):
    workflow = Workflow("w", step(retriever := brews()), store=(store := new_store()))
    for number in range(3):
        if number == 2:
            store.erase(labels={"customer": "7"})
        workflow.run({"q": f"Q-{number}"}, conversation_id="c", labels={"customer": "7"})
    assert retriever.histories == [[], ["Q-0"], []]


@pytest.mark.parametrize("step", ["retriever", "tool"])
@pytest.mark.parametrize(("memory", "earlier"), [(None, []), (ChatMemory(window=2), ["Q-1"])])
def test_the_memory_bounds_the_earlier_questions(brews, store, step, memory, earlier):
    workflow = Workflow("w", STEPS[step](retriever := brews(), memory=memory), store=store)
    for number in range(3):
        workflow.run({"q": f"Q-{number}"}, conversation_id="c")
    assert retriever.histories[-1] == earlier


def test_a_tool_gets_the_earlier_calls_of_its_own_retriever(brews, store):
    one, other = brews(), brews()
    analyst = LlmAgent("a", asks_database, "{q}", tools=[one.as_tool(), other.as_tool(name="other")])
    Workflow("w", analyst, store=store).run({"q": "Q-0 other:Q-1 Q-2 other:Q-3"})
    assert (one.histories, other.histories) == ([[], ["Q-0"]], [[], ["Q-1"]])


def test_a_step_follows_its_earlier_passes_but_not_other_items(brews, store):
    passes, items = brews(), brews()
    steps = (
        loop(passes.as_agent("q", "a"), max_iterations=2),
        for_each("qs", items.as_agent("item", "b"), concurrency=1),
    )
    Workflow("w", *steps, store=store).run({"q": "Q-0", "qs": ["Q-1", "Q-2"]}, conversation_id="c")
    assert (passes.histories, items.histories) == ([[], ["Q-0"]], [[], []])


@each_step
def test_an_item_has_no_history_wherever_it_stands(brews, store, step):
    workflow = Workflow("w", for_each("qs", step(retriever := brews()), item_key="q", concurrency=1), store=store)
    for questions in (["Q-0"], ["Q-1", "Q-2"]):
        workflow.run({"qs": questions}, conversation_id="c")
    assert retriever.histories == [[], [], []]


@each_step
def test_a_step_of_the_same_name_in_another_workflow_has_its_own_history(brews, store, step):
    one, other = brews(), brews()
    for number, (name, retriever) in enumerate([("one", one), ("other", other)] * 2):
        Workflow(name, step(retriever), store=store).run({"q": f"Q-{number}"}, conversation_id="c")
    assert (one.histories, other.histories) == ([[], ["Q-0"]], [[], ["Q-1"]])


def test_agents_that_share_a_memory_do_not_share_queries(brews, store):
    retrievers, memory = {"one": brews(), "other": brews()}, ChatMemory(name="shared")
    steps = (LlmAgent(name, lambda m: "Done.", "{q}", retriever=it, memory=memory) for name, it in retrievers.items())
    workflow = Workflow("w", *steps, store=store)
    for question in ("Q-0", "Q-1"):
        workflow.run({"q": question}, conversation_id="c")
    assert [it.histories for it in retrievers.values()] == [[[], ["Q-0"]]] * 2


def test_a_subclass_that_keeps_retrieve_is_given_the_history(call, brews, store):
    retriever = brews(cls=type("Subclass", (SqlRetriever,), {}))
    for question in ("Q-0", "Q-1"):
        call(Workflow("w", STEPS["retriever"](retriever), store=store).run, {"q": question}, conversation_id="c")
    assert retriever.histories == [[], ["Q-0"]]


ASKED, UNASKED = (Retrieval(SQL, ["tea"], [("sencha",)], question=question) for question in ("Q-0", None))


def test_the_question_is_stored_where_an_earlier_release_passes_over_it():
    data = layout_of(Retrieval).flatten(ASKED)
    assert set(data) == {"sql", "columns", "rows", "truncated", "failures", None}
    assert decode(encode(ASKED, "found")).question == "Q-0"
    assert as_text([ASKED]) == as_text([UNASKED]) and "question" not in as_text([ASKED])


@pytest.mark.parametrize("method", ["run", "start", "stream"])
def test_a_start_from_before_questions_were_kept_can_be_repeated(store, method):
    def begin(found, run_id):
        started = getattr(workflow, method)({"found": [found]}, run_id=run_id)
        list(started if method == "stream" else ())
        return store.get(run_id).scope["found"][0].question

    workflow = Workflow("w", agent(lambda: 1, name="a"), store=store)
    assert [begin(found, "old") for found in (UNASKED, ASKED)] == [None, None]
    assert [begin(ASKED, "new") for _ in range(2)] == ["Q-0", "Q-0"]
    with pytest.raises(RunConflict):
        begin(Retrieval(SQL, ["tea"], [], question="Q-0"), "old")


def test_an_answer_from_before_questions_were_kept_still_counts(store):
    def build(found):
        return Workflow("w", agent(lambda ctx: ctx.ask("ok", "?", data={"found": found}), name="a"), store=store)

    build(UNASKED).run(run_id="r").pending[0].complete("yes")
    assert build(ASKED).resume("r").output == "yes"


@each_step
def test_a_crash_adds_no_question_to_the_history(brews, step):
    retriever = brews()

    def build(store):
        workflow = Workflow("w", step(retriever), store=store)
        workflow.start({"q": "Q-0"}, run_id="check-recovery", conversation_id="c")
        return workflow

    def observe(store):
        Workflow("w", step(retriever), store=store).run({"q": "Q-1"}, conversation_id="c")

    check_recovery(build, {"q": "Q-0"}, observe=observe)
    assert set(map(tuple, retriever.histories)) == {(), ("Q-0",)}


def test_only_a_retriever_that_takes_history_is_given_it(brews, store):
    class Older(SqlRetriever):
        def retrieve(self, question):
            return super().retrieve(question)

    def retrieve(question, history=()):
        given.append([(each.question, each.sql) for each in history])
        return Retrieval(SQL, ["thing"], [(object(),)])

    given, older = [], brews(cls=Older)
    for name, retriever in {"older": older, "foreign": SimpleNamespace(retrieve=retrieve)}.items():
        for question in ("Q-0", "Q-1"):
            Workflow(name, STEPS["retriever"](retriever), store=store).run({"q": question}, conversation_id=name)
    assert (older.histories, given) == ([[], []], [[], [("Q-0", SQL)]])


@pytest.mark.parametrize("cls", [SqlRetriever, type("Subclass", (SqlRetriever,), {})])
def test_an_agent_goes_on_without_data(call, brews, store, cls):
    analyst = LlmAgent("a", echo, "{q}", retriever=brews("CANNOT_ANSWER: no weather", cls))
    run = call(Workflow("w", analyst, store=store).run, {"q": "Thanks!"})
    assert run.output.startswith("Thanks!") and "No data was looked up" in run.output and "no weather" in run.output
    assert run.history[-1].retrievals == []


def test_an_answer_that_the_sql_model_made_up_is_not_passed_on(store):
    def retrieve(question):
        raise CannotAnswer("There are 42.", [FailedQuery("", "no query")])

    analyst = LlmAgent("a", echo, "How many?", retriever=SimpleNamespace(retrieve=retrieve))
    output = Workflow("w", analyst, store=store).run().output
    assert "No data was looked up" in output and "42" not in output


def test_a_blank_question_asks_no_model(brews, store):
    retriever = brews()
    model = ScriptedModel(ChatReply("", tool_calls=(ToolCall("1", "ask_database", '{"question": " "}'),)), echo)
    analyst = LlmAgent("a", model, "Hello", retriever=retriever, question="{q}", tools=[retriever.as_tool()])
    assert "question is empty" in Workflow("w", analyst, store=store).run({"q": " \n"}).output
    assert "No data was looked up" in model.prompts[0][-1]["content"] and retriever.histories == []


def test_queries_that_never_work_fail_the_run(brews, store):
    with pytest.raises(RunFailed) as failed:
        Workflow("w", STEPS["retriever"](brews("select nothing from brews")), store=store).run({"q": "Q-0"})
    assert type(failed.value.__cause__) is RetrievalFailed


def found_by(record):
    return [(found.question, found.sql, found.rows) for found in record.retrievals]


@each_step
def test_a_record_has_the_queries_behind_its_result(brews, store, step):
    batch = for_each("qs", step(brews()), item_key="q")
    Workflow("w", batch, agent(lambda: "plain", name="b"), store=store).run({"qs": ["Q-0", "Q-1"]}, run_id="r")
    history = store.get("r").history
    found = {record.path: found_by(record) for record in history if record.retrievals and "/" not in record.path}
    assert found == {f"a[{n}]": [(f"Q-{n}", SQL, [("sencha",)])] for n in range(2)}


def test_an_agents_own_query_comes_before_its_tools_also_in_events(brews, store):
    retriever = brews()
    analyst = LlmAgent("a", asks_database, "{q}", retriever=retriever, question="Q-0", tools=[retriever.as_tool()])
    streamed = list(Workflow("w", analyst, store=store).stream({"q": "Q-1 Q-2"}, run_id="r"))
    for events in (streamed, store.follow("r")):
        found = {it.path: [each.question for each in it.data.retrievals] for it in events if it.kind == "completed"}
        assert found == {"a/ask_database[0]": ["Q-1"], "a/ask_database[1]": ["Q-2"], "a": ["Q-0", "Q-1", "Q-2"]}
    assert retriever.histories == [[], ["Q-0"], ["Q-0", "Q-1"]]


def test_a_large_result_is_recorded_in_part(store):
    rows = [(f"{number:1000}",) for number in range(200)]
    retriever = SimpleNamespace(retrieve=lambda question: Retrieval(SQL, ["tea"], rows))
    [found] = Workflow("w", STEPS["retriever"](retriever), store=store).run({"q": "?"}).history[-1].retrievals
    assert found.truncated and found.rows == rows[:50]


def test_a_run_that_recorded_only_the_sql_gives_that(brews, store, monkeypatch):
    def older(memo, *rest):
        return first_decision({key: memo[key] for key in ("messages", "prompt", "sql")}, *rest)

    monkeypatch.setattr("perdure._llm.agent.first_decision", older)
    run = Workflow("w", STEPS["retriever"](brews()), store=store).run({"q": "Q-0"}, conversation_id="c")
    assert found_by(run.history[-1]) == [(None, SQL, [])] and run.history[-1].retrievals[0].truncated
