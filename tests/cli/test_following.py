"""`perdure follow`."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from perdure import RunFailed, Workflow, human


def talk(ctx):
    ctx.emit("\x1b[2J\n")
    return "said"


def workflow_in(store):
    return Workflow("w", talk, human("ok", prompt="?"), store=store, publish=["emitted"])


@contextmanager
def follower(**streams):
    command = [sys.executable, "-m", "perdure", "follow", "r", "--json"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_events_are_printed_one_a_line_and_go_on_after_an_id(cli, store):
    workflow = workflow_in(store)
    workflow.run(run_id="r").pending[0].complete(5, "Ada")
    workflow.resume("r")
    events = cli("follow", "r", "--json").data
    assert [event["id"] for event in events] == [event.id for event in store.follow("r")]
    data = {(event["kind"], event["path"]): event["data"] for event in events}
    assert (data["emitted", "talk"], data["completed", "talk"]["result"]) == ("\x1b[2J\n", "said")
    assert (data["answered", "ok"]["by"], data["run_ended", ""]["output"]) == ("Ada", 5)
    assert cli("follow", "r", "--json", "--after", events[2]["id"]).data == events[3:]
    lines = cli("follow", "r").out.splitlines()
    assert [line.split()[0] for line in lines] == [event["id"] for event in events]
    assert "".join(lines).isprintable() and lines[-1].endswith("run_ended  completed")


def test_a_failed_run_and_bad_input(cli, store):
    with pytest.raises(RunFailed):
        Workflow("w", lambda: 1 / 0, store=store).run(run_id="r")
    assert "run_ended  failed: ZeroDivisionError" in cli("follow", "r").out
    cli("follow", "r", "--after", "nonsense", code=2)
    cli("follow", "nobody", code=3)


@pytest.mark.skipif(os.name == "nt", reason="It sends SIGINT.")
def test_events_arrive_while_the_run_is_under_way_and_ctrl_c_ends_quietly(store):
    def watch():
        with follower(stdout=subprocess.PIPE) as process:
            kinds = [json.loads(process.stdout.readline())["kind"] for _ in range(2)]
            process.send_signal(signal.SIGINT)
            return kinds, process.wait(30), process.stderr.read()

    run = Workflow("w", talk, watch, store=store).run(run_id="r")
    assert run.output == (["run_started", "completed"], 130, b"")


def test_a_closed_pipe_ends_quietly(store):
    workflow_in(store).run(run_id="r")
    reader, writer = os.pipe()
    os.close(reader)
    with follower(stdout=writer) as process:
        os.close(writer)
        assert (process.wait(30), process.stderr.read()) == (141, b"")
