"""An option applies, or is refused."""

import pytest
import uvicorn

from perdure import LlmAgent, Workflow

WORKERS = """
from perdure import SqlStore, Worker, Workflow

store = SqlStore("runs.db")
one, many = Worker(store, Workflow("a"), 1), Worker(store, Workflow("b"), 50)
"""


def test_one_customers_runs_and_conversations_are_pruned(cli, store):
    chat = Workflow("chat", LlmAgent("reply", lambda messages: str(len(messages)), "Hi"), store=store)
    for who in ("joe", "ann"):
        chat.run(run_id=who, conversation_id=who, labels={"customer": who})
    prune = "prune", "--older-than", "0s", "--label", "customer=joe"
    assert cli(*prune).out == "Deleted 1 run.\n" and [run.id for run in store.runs()] == ["ann"]
    assert "no status" in cli(*prune, "--conversations", "--status", "failed", code=2).err
    assert cli(*prune, "--conversations", "--workflow", "other").out == "Deleted 0 conversations.\n"
    assert cli(*prune, "--conversations", "--dry-run").out == "Would delete 1 conversation.\n"
    assert cli(*prune, "--conversations", "--json").data == {"count": 1, "dry_run": False}
    assert [chat.run(conversation_id=who).output for who in ("joe", "ann")] == ["1", "3"]


@pytest.mark.parametrize("command", [["runs"], ["pending"], ["prune", "--older-than", "0s"]])
def test_a_label_cannot_have_two_values(cli, store, command):
    assert "one value for 'a'" in cli(*command, "--label", "a=1", "--label", "a=2", code=2).err
    cli(*command, "--label", "a=1", "--label", "a=1", "--label", "b=2")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("--store runs.db demo", "--store does not apply"),
        ("--json demo", "--json does not apply"),
        ("demo --api openai", "name it with --model"),
        ("--schema shop ask Why --db none.db --model m", "--schema does not apply"),
    ],
)
def test_an_option_that_the_command_would_not_use(cli, arguments, advice):
    assert advice in cli(*arguments.split(), code=2).err


def test_workers_whose_settings_differ(cli, store, folder):
    (folder / "crew.py").write_text(WORKERS)
    assert "differ in concurrency" in cli("worker", "crew:one", "crew:many", "--until-idle", code=2).err
    cli("worker", "crew:one", "crew:many", "--until-idle", "--concurrency", "4")


def test_the_inboxs_link_as_json(cli, store, monkeypatch):
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: None)
    monkeypatch.setenv("PERDURE_UI_TOKEN", "sesame")
    assert cli("ui", "--port", "0", "--json").data["url"].endswith("/?token=sesame")
