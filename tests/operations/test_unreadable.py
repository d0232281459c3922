"""A run that cannot be read hides no other, and is reported."""

import secrets

import pytest

from perdure import LlmAgent, SqlStore, StoreError, Worker, Workflow, agent, human
from perdure._cli import main
from support.databases import execute
from support.pages import signed_in
from support.processes import eventually
from support.stores import DictStore

KEY, OTHER_KEY = secrets.token_hex(32), secrets.token_hex(32)
DAMAGE = {
    "bytes": "update perdure_entries set body = 'x' where seq = 1 and run in ({})",
    "first entry": "delete from perdure_entries where seq = 0 and run in ({})",
    "part": "update perdure_entries set part = 1 where seq = 1 and run in ({})",
    "all entries": "delete from perdure_entries where run in ({})",
}


class PartlyBroken(DictStore):
    def __init__(self):
        super().__init__()
        self.fails = lambda run_id: False

    def load(self, run_id, start):
        if self.fails(run_id):
            raise OSError("bad sector")
        return super().load(run_id, start)


def asking(store, *ids, name="w"):
    workflow = Workflow(name, human("ok", prompt="?"), store=store)
    for run_id in ids:
        workflow.run(run_id=run_id)
    return workflow


def damage(url, condition, how="bytes"):
    execute(url, DAMAGE[how].format(f"select nonce from perdure_runs where {condition}"))


def ids(runs):
    return sorted(run.id for run in runs)


def skip_warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.levelname == "WARNING" and "skipped" in r.getMessage()]


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_run_is_skipped_reported_once_and_can_be_deleted(store_url, how, caplog):
    with SqlStore(store_url) as store:
        workflow = asking(store, "a", "b", "c")
        damage(store_url, "id = 'b'", how)
        assert ids(store.runs()) == sorted(question.run_id for question in store.pending()) == ["a", "c"]
        (warning,) = skip_warnings(caplog)
        assert 'run "b" cannot be read' in warning
        (changed,) = workflow.check()
        assert changed.run_id == "b" and "cannot be read" in changed.problems[0]
        with pytest.raises(StoreError, match='"b"'):
            store.get("b")
        store.delete("b")
        assert workflow.check() == [] and workflow.run(run_id="b").status == "waiting"


def test_paging_goes_past_whole_pages_of_unreadable_runs(store_url, caplog):
    with SqlStore(store_url, encryption_keys=KEY) as store, SqlStore(store_url, encryption_keys=OTHER_KEY) as other:
        asking(store, "a")
        for number in range(210):
            asking(other).start(run_id=f"x{number}")
        asking(store, "b", "lost", "c")
        asking(other, "y")
        damage(store_url, "id = 'lost'", "all entries")
        for newest_first in (False, True):
            found = []
            while page := store.runs(limit=1, after=found[-1] if found else None, newest_first=newest_first):
                found += page
            assert ids(found) == ids(store.runs(newest_first=newest_first)) == ["a", "b", "c"]
        questions = []
        while page := store.pending(limit=1, after=questions[-1] if questions else None):
            questions += page
        assert sorted(question.run_id for question in questions) == ["a", "b", "c"]
        assert store.runs("queued") == []
    assert len(skip_warnings(caplog)) < 30


@pytest.mark.parametrize(("written", "opened"), [(KEY, None), (KEY, OTHER_KEY), (None, KEY)], ids=range(3))
def test_a_store_with_the_wrong_keys_does_not_look_empty(any_store, written, opened):
    any_store.encryption_keys = written
    workflow = asking(any_store, "a", "b")
    any_store.encryption_keys = opened
    for method in (any_store.runs, any_store.pending, workflow.check):
        with pytest.raises(StoreError, match=r"no run in this store can be read.*encrypted"):
            method()


def test_a_custom_store_lists_checks_and_prunes_around_its_bad_runs(caplog):
    store = PartlyBroken()
    workflow = asking(store, "a", "raises", "newer", "empty", "ended")
    asking(store, "foreign", name="other")
    store.cancel("ended")
    store.fails = "raises".__eq__
    store.journals["empty"].clear()
    for run_id in ("newer", "foreign"):
        store.journals[run_id][-1] = b"\x63" + store.journals[run_id][-1][1:]
    assert store.prune(0) == 1 and ids(store.runs()) == ["a"]
    problems = {changed.run_id: changed.problems[0] for changed in workflow.check()}
    assert set(problems) == {"raises", "newer", "empty"}
    assert "bad sector" in problems["raises"] and "upgrade" in problems["newer"] and "no entries" in problems["empty"]
    assert len(skip_warnings(caplog)) == 4
    assert caplog.text.count("PartlyBroken.load failed") == 1


@pytest.mark.parametrize("fails", [lambda run_id: True, "a".__eq__], ids=["any id", "every run"])
def test_a_custom_store_that_loads_nothing_does_not_look_empty(fails):
    store = PartlyBroken()
    workflow = asking(store, "a")
    store.fails = fails
    for method in (store.runs, Worker(store, workflow).run_until_idle):
        with pytest.raises(StoreError, match="bad sector"):
            method()


def test_a_passing_failure_of_one_load_skips_nothing():
    store = PartlyBroken()
    workflow = asking(store, "a")
    workflow.start(run_id="b")
    store.fails = lambda run_id: run_id == "b" and next(failures, False)
    failures = iter([True] * 3)
    assert ids(store.runs()) == ["a", "b"]
    failures = iter([True] * 3)
    assert Worker(store, workflow).run_until_idle() == 1


def test_a_worker_goes_on_beside_a_run_that_does_not_load_and_takes_it_once_it_does(caplog):
    store, ran = PartlyBroken(), []
    workflow = Workflow("w", agent(lambda ctx: ran.append(ctx.run_id)), store=store)
    for run_id in "abc":
        workflow.start(run_id=run_id)
    store.fails = "b".__eq__
    with Worker(store, workflow):
        eventually(lambda: sorted(ran) == ["a", "c"])
        store.fails = lambda run_id: False
        eventually(lambda: "b" in ran)
    assert caplog.text.count("passes over run 'b'") == 1


def test_pruning_keeps_a_conversation_that_an_unreadable_run_may_share(store_url, caplog):
    with SqlStore(store_url) as store:
        chat = Workflow("chat", LlmAgent("reply", lambda messages: "Hello.", "Hi"), store=store)
        for name in ("whole", "shared", "damaged"):
            chat.run(run_id=name, conversation_id=name)
        asking(store).run(run_id="guest", conversation_id="shared")
        damage(store_url, "id in ('guest', 'perdure/conversation/damaged')", "first entry")
        assert store.prune(0, workflow="chat", conversations=True) == 1
        assert len(skip_warnings(caplog)) == 2
        assert store.prune(0, conversations=True) == 2


def test_the_inbox_and_the_command_line_name_the_run(new_database, capsys):
    url = new_database("sqlite")
    with SqlStore(url) as store:
        asking(store, "fine", "<bad>")
        damage(url, "id = '<bad>'")
        with signed_in(store) as client:
            for path in ("/", "/runs", "/"):
                text = client.get(path).text
                assert "fine" in text and "1 run cannot be read" in text and "&lt;bad&gt;" in text
    capsys.readouterr()
    for command in ("runs", "pending"):
        assert main([command, "--store", url, "--json"]) == 0
        out, err = capsys.readouterr()
        assert "fine" in out and "<bad>" not in out and err.count('run "<bad>" cannot be read') == 1
