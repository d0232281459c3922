"""A filter selects what it says, above all when it deletes."""

import shutil
from pathlib import Path

import pytest

from formats import llm_flows
from perdure import InvalidArgument, LlmAgent, PendingResponse, SqlStore, Workflow, human

JOE, ANN = {"customer": "joe"}, {"customer": "ann"}


def chat(store, name="chat"):
    """Its output is the number of messages that the model saw."""
    return Workflow(name, LlmAgent("reply", lambda messages: str(len(messages)), "Hi"), store=store)


def remembered(store, *conversations):
    return [id for id in conversations if chat(store).run(conversation_id=id).output != "1"]


@pytest.mark.parametrize("runs_are_pruned_first", [False, True])
def test_only_one_customers_conversations_are_pruned(any_store, call, runs_are_pruned_first, caplog):
    turns = [("joe", JOE), ("joe", None), ("ann", ANN), ("unlabelled", None), ("shared", JOE), ("shared", ANN)]
    for conversation, labels in turns:
        chat(any_store).run(conversation_id=conversation, labels=labels)
    if runs_are_pruned_first:
        assert any_store.prune(0) == len(turns)

    assert call(any_store.prune, 0, labels=JOE, conversations=True, dry_run=True) == 1
    assert call(any_store.prune, 3600, labels=JOE, conversations=True) == 0
    assert call(any_store.prune, 0, labels=JOE | {"plan": "free"}, conversations=True) == 0
    assert call(any_store.prune, 0, labels=JOE, conversations=True) == 1
    assert "keeps 1 idle conversation" in caplog.text
    assert remembered(any_store, "joe", "ann", "unlabelled", "shared") == ["ann", "unlabelled", "shared"]


def test_conversations_are_pruned_by_workflow_and_by_id(any_store):
    for name, conversation in [("a", "1"), ("b", "2"), ("a", "both"), ("b", "both"), ("b", "3")]:
        chat(any_store, name).run(conversation_id=conversation)
    assert any_store.prune(0, workflow=["a", "b"], conversations=True, dry_run=True) == 4
    assert any_store.prune(0, workflow="a", labels={"conversation_id": "3"}, conversations=True) == 0
    assert any_store.prune(0, workflow="a", conversations=True) == 1
    assert any_store.prune(0, labels={"conversation_id": "3"}, conversations=True) == 1
    assert remembered(any_store, "1", "2", "both", "3") == ["2", "both"]


def test_a_reused_id_does_not_belong_to_its_earlier_customer(store, perdure_clock):
    chat(store).run(conversation_id="c", labels=JOE)
    store.delete_conversation("c")
    perdure_clock.advance(1)
    chat(store).run(conversation_id="c", labels=ANN)
    assert [store.prune(0, labels=labels, conversations=True) for labels in (JOE, ANN)] == [0, 1]


def test_more_than_a_page_of_conversations(tmp_path):
    with SqlStore(tmp_path / "runs.db") as store:
        workflow = chat(store)
        for number in range(230):
            workflow.run(conversation_id=str(number), labels=ANN if number % 10 == 0 else JOE)
        assert [store.prune(0, labels=labels, conversations=True) for labels in (JOE, None)] == [207, 23]


def test_a_conversation_without_notes_goes_by_its_stored_runs(tmp_path, perdure_clock, caplog):
    perdure_clock.advance(60)
    path = shutil.copy(Path(llm_flows.__file__).with_name("format-1-encrypted.sqlite"), tmp_path)
    with SqlStore(path, encryption_keys=llm_flows.KEYS) as store:

        def count(**only):
            return store.prune(0, conversations=True, dry_run=True, **only)

        assert [count(workflow="desk"), count(workflow="other"), count(labels=JOE)] == [1, 0, 0]
        assert not caplog.records
        for run in store.runs():
            store.delete(run.id)
        assert [count(workflow="desk"), count(labels={"conversation_id": "chat"}), count()] == [0, 1, 1]
        assert "keeps 1 idle conversation" in caplog.text


@pytest.mark.parametrize("nothing", [[], (), set()])
def test_an_empty_list_matches_nothing(store, call, nothing):
    chat(store).run(conversation_id="c")
    Workflow("asks", human("ok", prompt="?"), store=store).run()
    assert call(store.prune, 0, status=nothing) == call(store.prune, 0, workflow=nothing) == 0
    assert call(store.prune, 0, workflow=nothing, conversations=True) == 0
    assert (
        call(store.runs, nothing) == call(store.runs, workflow=nothing) == call(store.pending, workflow=nothing) == []
    )
    assert len(store.runs()) == 2 and remembered(store, "c")


@pytest.mark.parametrize(
    "arguments",
    [
        {"conversations": True, "status": "failed"},
        {"conversations": "joe"},
        {"conversations": ["joe"]},
        {"conversations": "false"},
        {"labels": {"customer": None}},
        {"labels": {"customer": "x" * 513}},
        {"labels": {"customer": "\0"}, "conversations": True},
    ],
)
def test_what_cannot_apply_is_refused_and_deletes_nothing(any_store, arguments):
    chat(any_store).run(conversation_id="ann")
    with pytest.raises(InvalidArgument):
        any_store.prune(0, **arguments)
    assert len(any_store.runs()) == 1 and remembered(any_store, "ann")


def test_a_question_that_was_never_asked_marks_no_page(store):
    with pytest.raises(InvalidArgument, match="has not been asked"):
        store.pending(after=PendingResponse("ok"))
