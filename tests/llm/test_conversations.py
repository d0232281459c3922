import re

import pytest

from perdure import (
    ChatMemory,
    InvalidArgument,
    LlmAgent,
    RunFailed,
    SqlStore,
    agent,
    for_each,
    loop,
    parallel,
    sequence,
    supervisor,
)
from perdure.testing import ScriptedModel, check_recovery
from support.agents import flow, said, use


class Echo:
    def __init__(self):
        self.prompts, self.summarised = [], []

    def __call__(self, messages):
        if messages[0]["content"].startswith("Summarise"):
            self.summarised.append(messages[1]["content"])
            return f"<think>hm</think>S{len(self.summarised)}"
        self.prompts.append(said(messages))
        return messages[-1]["content"].upper()


def chat(workflow, texts, conversation_id="c"):
    for text in texts:
        workflow.run({"text": text}, conversation_id=conversation_id)


def test_runs_of_a_conversation_share_a_memory(any_store, call):
    model = Echo()
    workflow = flow(LlmAgent("a", model, "{text}"), store=any_store)
    for text, conversation_id in [("a", "c"), ("b", "other"), ("c", None), ("d", "c")]:
        call(workflow.run, {"text": text}, conversation_id=conversation_id)
    assert model.prompts == [["a"], ["b"], ["c"], ["a", "A", "d"]]


def test_a_deleted_conversation_starts_afresh(any_store, call):
    workflow = flow(LlmAgent("a", model := Echo(), "{text}"), store=any_store)
    chat(workflow, "a")
    call(any_store.delete_conversation, "c")
    chat(workflow, "bc")
    assert model.prompts == [["a"], ["b"], ["b", "B", "c"]]


def test_the_memory_is_not_listed_as_a_run(store):
    chat(flow(LlmAgent("a", Echo(), "{text}"), store=store), "ab")
    assert [run.workflow for run in store.runs()] == ["w", "w"]


@pytest.mark.parametrize(("memory", "last"), [(ChatMemory(2), "cCd"), (ChatMemory(5), "bBcCd"), (None, "d")])
def test_the_window_holds_whole_exchanges(memory, last):
    model = Echo()
    chat(flow(LlmAgent("a", model, "{text}", memory=memory)), "abcd")
    assert model.prompts[-1] == list(last)


def test_a_window_too_small():
    with pytest.raises(InvalidArgument):
        ChatMemory(1)


def test_each_agent_summarises_what_leaves_its_window():
    models = {"x": Echo(), "y": Echo()}
    agents = [LlmAgent(name, model, "{text}", memory=ChatMemory(4, summarize=True)) for name, model in models.items()]
    chat(flow(*agents), "abcdef")
    for model in models.values():
        assert model.prompts[4] == ["The conversation so far: S1", *"cCdDe"]
        assert model.summarised == [
            "user: a\nassistant: A\nuser: b\nassistant: B",
            "S1\nuser: c\nassistant: C\nuser: d\nassistant: D",
        ]


@pytest.mark.parametrize(("name", "seen"), [(None, ["2a"]), ("desk", ["1a", "1A", "2a"])])
def test_agents_share_a_memory_by_name(name, seen):
    model = Echo()
    chat(flow(*[LlmAgent(f"a{n}", model, f"{n}{{text}}", memory=ChatMemory(name=name)) for n in (1, 2)]), "a")
    assert model.prompts[-1] == seen


def test_only_the_prompt_and_the_answer_are_kept():
    def look():
        return "found"

    model = ScriptedModel(use("look"), "bad", "<think>hm</think>good", "", "ok")
    chat(flow(LlmAgent("a", model, "{text}", tools=[look], validate=lambda text: text != "bad")), "abc")
    assert said(model.prompts[-1]) == ["a", "good", "b", "(nothing)", "c"]


def test_an_exchange_is_kept_once_whatever_the_crash():
    def setup(folder):
        with SqlStore(folder / "runs.db") as store:
            yield store

    def build(store):
        workflow = flow(LlmAgent("a", Echo(), "{text}"), store=store)
        workflow.start({"text": "a"}, run_id="check-recovery", conversation_id="c")
        return workflow

    def observe(store):
        model = Echo()
        chat(flow(LlmAgent("a", model, "{text}"), store=store), "b")
        assert model.prompts == [["a", "A", "b"]]

    check_recovery(build, {"text": "a"}, setup=setup, observe=observe)


def test_context_from_summarises_other_agents(call):
    def price():
        return 40

    model = Echo()
    steps = [LlmAgent("x", model, "hi"), LlmAgent("y", model, "private"), price]
    call(flow(*steps, LlmAgent("z", model, "?", context_from=["x", "price"])).run)
    assert model.summarised == ["x was asked: hi\nx said: HI\nprice said: 40"]
    assert model.prompts[-1] == ["Other agents' work: S1", "?"]


def test_context_from_an_unknown_agent():
    with pytest.raises(RunFailed, match="nobody"):
        flow(LlmAgent("z", Echo(), "?", context_from="nobody")).run()


first = agent(lambda ctx: ctx.path, name="a")


@pytest.mark.parametrize(
    ("arrange", "seen"),
    [
        (lambda b: for_each("two", sequence(first, b), concurrency=1), [["a[0]"], ["a[1]"]]),
        (lambda b: sequence(for_each("two", first, concurrency=1), b), [["a[0]", "a[1]"]]),
        (lambda b: sequence(first, for_each("two", b)), [["a"], ["a"]]),
        (lambda b: loop(first, b, max_iterations=2), [["a[0]"], ["a[0]", "a[1]"]]),
        (lambda b: loop(parallel(first, sequence(lambda: 1, b)), max_iterations=2), [["a[0]"]]),
        (lambda b: parallel(sequence(first, b), lambda: 1), [["a"]]),
    ],
)
def test_context_comes_only_from_branches_that_the_agent_can_see(arrange, seen):
    flow(arrange(LlmAgent("b", model := Echo(), "Go", context_from=["a"]))).run({"two": [0, 1]})
    assert [re.findall(r"a said: (\S+)", text) for text in model.summarised] == seen


@pytest.mark.parametrize("summarize", [False, True])
def test_context_from_reaches_earlier_turns_and_tells_each_once(any_store, summarize):
    model = Echo()
    doctor = LlmAgent("doctor", model, "{symptom}", optional=True, memory=ChatMemory(summarize=summarize))
    chat = flow(doctor, LlmAgent("lawyer", model, "sue?", context_from="doctor"), store=any_store)
    for inputs, conversation in [({"symptom": "leg"}, "c"), ({}, "c"), ({"symptom": "arm"}, "c"), ({}, "other")]:
        chat.run(inputs, conversation_id=conversation)
    earlier = "doctor was asked earlier: leg\ndoctor said earlier: LEG"
    now = "doctor was asked: {}\ndoctor said: {}".format
    assert model.summarised == [now("leg", "LEG"), earlier, f"{earlier}\n{now('arm', 'ARM')}"]


def boss(model, **options):
    return supervisor(model, agent(lambda: "booked 7", name="book"), prompt="{text}", **options)


def manage(messages):
    if "sum up" in messages[-1]["content"]:
        return "All done"
    return '{"agent": "done"}' if "returned" in messages[-1]["content"] else '{"agent": "book"}'


@pytest.mark.parametrize(("result", "remembered"), [("last", "booked 7"), ("summary", "All done")])
def test_a_supervisor_remembers_its_tasks_and_results_once(result, remembered):
    def build(store):
        workflow = flow(boss(manage, result=result, memory=ChatMemory()), store=store)
        workflow.start({"text": "Book one"}, run_id="check-recovery", conversation_id="c")
        return workflow

    def observe(store):
        model = ScriptedModel('{"agent": "done"}')
        flow(boss(model, memory=ChatMemory()), store=store).run({"text": "Cancel it"}, conversation_id="c")
        assert f"so far:\nuser: Book one\nassistant: {remembered}\n\nNow:\nCancel it" in model.prompts[0][1]["content"]
        assert store.get("check-recovery").output == remembered

    check_recovery(build, {"text": "Book one"}, observe=observe)


def test_a_supervisor_has_no_memory_by_default(store):
    model = ScriptedModel(['{"agent": "done"}'] * 2)
    for text in ("one", "two"):
        flow(boss(model), store=store).run({"text": text}, conversation_id="c")
    assert "one" not in model.prompts[1][1]["content"]
