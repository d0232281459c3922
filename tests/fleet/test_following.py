import asyncio
import threading
import time
from datetime import datetime, timedelta, timezone

import pytest

from fleet import service
from perdure import (
    ChatReply,
    InvalidArgument,
    InvalidWorkflow,
    LlmAgent,
    NoSuchRun,
    Retry,
    RunFailed,
    SqlStore,
    ToolCall,
    Worker,
    Workflow,
    agent,
    child,
    human,
    sleep,
    tool,
)
from perdure.testing import ScriptedModel
from support.databases import connect, execute
from support.processes import PATIENCE, Child


def shown(events):
    return [
        (event.kind, event.path, event.data if event.kind in ("token", "emitted") else event.is_repeat)
        for event in events
    ]


def test_a_follower_can_go_on_after_any_event_with_no_gap_or_repeat(any_store):
    def talk(ctx):
        ctx.emit({"try": ctx.attempt})
        assert ctx.attempt == 2

    workflow = Workflow(
        "w", agent(talk, retry=Retry(2, backoff=0)), human("ok", prompt="?"), publish=["emitted"], store=any_store
    )
    run = workflow.run()
    before = list(any_store.follow(run.id))
    assert shown(before) == [
        ("run_started", "", False),
        ("started", "talk", False),
        ("emitted", "talk", {"try": 1}),
        ("failed", "talk", False),
        ("started", "talk", True),
        ("emitted", "talk", {"try": 2}),
        ("completed", "talk", False),
        ("asked", "ok", False),
        ("run_ended", "", False),
    ]
    assert before[-1].data.status == "waiting"
    run.pending[0].complete(7)
    workflow.resume(run.id)
    events = list(any_store.follow(run.id))
    ids = [event.id for event in events]
    assert (ids[: len(before)], len(set(ids)), events[-1].data.output) == ([it.id for it in before], len(ids), 7)
    for count, id in enumerate(["", *ids]):
        assert [event.id for event in any_store.follow(run.id, id)] == ids[count:]


def test_events_arrive_while_a_worker_is_inside_the_step(any_store):
    has_arrived = threading.Event()

    def talk(ctx):
        ctx.emit("early")
        assert has_arrived.wait(PATIENCE)

    async def follow(run_id):
        kinds = []
        async for event in any_store.afollow(run_id):
            kinds.append(event.kind)
            if event.kind == "emitted":
                has_arrived.set()
        return kinds

    workflow = Workflow("w", talk, publish="emitted", store=any_store)
    run = workflow.start()
    with Worker(any_store, workflow):
        assert asyncio.run(follow(run.id)) == ["run_started", "started", "emitted", "completed", "run_ended"]


def test_a_follower_is_told_when_a_step_starts_over_after_a_kill(store_url):
    workflow = service.talking(store_url)
    events = workflow.store.follow(workflow.start().id)
    with Child(service.talking_worker, store_url) as worker:
        assert shown(next(events) for _ in range(3))[-1] == ("emitted", "talk", "one")
        worker.kill()
    with Worker(workflow.store, workflow):
        assert shown(events)[:4] == [
            ("run_started", "", True),
            ("started", "talk", True),
            ("emitted", "talk", "one"),
            ("emitted", "talk", "two"),
        ]


def test_tokens_are_stored_in_batches_encrypted_and_only_if_they_are_published(store_url):
    def chatter(ctx):
        for number in range(500):
            ctx.emit(f"secret {number}")
            time.sleep(0.001)

    with SqlStore(store_url, encryption_keys=[bytes(32)]) as store:
        steps = chatter, LlmAgent("chat", ScriptedModel("Hello there"), "Hi")
        began = time.monotonic()
        run = Workflow("w", *steps, publish=["token", "emitted"], store=store).run()
        assert len(store.load(run.id, 0)) <= 5 + 4 * (time.monotonic() - began)
        assert not any(b"secret" in entry for entry in store.load(run.id, 0))
        events = list(store.follow(run.id))
        assert [it.data for it in events if it.kind == "emitted"] == [f"secret {number}" for number in range(500)]
        assert "".join(it.data for it in events if it.kind == "token") == "Hello there"
        quiet = Workflow("quiet", agent(lambda ctx: ctx.emit(1), name="say"), store=store).run()
        assert [it.kind for it in store.follow(quiet.id)] == ["run_started", "completed", "run_ended"]


def test_a_transactions_events_come_before_its_result(store_url):
    step = agent(lambda ctx: ctx.emit(1), name="write", transaction=lambda: connect(store_url))
    with SqlStore(store_url) as store:
        run = Workflow("w", step, publish="emitted", store=store).run()
        assert [it.kind for it in store.follow(run.id)][1:4] == ["started", "emitted", "completed"]


def test_following_goes_on_while_children_work_and_ends_at_a_long_sleep(any_store):
    workflow = Workflow("w", child(Workflow("inner", sleep(0.1))), sleep(3600), store=any_store)
    run = workflow.start()
    with Worker(any_store, workflow):
        events = list(any_store.follow(run.id))
    assert [it.path for it in events if it.kind == "completed"] == [
        "inner",
    ]
    any_store.cancel(run.id)
    assert [(it.kind, it.data.status) for it in any_store.follow(run.id, events[-1].id)] == [("run_ended", "cancelled")]


def test_following_ends_at_once_for_a_run_whose_start_is_later(store):
    run = Workflow("w", lambda: 1, store=store).start(at=datetime.now(timezone.utc) + timedelta(days=1))
    assert list(store.follow(run.id)) == []


def test_a_repeated_model_call_discards_only_its_own_tokens(store):
    model = ScriptedModel(ChatReply("First. ", tool_calls=(ToolCall("1", "look", "{}"),)), ValueError(), "Second.")
    asker = LlmAgent("ask", model, "?", tools=[tool(lambda: 1, name="look")], retry=Retry(2, backoff=0))
    parts = []
    for event in store.follow(Workflow("w", asker, publish="token", store=store).run().id):
        if (event.kind, event.path) == ("started", "ask"):
            parts[len(parts) - event.is_repeat :] = [""]
        elif event.kind == "token":
            parts[-1] += event.data
    assert "".join(parts) == "First. Second."


def test_a_long_run_is_followed_whole(tmp_path):
    with SqlStore(tmp_path / "runs.db") as store:
        run = Workflow(
            "w",
            *(agent(lambda ctx: [ctx.emit("x" * 9000) for _ in range(300)], name=name) for name in "abcd"),
            publish="emitted",
            store=store,
        ).run()
        assert sum(event.kind == "emitted" for event in store.follow(run.id)) == 1200


def test_bad_input_is_named(any_store):
    workflow = Workflow("w", agent(lambda ctx: ctx.emit(object()), name="say"), publish="emitted", store=any_store)
    with pytest.raises(RunFailed, match=r"UnstorableValue.*emits"):
        workflow.run(run_id="r")
    other = next(any_store.follow(Workflow("other", store=any_store).run().id))
    for wrong in ("nonsense", other.id):
        with pytest.raises(InvalidArgument, match="not the id of an event"):
            next(any_store.follow("r", wrong))
    with pytest.raises(NoSuchRun):
        next(any_store.follow("absent"))
    with pytest.raises(InvalidArgument, match="'token' or 'emitted'"):
        Workflow("w", publish="tokens")
    with pytest.raises(InvalidWorkflow, match="publish= is for a whole run"):
        Workflow("outer", workflow)


def test_a_follower_of_a_deleted_run_is_told(store_url):
    with SqlStore(store_url) as store:
        run = Workflow("w", human("ok", prompt="?"), store=store).run()
        run.pending[0].complete(True)
        events = store.follow(run.id)
        next(events)
        store.delete(run.id)
        with pytest.raises(NoSuchRun):
            list(events)
    assert execute(store_url, "select count(*) from perdure_entries") == [(0,)]
