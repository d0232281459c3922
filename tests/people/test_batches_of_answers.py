"""Initial values, questions as a frame, and many answers at once."""

from dataclasses import dataclass

import pytest

from perdure import (
    AlreadyAnswered,
    InvalidAnswer,
    InvalidArgument,
    NoSuchPending,
    NoSuchRun,
    RunFailed,
    SqlStore,
    Workflow,
    agent,
    for_each,
    human,
)
from support.stores import DictStore


@dataclass
class Reply:
    text: str
    urgent: bool = False


@pytest.mark.parametrize(
    ("initial", "expected"),
    [
        ("draft", {"text": "Hi", "urgent": False}),
        (lambda draft: {"text": draft.text.upper()}, {"text": "HI"}),
        (lambda: None, None),
        (None, None),
    ],
)
def test_the_initial_value_comes_from_a_key_or_a_function(store, initial, expected):
    workflow = Workflow("w", human("draft", prompt="?", answer_type=Reply, initial=initial), store=store)
    assert workflow.run({"draft": Reply("Hi")}).pending[0].initial == expected


def test_a_long_initial_value_is_read_by_another_process(store_url):
    with SqlStore(store_url) as store, SqlStore(store_url) as other:
        Workflow("w", human("reply", prompt="?", initial="draft"), store=store).run({"draft": "x" * 300_000})
        assert other.pending()[0].initial == "x" * 300_000


@pytest.mark.parametrize(("initial", "cause"), [("absent", "absent"), ("text", "fields"), (lambda: b"1", "JSON")])
def test_an_initial_value_that_no_form_would_show_fails_the_step(store, initial, cause):
    with pytest.raises(RunFailed, match=cause):
        Workflow("w", human("q", prompt="?", answer_type=Reply, initial=initial), store=store).run({"text": "Hi"})
    with pytest.raises(InvalidArgument, match="lambda"):
        human("q", prompt="?", initial={"text": "Hi"})


def test_a_fork_keeps_no_answer_to_another_draft(store):
    write = agent(lambda name: f"Dear {name}", name="write", output_key="draft")
    workflow = Workflow("w", write, human("final", prompt="?", initial="draft"), store=store)
    workflow.run({"name": "billing"}, run_id="R").pending[0].complete("Dear billing, yes")
    assert workflow.fork("R", "write", keep_answers=True).output == "Dear billing, yes"
    assert workflow.fork("R", "write", {"name": "legal"}, keep_answers=True).pending[0].initial == "Dear legal"


def labelling(store):
    workflow = Workflow(
        "w", for_each("items", human("n", prompt="{item}?", answer_type=int, show=["item", "id"])), store=store
    )
    for run_id in "AB":
        workflow.run({"items": [1, 2], "id": 7}, run_id=run_id)
    return workflow


def test_questions_go_through_a_frame_and_back(any_store, call):
    workflow = labelling(any_store)
    frame = any_store.pending().to_pandas()
    assert list(frame["id"]) == ["n[0]", "n[1]"] * 2 and list(frame["data.id"]) == [7] * 4
    frame["answer"] = frame["item"] * 10
    for _ in range(2):
        call(any_store.complete_many, frame[["run_id", "id", "answer"]].itertuples(index=False), by="lead")
    assert [workflow.resume(run_id).output for run_id in "AB"] == [[10, 20]] * 2
    assert [record.by for record in any_store.get("B").history if record.status == "answered"] == ["lead"] * 2
    assert list(any_store.pending().to_pandas().columns[:2]) == ["run_id", "id"]


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (("B", "n[1]", "ten"), InvalidAnswer),
        (("B", "n[1]", float("nan")), InvalidAnswer),
        (("B", "n[9]", 1), NoSuchPending),
        (("C", "n[0]", 1), NoSuchRun),
        (("B", "n[0]", 2), AlreadyAnswered),
        (("B", "n[1]"), InvalidArgument),
        ((5, "n[1]", 1), InvalidArgument),
    ],
)
def test_one_bad_answer_keeps_all_from_being_recorded(store, last, error):
    labelling(store)
    with pytest.raises(error):
        store.complete_many([("A", "n[0]", 1), ("B", "n[0]", 1), last])
    assert len(store.pending()) == 4


def test_the_error_names_every_run_that_has_a_fault(store):
    labelling(store)
    with pytest.raises(InvalidAnswer, match=r"run \"A\".*1 more.*'B'.*No answer was recorded"):
        store.complete_many([("A", "n[0]", "x"), ("B", "n[0]", "y")])
    for wrong in (store.pending().to_pandas(), {"A": 1}, "abc", None):
        with pytest.raises(InvalidArgument, match="triples"):
            store.complete_many(wrong)


def test_a_question_that_closes_after_the_check_does_not_cost_the_others_their_answers():
    class Racing(DictStore):
        rival = None

        def append(self, run_id, seq, entry):
            if run_id == "A" and self.rival:
                super().append(run_id, seq, self.rival)
            return super().append(run_id, seq, entry)

    store, copy = Racing(), DictStore()
    labelling(store)
    for seq, entry in enumerate(store.load("A", 0)):
        copy.append("A", seq, entry)
    copy.complete("A", "n[0]", 99)
    store.rival = copy.load("A", 0)[-1]
    with pytest.raises(AlreadyAnswered, match="other runs' answers were recorded"):
        store.complete_many([("A", "n[0]", 1), ("A", "n[1]", 1), ("B", "n[0]", 1)])
    assert [(question.run_id, question.id) for question in store.pending()] == [("A", "n[1]"), ("B", "n[1]")]


def test_an_empty_cell_is_no_answer(store):
    workflow = Workflow("w", for_each("teas", human("note", prompt="{item}?")), store=store)
    questions = workflow.run({"teas": ["sencha", "assam"]}).pending.to_pandas()
    questions["answer"] = questions["prompt"].map({"sencha?": "green"})
    with pytest.raises(InvalidAnswer, match="empty cell"):
        store.complete_many(zip(questions["run_id"], questions["id"], questions["answer"], strict=True))
    assert len(store.pending()) == 2
