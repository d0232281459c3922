"""Each new `SqlStore` has nothing cached, so it reads as another process would."""

from contextlib import closing

import pytest

from perdure import (
    AlreadyAnswered,
    NoSuchPending,
    NoSuchRun,
    RunConflict,
    RunFailed,
    SqlStore,
    StoreError,
    Worker,
    Workflow,
    WorkflowChanged,
    agent,
    for_each,
    loop,
    parallel,
    wait_for,
)
from snapshots.long_runs import PASSES, counting, damage_entries_before_the_snapshots, noise, snapshot_kinds
from support.databases import connect, execute
from support.steps import gate

KEY = bytes(32)


@pytest.fixture
def url(new_database):
    return new_database("sqlite")


def waiting(store, **options):
    return Workflow("w", counting(**options), gate(), wait_for("e", output_key="e"), gate("last"), store=store)


@pytest.mark.parametrize("keys", [None, [KEY]], ids=["plain", "encrypted"])
@pytest.mark.parametrize("size", [10, 1_200_000], ids=["small", "large"])
def test_acting_listing_and_resuming_read_no_entry_before_the_snapshot(store_url, size, keys):
    inputs = {"document": noise(0, size)}
    with SqlStore(store_url, encryption_keys=keys) as store:
        # The live snapshot of a large scope is due only after twice its size.
        churn = loop(agent(lambda ctx: noise(ctx.iteration, size), name="churn"), max_iterations=5)
        steps = churn, counting(), gate(), wait_for("e", output_key="e"), gate("last")
        Workflow("w", *steps, store=store).run(inputs, run_id="r")
    assert snapshot_kinds(store_url) == ([1] if size == 10 else [0, 1])
    damage_entries_before_the_snapshots(store_url)
    with SqlStore(store_url, encryption_keys=keys) as store:
        assert [run.status for run in store.runs()] == ["waiting"]
        store.pending()[0].complete("yes")
        with closing(connect(store_url)) as connection:
            store.send("r", "e", 7, tx=connection)
            connection.commit()
        run = Workflow("w", *steps, store=store).run(inputs, run_id="r")
        assert [question.id for question in run.pending] == ["last"]
        assert dict(run.scope) == inputs | {"n": PASSES - 1, "ok": "yes", "e": 7}
        with pytest.raises(StoreError, match='entry 0 of run "r" cannot be read'):
            _ = run.history


def test_a_cached_run_is_not_read_again(store_url):
    with SqlStore(store_url) as store:
        workflow = waiting(store, passes=30)
        workflow.run(run_id="r")
        execute(store_url, "update perdure_entries set body = run")
        store.complete("r", "ok", 1)
        assert workflow.resume("r").scope["ok"] == 1


def test_a_cached_run_that_was_replaced_or_restored_is_read_anew(store_url):
    with SqlStore(store_url) as store, SqlStore(store_url) as other:
        waiting(store, passes=30).run(run_id="r")
        other.delete("r")
        waiting(other, passes=31).run(run_id="r")
        assert store.get("r").scope["n"] == 30
        store.complete("r", "ok", "lost")
        ((last,),) = execute(store_url, "select max(seq) from perdure_entries")
        execute(store_url, f"delete from perdure_entries where seq = {last}")
        other.complete("r", "ok", "kept")
        assert waiting(store, passes=31).resume("r").scope["ok"] == "kept"


@pytest.mark.parametrize(
    "damage",
    [
        "update perdure_snapshots set body = run",
        "update perdure_snapshots set seq = seq - 1",
        "update perdure_snapshots set seq = seq + 5",
        "delete from perdure_snapshots",
    ],
)
def test_a_damaged_snapshot_is_ignored(store_url, damage):
    with SqlStore(store_url) as store:
        waiting(store).run(run_id="r")
    execute(store_url, damage)
    with SqlStore(store_url) as store:
        store.pending()[0].complete(1)
        assert dict(waiting(store).resume("r").scope) == {"n": PASSES - 1, "ok": 1}


def test_snapshots_are_encrypted_and_need_the_key(url):
    with SqlStore(url, encryption_keys=[KEY]) as store:
        waiting(store).run({"secret": "swordfish"}, run_id="r")
    ((body,),) = execute(url, "select body from perdure_snapshots")
    assert b"swordfish" not in body and b"Go on?" not in body
    for keys in (None, [b"x" * 32]):
        with SqlStore(url, encryption_keys=keys) as store, pytest.raises(StoreError, match="encryption_keys"):
            store.get("r")


def test_deleting_and_pruning_remove_the_snapshots(store_url):
    with SqlStore(store_url) as store:
        for run_id in "ab":
            Workflow("w", counting(), store=store).run(run_id=run_id)
        assert snapshot_kinds(store_url) == [1, 1]
        store.delete("a")
        assert snapshot_kinds(store_url) == [1]
        assert store.prune(0) == 1 and snapshot_kinds(store_url) == []


def test_a_listed_run_reads_its_values_and_history_as_they_were(store_url, call):
    document = noise(0, 200_000)
    steps = gate(show=["document"]), agent(lambda: "new", name="edit", output_key="document"), gate("last")
    with SqlStore(store_url) as store:
        Workflow("w", *steps, store=store).run({"document": document}, run_id="r")
    with SqlStore(store_url) as store:
        (run,), (unread,), (question,), (same,) = store.runs(), store.runs(), store.pending(), store.pending()
        assert question.data["document"] == document
        question.complete(1)
        Workflow("w", *steps, store=store).resume("r")
        assert run.scope["document"] == same.data["document"] == document
        assert [record.status for record in run.history] == ["asked"]
        whole, loaded = store.get("r"), call(store.runs()[0].load)
        store.delete("r")
        assert whole.scope["document"] == loaded.scope["document"] == "new" and len(loaded.history) == 5
        with pytest.raises(NoSuchRun, match="has been deleted"):
            _ = unread.scope


def test_a_short_history_outlives_its_run(url):
    with SqlStore(url) as store:
        Workflow("w", counting(), gate(), store=store).run(run_id="r")
        store.complete("r", "ok", 1)
    with SqlStore(url) as store:
        runs = Workflow("w", counting(), gate(), store=store).resume("r"), store.get("r")
        store.delete("r")
        assert [len(run.history) for run in runs] == [PASSES + 3] * 2


def test_old_questions_keep_their_answers_and_their_ids(url):
    def asking(name):
        return loop(agent(lambda ctx: ctx.ask("ok", "?"), name=name, output_key=name), max_iterations=1)

    def go_on(answers):
        with SqlStore(url) as store:
            for id, value in answers.items():
                store.complete("r", id, value)
            steps = asking("first"), counting(), gate("pause"), asking("second")
            return [question.id for question in Workflow("w", *steps, store=store).run(run_id="r").pending]

    assert go_on({}) == ["ok[0]"]
    assert go_on({"ok[0]": 1}) == ["pause"] and snapshot_kinds(url) == [1]
    assert go_on({"ok[0]": 1, "pause": 0}) == ["second:ok[0]"]
    with pytest.raises(AlreadyAnswered):
        go_on({"ok[0]": 2})
    with pytest.raises(NoSuchPending, match="has not asked"):
        go_on({"other": 2})


def test_an_events_key_is_remembered_across_snapshots(url):
    for first in (0, 50, 0):
        with SqlStore(url) as store:
            workflow = Workflow("w", loop(wait_for("e", output_key="e"), max_iterations=200), store=store)
            workflow.run(run_id="r")
            for number in range(first, first + 50):
                store.send("r", "e", number, key=str(number))
            run = workflow.resume("r")
            results = [record.result for record in run.history]
    assert snapshot_kinds(url) and results == list(range(100))


def test_large_inputs_are_still_compared(url):
    inputs = {"table": {"a": noise(0, 70_000), "b": 2}}
    with SqlStore(url) as store:
        Workflow("w", counting(300), gate(), store=store).run(inputs, run_id="r")
    for method in ("run", "start"):
        with SqlStore(url) as store:
            again = getattr(Workflow("w", counting(300), gate(), store=store), method)
            assert again({"table": dict(reversed(inputs["table"].items()))}, run_id="r").status == "waiting"
        with SqlStore(url) as store, pytest.raises(RunConflict, match="other inputs"):
            getattr(Workflow("w", counting(300), gate(), store=store), method)({"table": {}}, run_id="r")


@pytest.mark.parametrize("ends_by", ["cancelling", "failing"])
def test_steps_before_the_snapshot_are_undone_with_their_scopes(url, ends_by):
    undone = []

    def build(store):
        steps = counting(compensate=lambda result, ctx: undone.append((result, ctx.scope["n"]))), gate(), lambda: 1 / 0
        return Workflow("w", *steps, store=store, compensate_on_failure=True)

    with SqlStore(url) as store:
        build(store).run(run_id="r")
    with SqlStore(url) as store:
        if ends_by == "cancelling":
            assert store.cancel("r").status == "compensating"
            assert build(store).resume("r").status == "cancelled"
        else:
            store.complete("r", "ok", 1)
            with pytest.raises(RunFailed, match="were undone"):
                build(store).resume("r")
    assert undone == [(n, n) for n in reversed(range(PASSES))]


def test_a_change_to_steps_before_the_snapshot_is_noticed(url):
    with SqlStore(url) as store:
        Workflow("w", counting(), gate(), store=store).run(run_id="r")
    with SqlStore(url) as store:
        store.complete("r", "ok", 1)
        count = agent(lambda: 0, name="count")
        changed = Workflow("w", loop(count, agent(lambda: 0, name="new"), max_iterations=PASSES), gate(), store=store)
        assert '"new[0]" is new' in changed.check()[0].problems[0]
        with pytest.raises(WorkflowChanged, match=r'"new\[0\]" is new'):
            changed.resume("r")
    for _ in range(2):
        with SqlStore(url) as store:
            longer = Workflow("w", counting(), gate(), gate("more"), store=store)
            Worker(store, [longer]).run_until_idle()
            assert [question.id for question in store.pending()] == ["more"]


@pytest.mark.parametrize("is_fresh", [False, True], ids=["cached", "fresh"])
def test_open_items_go_on_one_by_one(url, is_fresh):
    def build(store):
        item = parallel(gate(answer_type=int), agent(lambda item, base: item + base, name="add", output_key="sum"))
        total = agent(lambda ok, sum: ok + sum, name="total")
        return Workflow("w", for_each("items", Workflow("inner", item, total), output_key="out"), store=store)

    with SqlStore(url) as store:
        workflow = build(store)
        workflow.run({"items": list(range(40)), "base": 100}, run_id="r")
        for number in [*range(39, 0, -2), *range(0, 40, 2)]:
            with SqlStore(url) as other:
                other.complete("r", f"inner/ok[{number}]", 1000)
                run = (build(other) if is_fresh else workflow).resume("r")
        assert snapshot_kinds(url) and run.output == [1100 + number for number in range(40)]


def test_a_journal_without_snapshots_is_read_in_pages(store_url):
    sizes = [10] * 300 + [40_000, 9_000_000, 10, 20_000] + [10] * 20
    step = agent(lambda ctx: noise(ctx.iteration, sizes[ctx.iteration]), name="write")
    with SqlStore(store_url) as store:
        Workflow("w", loop(step, max_iterations=len(sizes)), gate(), store=store).run(run_id="r")
    execute(store_url, "delete from perdure_snapshots")
    with SqlStore(store_url) as store:
        (run,) = store.runs("waiting")
        assert [record.result for record in run.history[:-1]] == [noise(*pair) for pair in enumerate(sizes)]


def test_listeners_hear_every_step_of_a_run_that_is_trimmed(url):
    heard = []
    step = agent(lambda ctx: noise(ctx.iteration, 500_000), name="write")
    with SqlStore(url) as store:
        steps = loop(step, max_iterations=20), gate()
        run = Workflow("w", *steps, store=store, listeners=[heard.append]).run()
        assert not run._state.has_history()
        paths = [event.path for event in heard if event.kind == "completed"]
        assert paths == [record.path for record in run.history[:-1]] == [f"write[{n}]" for n in range(20)]


def test_a_history_that_has_lost_entries_is_not_read_as_a_shorter_one(url):
    with SqlStore(url) as store:
        Workflow("w", counting(), store=store).run()
        (run,) = store.runs()
        execute(url, "delete from perdure_entries where seq > 10")
        with pytest.raises(StoreError, match="no longer has the entries"):
            run.load()


def test_a_run_that_was_replanned_after_its_snapshot_is_still_undone(url):
    undone = []

    def build(store, *more):
        return Workflow("w", counting(compensate=lambda result: undone.append(result)), gate(), *more, store=store)

    with SqlStore(url) as store:
        build(store).run(run_id="r")
        execute(url, "create table kept as select * from perdure_snapshots")
        build(store, gate("more")).resume("r")
    # A release changes the plan without writing a snapshot.
    execute(url, "delete from perdure_snapshots", "insert into perdure_snapshots select * from kept")
    with SqlStore(url) as store:
        assert store.cancel("r").load().status == "compensating"
        assert build(store, gate("more")).resume("r").status == "cancelled"
    assert undone == list(reversed(range(PASSES)))
