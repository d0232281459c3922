"""`retry`, `fork`, `stats` and `erase`."""

from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest

from perdure import LlmAgent, RunFailed, Worker, Workflow, child, for_each, human


@pytest.fixture
def failed(store):
    """The failed runs "a", "b" and "c", and the completed run "d"."""
    for run_id, name, team in [("a", "one", "x"), ("b", "one", "y"), ("c", "two", "x"), ("d", "one", "x")]:
        with suppress(RunFailed):
            workflow = Workflow(name, lambda n: 1 / n, store=store)
            workflow.run({"n": int(run_id == "d")}, run_id=run_id, labels={"team": team})


def queued(store):
    return "".join(run.id for run in store.runs("queued"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("b", "b"),
        ("--all", "abc"),
        ("--workflow one", "ab"),
        ("--label team=x --workflow two", "c"),
        ("--since 1h", "abc"),
        ("--since 2001-01-02T09:00Z", "abc"),
        ("--since 2999-01-02T09:00+02:00", ""),
    ],
)
def test_retry_queues_the_failed_runs_that_match(cli, store, failed, arguments, expected):
    assert cli("retry", *arguments.split(), "--json").data == {"count": len(expected)}
    assert queued(store) == expected


def test_a_refused_retry_queues_nothing(cli, store, failed):
    assert "--all" in cli("retry", code=2).err
    for arguments in (["a", "--all"], ["--all", "--since", "0s"], [""], ["--since", "2"], ["--since", "2030-01-02"]):
        cli("retry", *arguments, code=2)
    cli("retry", "nobody", code=3)
    assert "is completed" in cli("retry", "d", code=4).err
    assert "does not match" in cli("retry", "a", "--workflow", "two", code=4).err
    assert cli("retry", "--workflow", "absent").out == "No runs to retry.\n"
    assert queued(store) == ""
    assert cli("retry", "a").out.startswith("Queued 1 run again.")


def test_a_fork_runs_only_the_failed_items(cli, store):
    seen = []

    def check(item):
        seen.append(item)
        return item / (len(seen) != 2)

    each = for_each("items", check, concurrency=1, on_failure="collect", name="each")
    workflow = Workflow("w", each, store=store)
    workflow.run({"items": [1, 2, 3]}, run_id="a")
    assert cli("fork", "a", "each", "--only-failed", "--new-id", "b", "--json").data["status"] == "queued"
    assert (workflow.resume("b").output, seen) == ([1, 2, 3], [1, 2, 3, 2])
    assert "is a fork of a, and is queued" in cli("fork", "a", "each", "--keep-answers").out
    cli("fork", "a", "absent", code=2)


def test_stats_count_by_workflow_and_status(cli, store, failed):
    gate = Workflow("gate\x1b", human("ok", prompt="?"), store=store)
    gate.run()
    data = cli("stats", "--json").data
    assert (data["counts"]["one"]["failed"], data["counts"]["one"]["queued"], data["by_status"]["failed"]) == (2, 0, 3)
    assert (data["open_questions"], data["oldest_due_seconds"]) == (1, None)
    assert cli("stats", "--json", "--label", "team=x", "--workflow", "one").data["by_status"]["failed"] == 1
    gate.start(at=datetime.now(timezone.utc) - timedelta(seconds=1))
    assert cli("stats", "--json").data["oldest_due_seconds"] >= 0
    rows = [" ".join(line.split()) for line in cli("stats").out.splitlines()]
    assert {"gate\\x1b 1 0 1 0 0 0 0", "(all) 1 0 1 0 1 3 0", "Open questions: 1"} <= set(rows)
    assert rows[-1].startswith("The oldest due run has waited 0:00:")
    assert cli("stats", "--workflow", "absent").out == "No runs.\n"


def test_erase_needs_a_label_and_takes_live_runs_children_and_conversations(cli, store):
    reply = LlmAgent("reply", lambda messages: str(len(messages)), "Hi")
    chat = Workflow("chat", reply, child(Workflow("gate", human("ok", prompt="?"))), store=store)
    for who in ("joe", "ann"):
        chat.start(run_id=who, conversation_id=who, labels={"customer": who})
    Worker(store, chat).run_until_idle()
    assert "--label" in cli("erase", code=2).err
    cli("erase", "--label", "customer=", code=2)
    assert cli("erase", "--label", "customer=joe", "--dry-run").out == "Would delete 2 runs.\n"
    assert len(store.runs()) == 4
    assert cli("erase", "--label", "customer=joe", "--json").data == {"count": 2, "dry_run": False}
    assert [run.labels["customer"] for run in store.runs()] == ["ann", "ann"]
    assert [chat.run(conversation_id=who).history[-1].result for who in ("joe", "ann")] == ["1", "3"]
