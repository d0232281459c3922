"""One owner per run, among real processes."""

import signal
import sqlite3
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import pytest

from perdure import NoSuchRun, RunBusy
from recovery import owners
from recovery.support import CUSTOM, Tally, open_store
from support.processes import Child, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a process's death is provable on Linux")

TAKEN_OVER = {"first": "old", "middle": "new", "last": "new"}


@pytest.fixture
def tally(tmp_path):
    return Tally(tmp_path / "executions.log")


@contextmanager
def together(program, argument_lists):
    """Children that have all started before any of them goes on."""
    with ExitStack() as stack:
        children = [stack.enter_context(Child(program, *arguments)) for arguments in argument_lists]
        for child in children:
            child.expect("ready")
        for child in children:
            child.tell()
        yield children


def freeze(child, url):
    """Stops the child between its writes. Stopped inside one, it would keep SQLite's lock from everyone."""

    def stopped_without_a_lock():
        child.stop()
        if not url.startswith(("sqlite:", CUSTOM)):
            return True
        try:
            with closing(sqlite3.connect(url.partition(":///")[2], timeout=0)) as connection:
                connection.execute("begin exclusive")
        except sqlite3.OperationalError:
            child.signal(signal.SIGCONT)
            return False
        return True

    eventually(stopped_without_a_lock)


def try_resume(workflow):
    try:
        return workflow.resume("run")
    except RunBusy:
        return None


def test_a_live_owner_keeps_its_run(any_url, tally, call):
    store = open_store(any_url)
    workflow = owners.build(store, tally, "new")
    with Child(owners.own, any_url, tally) as owner:
        owner.expect("inside")
        journal = store.load("run", 0)
        with pytest.raises(RunBusy, match=f"process {owner.pid}"):
            call(workflow.resume, "run")
        with pytest.raises(RunBusy):
            call(workflow.run, run_id="run")
        assert store.get("run").status == "running"
        assert store.load("run", 0) == journal
        owner.tell()
        owner.expect("done")
        owner.finish()
    assert tally.places() == ["first by old", "middle by old", "last by old"]


@pytest.mark.parametrize("reap", [True, False], ids=["reaped", "zombie"])
def test_a_dead_owner_is_replaced_without_waiting_for_its_lease(any_url, tally, reap):
    with Child(owners.own, any_url, tally) as owner:
        owner.expect("inside")
        owner.kill(reap=reap)
        run = owners.build(open_store(any_url), tally, "new").resume("run")
    assert dict(run.scope) == TAKEN_OVER
    assert tally.places() == ["first by old", "middle by old", "middle by new", "last by new"]
    assert tally.keys("middle by old") == tally.keys("middle by new")


@pytest.mark.parametrize("state", ["orphaned", "answered"])
def test_of_processes_that_resume_at_once_one_wins(any_url, tally, state):
    store, gated = open_store(any_url), state == "answered"
    if gated:
        owners.build(store, tally, "old", gated=True).run(run_id="run").pending[0].complete("yes")
    else:
        with Child(owners.own, any_url, tally) as owner:
            owner.expect("inside")
            owner.kill()
    before = tally.places()

    with together(owners.resume_on_cue, [(any_url, tally, who, gated) for who in "abc"]) as children:
        said = [child.read() for child in children]
        assert sorted(said) == ["RunBusy", "RunBusy", "inside"]
        winner = said.index("inside")
        children[winner].tell()
        children[winner].expect("done")

    who = "abc"[winner]
    assert tally.places() == [*before, f"middle by {who}", f"last by {who}"]
    assert store.get("run").output == who


@pytest.mark.parametrize("wakes", ["during", "after"])
def test_an_owner_that_slept_past_its_lease_records_nothing(any_url, tally, wakes):
    store = open_store(any_url)
    with Child(owners.own, any_url, tally, "old", 0.3) as owner:

        def wake():
            journal = store.load("run", 0)
            owner.tell()
            owner.signal(signal.SIGCONT)
            owner.expect("RunBusy")
            owner.finish()
            assert store.load("run", 0) == journal

        owner.expect("inside")
        freeze(owner, any_url)
        workflow = owners.build(store, tally, "new", wake if wakes == "during" else lambda: None)
        eventually(lambda: try_resume(workflow))
        if wakes == "after":
            wake()

    assert dict(store.get("run").scope) == TAKEN_OVER
    assert [run.id for run in store.runs("completed")] == ["run"]
    assert tally.places() == ["first by old", "middle by old", "middle by new", "last by new"]


def check_outlasts_its_lease(url, tally, holds_gil):
    lease, workflow = 1, owners.build(open_store(url), tally, "new")
    with Child(owners.own, url, tally, "old", lease, holds_gil) as owner:
        owner.expect("inside")
        end = time.monotonic() + 1.5 * lease
        eventually(lambda: try_resume(workflow) or time.monotonic() > end)
        owner.tell()
        owner.expect("done")
    assert tally.places() == ["first by old", "middle by old", "last by old"]


def test_an_agent_that_holds_the_gil_past_the_lease_is_not_taken_for_dead(store_url, tally):
    check_outlasts_its_lease(store_url, tally, holds_gil=True)


def test_heartbeats_keep_a_long_step_on_a_custom_store(custom_url, tally):
    check_outlasts_its_lease(custom_url, tally, holds_gil=False)


def test_a_deleted_run_is_not_revived_by_its_owner(any_url, tally):
    store = open_store(any_url)
    with Child(owners.own, any_url, tally) as owner:
        owner.expect("inside")
        store.delete("run")
        owner.tell()
        owner.expect("NoSuchRun")
    assert store.load("run", 0) == []
    with pytest.raises(NoSuchRun):
        store.get("run")
    assert "last by old" not in tally.places()


def test_an_old_owner_cannot_touch_a_new_run_with_its_id(any_url, tally):
    store = open_store(any_url)
    with Child(owners.own, any_url, tally) as old:
        old.expect("inside")
        freeze(old, any_url)
        length = len(store.load("run", 0))
        store.delete("run")
        with Child(owners.own, any_url, tally, "new") as new:
            new.expect("inside")
            # The hard case: the old owner's next number is free in the new journal.
            assert len(store.load("run", 0)) == length
            old.tell()
            old.signal(signal.SIGCONT)
            told = old.read()
            assert dict(store.get("run").scope) == {"first": "new"}
            new.tell()
            new.expect("done")

    assert dict(store.get("run").scope) == dict.fromkeys(["first", "middle", "last"], "new")
    assert tally.keys("middle by old") != tally.keys("middle by new")
    assert (told, tally.counts()["last by old"]) == ("NoSuchRun", 0)


def test_processes_create_the_tables_at_once(store_url, tally):
    with together(owners.create_on_cue, [(store_url, tally, who) for who in "abcdef"]) as children:
        for child in children:
            child.expect("done")
            child.finish()
    assert {run.id: run.output for run in open_store(store_url).runs()} == {who: who for who in "abcdef"}


@pytest.mark.parametrize(
    ("values", "results"), [("ab", ["AlreadyAnswered", "done"]), ("aa", ["done", "done"])], ids=["different", "same"]
)
def test_of_simultaneous_answers_one_is_recorded(any_url, tally, values, results):
    workflow = owners.build(open_store(any_url), tally, "new", gated=True)
    workflow.run(run_id="run")

    with together(owners.answer_on_cue, [(any_url, value) for value in values]) as children:
        said = [child.read() for child in children]

    assert sorted(said) == results
    run, accepted = workflow.resume("run"), values[said.index("done")]
    assert run.scope["choice"] == accepted
    assert [record.by for record in run.history if record.status == "answered"] == [accepted]
    assert tally.places() == ["first by new", "middle by new", "last by new"]
