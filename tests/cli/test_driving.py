import runpy
import subprocess
import sys

import pytest

APP = """
from perdure import SqlStore, Worker, Workflow

def divide(n):
    print("dividing")
    return 6 // n

own = Workflow("own", divide, store=SqlStore("own.db"))
loose = Workflow("loose", divide)
both = [loose, own]
crew = Worker(own.store, both)
"""


@pytest.fixture
def app(folder):
    (folder / "app.py").write_text(APP)
    app = runpy.run_path("app.py")
    with app["own"].store:
        yield app


@pytest.mark.parametrize("target", ["app:own", "./app.py:own", "app:crew"])
def test_the_workflows_own_store_comes_before_the_variable(cli, app, store, target):
    for run_id in "ab":
        app["own"].start({"n": 2}, run_id=run_id)
    assert cli("resume", target, "a", "--json").data["output"] == 3
    assert cli("worker", target, "--until-idle", "--concurrency", "2", "--json").data == {"taken": 1, "changed": {}}
    cli("resume", target, "a", "--store", "runs.db", code=3)


def test_a_workflow_in_memory_needs_a_store(cli, app, store, monkeypatch):
    app["loose"]._on(store).start({"n": 3}, run_id="a")
    assert "completed" in cli("resume", "app:loose", "a").out
    assert "different stores" in cli("worker", "app:both", code=2).err
    monkeypatch.delenv("PERDURE_STORE")
    assert "in memory" in cli("worker", "app:loose", code=2).err


def test_a_failed_run_and_changed_code(cli, app, folder):
    app["own"].start({"n": 0}, run_id="a")
    assert cli("resume", "app:own", "a", "--json", code=6).data["error"]["type"] == "ZeroDivisionError"
    assert "ZeroDivisionError" in cli("show", "a", "--store", "own.db").out
    (folder / "new.py").write_text(APP.replace("divide", "add").replace("//", "+"))
    app["own"].start({"n": 0}, run_id="b")
    assert cli("resume", "new:own", "a", "--accept-changes", "--json").data["output"] == 6


def test_only_a_worker_creates_a_file_and_says_so(cli, app, folder):
    cli("resume", "app:own", "a", code=5)
    cli("worker", "app:own", "--until-idle", "--store", "typo/new.db", code=5)
    assert not list(folder.rglob("*.db"))
    assert "creating a new SQLite file" in cli("worker", "app:own", "--until-idle").err


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("", "bad", "module:attribute"),
        ("", "absent:flow", "No module named 'absent'"),
        ("", "absent.py:flow", "no file"),
        (APP, "bad:flow", "own, loose, crew"),
        ("flow = 1", "bad:flow", "must be a Workflow"),
        ("\n1 / 0", "bad:flow", "bad.py, line 2"),
        ("def", "bad.py:flow", "SyntaxError"),
        ("raise SystemExit(0)", "bad:flow", "SystemExit"),
    ],
)
def test_code_that_cannot_be_loaded(cli, folder, source, target, message):
    (folder / "bad.py").write_text(source)
    assert message in cli("worker", target, code=2).err


def test_a_worker_logs_failures_and_stops_on_sigterm(app):
    app["own"].start({"n": 0}, run_id="bad")
    command = [sys.executable, "-m", "perdure", "worker", "app:own"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert "working on own" in worker.stderr.readline()
            assert "ZeroDivisionError" in worker.stderr.readline()
            assert app["own"].start({"n": 1}).wait(30).output == 6
            worker.terminate()
            assert (worker.wait(30), worker.stderr.read()) == (0, "")
        finally:
            worker.kill()


def test_keys_in_the_environment_are_refused_for_a_plain_store_of_the_workflows_own(cli, app, monkeypatch):
    monkeypatch.setenv("PERDURE_ENCRYPTION_KEYS", "00" * 32)
    assert "encryption_keys=" in cli("worker", "app:own", "--until-idle", code=2).err


SCHEDULED = """
from perdure import Schedule, SqlStore, Worker, Workflow

tick = Workflow("tick", lambda n: print("ticked", n, flush=True), store=SqlStore("own.db"))
often = Schedule(tick, "* * * * * *", inputs={"n": 1})
mixed = [tick, often]
crew = Worker(tick.store, schedules=often)
"""


@pytest.mark.parametrize("targets", ["often", "mixed", "crew", "often crew", "tick"])
def test_a_worker_has_the_schedules_that_its_targets_hold(cli, folder, targets):
    (folder / "timed.py").write_text(SCHEDULED)
    err = cli("worker", *(f"timed:{name}" for name in targets.split()), "--until-idle").err
    assert err.count("starting tick at '* * * * * *' in UTC") == (targets != "tick")


def test_a_schedule_starts_its_runs_in_the_store_that_is_given(store, folder):
    (folder / "timed.py").write_text(SCHEDULED)
    command = [sys.executable, "-m", "perdure", "worker", "timed:often", "--store", "runs.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as worker:
        try:
            assert worker.stdout.readline() == "ticked 1\n"
        finally:
            worker.kill()
    assert "scheduled_for" in store.runs()[0].labels and not (folder / "own.db").exists()
