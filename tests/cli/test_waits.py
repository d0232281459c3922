"""What the commands say of a run's waits, its family and its cancellation."""

import runpy

from perdure import Worker, Workflow, child, first, for_each, human, sleep, wait_for
from perdure._cli import children

FAMILY = """
from perdure import SqlStore, Workflow, child, human

inner = Workflow("inner", human("ok", prompt="Pay?", answer_type=bool))
outer = Workflow("outer", child(Workflow("middle", child(inner, run_id="I")), run_id="M"), store=SqlStore("runs.db"))
"""


def race(store):
    waits = wait_for("paid", output_key="a", timeout=600), wait_for("gone\x1b", output_key="b"), sleep(600, name="nap")
    return Workflow("w", first(*waits), store=store)


def words(text):
    return " ".join(text.split())


def test_show_says_what_a_run_waits_for(cli, store):
    race(store).start(run_id="r", priority=7)
    race(store).resume("r")
    store.send("r", "stray")
    data = cli("show", "r", "--json").data
    waits = {(wait["kind"], wait["name"], wait["path"], bool(wait["until"])) for wait in data["waiting_for"]}
    assert waits == {
        ("event", "paid", "a", True),
        ("event", "gone\x1b", "b", False),
        ("timer", "nap", "nap", True),
        ("queued_event", "stray", "", False),
    }
    assert (data["priority"], data["parent"], data["children"], data["cancellation"]) == (7, None, [], None)
    out = words(cli("show", "r").out)
    parts = "Priority 7", "event paid at a, until 2", "event gone\\x1b at b", "timer nap", "take the event stray"
    assert [part for part in parts if part not in out] == []


def test_send_warns_of_an_event_that_is_not_awaited(cli, store):
    race(store).run(run_id="r")
    sent = cli("send", "r", "payed", "--json")
    assert all(part in sent.err for part in ("not await 'payed'", "'paid'", "'gone\\x1b'"))
    assert "payed" in [wait.name for wait in store.get("r").waiting_for]
    assert cli("send", "r", "paid").err == ""
    race(store).start(run_id="early")
    assert "awaits no event" in cli("send", "early", "paid").err


def test_a_cancellation_keeps_who_and_why(cli, store):
    race(store).run(run_id="r")
    cli("cancel", "r", "--by", "Ada", "--reason", "sent\ntwice")
    cancellation = cli("show", "r", "--json").data["cancellation"]
    assert (cancellation["by"], cancellation["reason"]) == ("Ada", "sent\ntwice")
    assert "Z by Ada: sent\\ntwice" in cli("show", "r").out


def test_a_parent_says_where_its_childs_question_is(cli, store, folder):
    (folder / "family.py").write_text(FAMILY)
    outer = runpy.run_path("family.py")["outer"]
    with outer.store:
        outer.start(run_id="O")
    for command in (["resume", "family:outer", "O"], ["show", "O"]):
        assert "Questions of child runs I ok (inner" in words(cli(*command).out)
        data = cli(*command, "--json").data
        assert (data["pending"], [(q["run_id"], q["id"]) for q in data["child_questions"]]) == ([], [("I", "ok")])
    middle = words(cli("show", "M").out)
    assert all(part in middle for part in ("Parent O", "child run I at inner", "Children I"))
    cli("answer", "I", "ok", "yes")
    assert cli("resume", "family:outer", "O", "--json").data["output"] is True


def test_long_lists_are_cut_but_not_in_json(cli, store, monkeypatch):
    monkeypatch.setattr(children, "_MOST_READ", 21)
    workflow = Workflow("w", for_each("items", child(Workflow("gate", human("ok", prompt="?")))), store=store)
    workflow.start({"items": list(range(23))}, run_id="r")
    Worker(store, workflow).run_until_idle()
    shown = cli("show", "r")
    assert (shown.out.count("and 3 more"), shown.out.count("and 1 more")) == (2, 1)
    assert "`perdure pending` lists them all" in shown.err
    data = cli("show", "r", "--json").data
    assert len(data["children"]) == len(data["waiting_for"]) == 23
