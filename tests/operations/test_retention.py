"""Pruning and encryption."""

import asyncio
import base64
import secrets
from contextlib import suppress
from datetime import timedelta

import pytest

from perdure import InvalidArgument, LlmAgent, RunFailed, SqlStore, StoreError, Workflow, agent, human
from perdure.testing import check_recovery
from support.databases import connect, execute
from support.stores import DictStore

OLD, NEW = secrets.token_hex(32), secrets.token_bytes(32)


def test_only_runs_that_ended_long_enough_ago_are_pruned(any_store, perdure_clock, call):
    workflow = Workflow("w", lambda n: 1 / n, human("ok", prompt="?"), store=any_store)
    workflow.start({"n": 1}, run_id="queued")
    for run_id, n in [("waiting", 1), ("cancelled", 1), ("failed", 0)]:
        with suppress(RunFailed):
            workflow.run({"n": n}, run_id=run_id, labels={"team": "x"})
    any_store.cancel("cancelled")
    Workflow("other", store=any_store).run(run_id="completed")
    perdure_clock.advance(timedelta(days=31))
    Workflow("other", store=any_store).run(run_id="recent")

    month = timedelta(days=30)
    assert [any_store.prune(month, dry_run=True, **only) for only in ({}, {"workflow": "w"}, {"status": "failed"})] == [
        3,
        2,
        1,
    ]
    assert call(any_store.prune, month, labels={"team": "x"}) == 2
    assert any_store.prune(month) == 1
    assert [run.id for run in any_store.runs()] == ["queued", "waiting", "recent"]
    with pytest.raises(InvalidArgument):
        any_store.prune(0, status="waiting")


def test_more_than_a_batch_leaves_no_rows(store_url):
    workflow = Workflow("w", store=SqlStore(store_url))

    async def fill():
        await asyncio.gather(*(workflow.arun(labels={"a": "b"}) for _ in range(450)))

    asyncio.run(fill())
    assert workflow.store.prune(0) == 450
    assert [execute(store_url, f"select * from perdure_{table}") for table in ("runs", "entries", "labels")] == [[]] * 3


def test_conversations_are_pruned_on_request_once_idle(any_store, perdure_clock):
    workflow = Workflow("w", LlmAgent("chat", lambda messages: str(len(messages)), "Hi"), store=any_store)
    for conversation in ("idle", "active"):
        workflow.run(conversation_id=conversation)
    perdure_clock.advance(100)
    workflow.run(conversation_id="active")
    assert (any_store.prune(50), any_store.prune(50, conversations=True)) == (2, 1)
    assert [workflow.run(conversation_id=conversation).output for conversation in ("idle", "active")] == ["1", "5"]


def secretive(store, *more):
    def fail(ctx):
        raise ValueError("SECRET error")

    failing = agent(fail, on_error=lambda error: "SECRET result")
    return Workflow("w", *more, failing, human("ok", prompt="SECRET prompt {text}"), store=store)


def test_values_prompts_and_errors_are_encrypted_and_keys_rotate(store_url):
    def open_with(*keys):
        return SqlStore(store_url, encryption_keys=keys or None)

    in_transaction = agent(lambda: "SECRET too", transaction=lambda: connect(store_url))
    secretive(open_with(OLD), in_transaction).run({"text": "SECRET input"}, run_id="r")
    rotated = open_with(base64.urlsafe_b64encode(NEW).decode(), OLD)
    rotated.pending()[0].complete("SECRET answer")
    assert secretive(rotated, in_transaction).resume("r").output == "SECRET answer"
    assert not any(b"SECRET" in bytes(body) for (body,) in execute(store_url, "select body from perdure_entries"))
    for keys in ((), (OLD,), (NEW,)):
        with pytest.raises(StoreError, match="encryption_keys"):
            open_with(*keys).get("r")
    assert OLD not in repr(vars(rotated))


@pytest.mark.parametrize("swap", ["plain", "other run", "whole run", "other position"])
def test_a_plain_or_transplanted_entry_is_rejected(swap):
    plain, store = DictStore(), DictStore()
    store.encryption_keys = [NEW]
    for where, run_id in [(plain, "r"), (store, "r"), (store, "other")]:
        secretive(where).run({"text": ""}, run_id=run_id)
    own, other = store.journals["r"], store.journals["other"]
    swapped = {
        "plain": plain.journals["r"],
        "other run": [own[0], *other[1:]],
        "whole run": other,
        "other position": own[::-1],
    }
    store.journals["r"] = swapped[swap]
    with pytest.raises(StoreError, match=r"not encrypted|moved from|checksum"):
        store.get("r")


def test_an_encrypted_store_recovers(tmp_path):
    report = check_recovery(
        lambda: secretive(SqlStore(tmp_path / "runs.db", encryption_keys=NEW)), {"text": ""}, answers={"ok": 1}
    )
    assert "after writing the result of 'fail'" in map(str, report.crash_points)


@pytest.mark.parametrize("keys", ["hunter2", [b"hunter2"], [], [5]])
def test_a_bad_key_is_refused_and_not_shown(keys, tmp_path):
    with pytest.raises(InvalidArgument) as refused:
        SqlStore(tmp_path / "runs.db", encryption_keys=keys)
    assert "hunter2" not in str(refused.value)
