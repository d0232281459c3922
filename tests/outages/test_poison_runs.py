"""A run that kills its worker, and the runs beside it."""

import os
import signal
import threading

import pytest

from perdure import SqlStore, Worker, Workflow, agent
from support.processes import KILLED, PATIENCE, Child, say

NEIGHBOURS = 20


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def neighbours(path, first=lambda: None, second=lambda: None):
    return Workflow("w", agent(first, name="first"), agent(second, name="second"), store=SqlStore(path))


def dying_with_all_inside(path):
    inside = threading.Barrier(NEIGHBOURS, action=die)
    workflow = neighbours(path, inside.wait)
    Worker(workflow.store, workflow, NEIGHBOURS).run()


def test_neighbours_run_together_again_once_they_record_progress(tmp_path):
    path, together = str(tmp_path / "runs.db"), threading.Barrier(NEIGHBOURS, timeout=PATIENCE)
    workflow = neighbours(path, second=together.wait)
    runs = [workflow.start() for _ in range(NEIGHBOURS)]
    for _ in range(3):
        with Child(dying_with_all_inside, path) as worker:
            assert worker.wait() == KILLED
    with Worker(workflow.store, workflow, NEIGHBOURS):
        assert {run.wait(PATIENCE).status for run in runs} == {"completed"}


def orders(path, undo_kills):
    def refund(result):
        return die() if undo_kills else say("refunded")

    charge = agent(lambda: "charged", name="charge", compensate=refund)
    return Workflow("order", charge, die, store=SqlStore(path), compensate_on_failure=True)


def order_worker(path, undo_kills):
    workflow = orders(path, undo_kills)
    Worker(workflow.store, workflow, max_recoveries=1).run_until_idle()


@pytest.mark.parametrize("undoing_dies", [False, True])
def test_too_many_recoveries_undoes_the_finished_steps(tmp_path, undoing_dies):
    path = str(tmp_path / "runs.db")
    run = orders(path, False).start()
    for _ in range(2 + undoing_dies):
        with Child(order_worker, path, True) as worker:
            assert worker.wait() == KILLED
    with Child(order_worker, path, False) as worker:
        worker.expect("refunded")
        assert worker.wait() == 0
    run = SqlStore(path).get(run.id)
    assert (run.status, run.error.type) == ("failed", "TooManyRecoveries")
