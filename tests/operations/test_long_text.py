"""Text that goes to an indexed column works on every database, or is refused at once."""

import secrets

import pytest

from perdure import ChatMemory, InvalidArgument, LlmAgent, SqlStore, Worker, Workflow, human, wait_for
from perdure.testing import crash_at
from support.databases import dialect, execute

# Random, so that PostgreSQL cannot compress it to fit its index.
LONG = secrets.token_hex(4000)


@pytest.mark.parametrize("stem", [LONG[:511], LONG[:512], LONG, "é" * 300, "a\0"], ids=len)
def test_any_version_runs_and_is_told_from_a_like_one(store_url, stem):
    store = SqlStore(store_url)
    first, second = (Workflow("w", human("ok", prompt="?"), store=store, version=stem + end) for end in "12")
    first.start(run_id="1"), second.start(run_id="2")
    assert Worker(store, first).run_until_idle() == 1
    store.complete("1", "ok", True)
    assert Worker(store, first).run_until_idle() == 1
    assert [(run.status, run.version) for run in store.runs()] == [("completed", stem + "1"), ("queued", stem + "2")]


def test_an_orphan_with_a_long_version_is_adopted(store_url):
    workflow = Workflow("w", lambda: "done", store=SqlStore(store_url), version=LONG)
    run = crash_at(workflow, "<lambda>")
    assert run.status == "running" and Worker(workflow.store, workflow).run_until_idle() == 1
    assert workflow.store.get(run.id).output == "done"


def test_a_row_that_holds_the_long_version_itself_is_found(store_url):
    workflow = Workflow("w", lambda: "done", store=SqlStore(store_url), version=LONG[:600])
    run = workflow.start()
    execute(store_url, f"update perdure_runs set version = '{LONG[: 512 if dialect(store_url) == 'mysql' else 600]}'")
    assert Worker(workflow.store, workflow).run_until_idle() == 1
    assert workflow.store.get(run.id).output == "done"


def test_the_longest_of_everything_together(store_url):
    store, longest = SqlStore(store_url, table_prefix="p" * 40), LONG[:512]
    reply = LlmAgent("reply", lambda messages: str(len(messages)), "Hi", memory=ChatMemory(name=LONG))
    workflow = Workflow(LONG[:200], wait_for(longest, output_key="x"), reply, store=store, version=longest)
    labels, outputs = {longest: LONG[512:1024]}, []
    for end, conversation in enumerate([longest, longest[:-1] + "!", longest]):
        run = workflow.start(run_id=f"{longest[:-1]}{end}", labels=labels, conversation_id=conversation)
        store.send(run.id, longest, key=LONG)
        Worker(store, workflow).run_until_idle()
        outputs.append(store.get(run.id).output)
    assert outputs == ["1", "1", "3"] and len(store.runs(workflow=workflow.name, labels=labels)) == 3
    assert store.runs(workflow="a\0") == []
    store.delete_conversation(longest)
    assert store.prune(0, labels=labels, conversations=True) == 1


@pytest.mark.parametrize("text", [LONG[:513], "é" * 257, "a\0"], ids=len)
def test_what_does_not_fit_is_refused_with_the_limit(store, text):
    workflow = Workflow("w", store=store)
    for arguments in [{"run_id": text}, {"conversation_id": text}, {"labels": {text: "a"}}, {"labels": {"a": text}}]:
        with pytest.raises(InvalidArgument, match="512 bytes"):
            workflow.start(**arguments)
    with pytest.raises(InvalidArgument, match="512 bytes"):
        Workflow("w", wait_for(text, output_key="x"))
    assert not store.runs()
