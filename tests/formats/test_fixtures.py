"""Every database that a release has written opens whole, and its runs go on from where they were."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from formats import flows, index_flows, llm_flows, patch_flows, snapshot_flows
from perdure import SqlStore
from perdure.testing import ScriptedModel

STEPS = ["reserve", "draft[0]", "draft[1]", "price[0]", "price[1]", "price[2]", "inner/chosen", "ship"]


@pytest.fixture(params=["format-1.sqlite"])
def store(request, tmp_path, perdure_clock):
    perdure_clock.advance(60)
    with SqlStore(shutil.copy(Path(__file__).parent / request.param, tmp_path)) as store:
        yield store


def test_runs_read_as_they_were_written(store):
    statuses = {"half-done": "running", "answered": "waiting"}
    runs = store.runs()
    assert len(runs) == 7
    for run in runs:
        assert run.status == statuses.get(run.id, run.id)
        assert (run.labels, run.version) == ({"kind": run.id}, "1")
        assert {key: run.scope[key] for key in flows.inputs()} == flows.inputs()
    (question,) = store.pending()
    assert (question.run_id, question.schema, question.data) == ("waiting", {"type": "boolean"}, {"items": [1, 2, 3]})
    assert store.get("failed").error.type == "ZeroDivisionError"
    assert [record.by for record in store.runs(labels={"kind": "completed"})[0].history if record.by] == [
        "billing desk"
    ]


@pytest.mark.parametrize(
    ("run_id", "left"),
    [("queued", 0), ("half-done", 4), ("waiting", 7), ("answered", 7), ("failed", 7), ("completed", 8)],
)
def test_runs_go_on_without_repeating_a_step(store, run_id, left):
    workflow = flows.build(store, ran := [])
    assert workflow.check() == []
    run = flows.finish(workflow, run_id)
    assert (run.output, run.scope["prices"], ran) == ("ship", STEPS[3:6], STEPS[left:])
    assert run.scope["log"] == [step for step in STEPS if not step.startswith("price")]


def test_older_tables_are_read_from_a_read_only_file(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format-1.sqlite"), tmp_path)
    with SqlStore(f"file:{path}?mode=ro") as store:
        assert len(store.runs()) == 7 and store.get("completed").output == "ship"


def test_older_tables_are_used_as_they_are_without_create_tables(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format-1.sqlite"), tmp_path)
    with SqlStore(path, create_tables=False) as store, closing(sqlite3.connect(path)) as connection:
        store.pending()[0].complete(True, tx=connection)
        connection.commit()
        assert flows.finish(flows.build(store, []), "waiting").output == "ship"
        assert connection.execute("select version from perdure_meta").fetchall() == [(1,)]


def test_a_cancelled_run_is_undone(store):
    assert flows.build(store, ran := []).resume("compensating").status == "cancelled"
    assert ran == ["undo reserve"]


def test_encrypted_tool_loops_conversations_and_forks_go_on(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format-1-encrypted.sqlite"), tmp_path)
    with SqlStore(path, encryption_keys=llm_flows.KEYS) as store:
        workflow = llm_flows.build(store, model := ScriptedModel("Done.", "Welcome.", "And to you."))
        assert store.get("completed").output == "Hello."
        store.pending()[0].complete(True)
        assert workflow.resume("waiting").output == "Done."
        workflow.run({"ticket": "Thanks"}, conversation_id="chat")
        assert workflow.resume("queued").forked_from == "completed"
    assert [[message["content"] for message in prompt] for prompt in model.prompts] == [
        ["Hi", "Hello.", "I paid twice", "", "refunded 40"],
        ["Hi", "Hello.", "I paid twice", "Done.", "Thanks"],
        ["Good day"],
    ]


@pytest.mark.parametrize(("name", "keys"), [("format-2.sqlite", None), ("format-2-encrypted.sqlite", llm_flows.KEYS)])
def test_patched_values_read_as_they_were_written_and_go_on(tmp_path, name, keys):
    versions = [patch_flows.inputs()["notes"]]
    for n in range(patch_flows.EDITS + 1):
        versions.append(patch_flows.edited(versions[-1], n))
    with SqlStore(shutil.copy(Path(__file__).with_name(name), tmp_path), encryption_keys=keys) as store:
        assert {entry[0] for entry in store.load("waiting", 0)} == {1, 2}
        assert [record.result for record in store.get("waiting").history[:-1]] == versions[1:-1]
        for run_id in ("waiting", "fork"):
            workflow = patch_flows.build(store)
            workflow.resume(run_id).pending[0].complete(True)
            assert workflow.resume(run_id).output == versions[-1]


def test_index_labels_read_as_they_were_written_and_need_format_2(tmp_path):
    with SqlStore(shutil.copy(Path(__file__).with_name("format-2-index.sqlite"), tmp_path)) as store:
        index_flows.build(store).run({"rows": ["a", "b"]}, run_id="today")
        for run_id in ("r", "today"):
            assert 2 in {entry[0] for entry in store.load(run_id, 0)}
        store.complete_many(("r", question.id, "yes") for question in store.get("r").pending)
        assert index_flows.build(store).resume("r").output == [[0, "a", "yes"], [1, "b", "yes"]]


def test_a_stored_snapshot_is_read_rightly_or_ignored(tmp_path):
    """This fails if a snapshot's layout changes and its version does not."""
    with SqlStore(shutil.copy(Path(__file__).with_name("snapshots.sqlite"), tmp_path)) as store:
        assert [(question.id, question.data) for question in store.pending()] == [
            (f"ok[{item}]", {"item": item}) for item in (0, 2)
        ]
        store.send("r", "note", "repeated", key="0")
        for question in store.pending():
            question.complete(5)
        run = snapshot_flows.build(store).resume("r")
    assert (run.scope["sums"], run.scope["notes"]) == ([15, 18, 17], list(range(snapshot_flows.NOTES)))
