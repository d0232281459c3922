"""A worker takes any number of workflows and versions, and their runs longest due first."""

import pytest

from perdure import SqlStore, Worker, Workflow, agent, sleep
from perdure.testing import Clock


@pytest.fixture
def store(store_url):
    with SqlStore(store_url) as store:
        yield store


def test_thousands_of_workflows_and_versions(store):
    step = agent(lambda: 1)
    workflows = [Workflow(f"w {number}", step, store=store) for number in range(2500)]
    workflows += [Workflow("w 0", step, store=store, version=f"v'{number}") for number in range(2499)]
    workflows.append(Workflow("long", step, store=store, version="x" * 600))
    started = [workflow.start().id for workflow in [*workflows[::9], workflows[-1]]]
    foreign = [Workflow(name, step, store=store, version="?").start().id for name in ("a", "w 0", "w 1")]
    assert Worker(store, workflows).run_until_idle() == len(started)
    assert {run.id for run in store.runs("completed")} == set(started)
    assert {run.id for run in store.runs("queued")} == set(foreign)


@pytest.mark.parametrize("version", [None, 1])
def test_a_sleeping_run_hides_no_due_one_of_its_kind(store, version):
    workflow = Workflow("w", sleep(3600), store=store, version=version)
    workflow.run()
    workflow.start()
    assert Worker(store, [workflow, *(Workflow(f"idle{number}") for number in range(50))]).run_until_idle() == 1


@pytest.mark.parametrize("idle", [0, 100])
def test_runs_are_taken_longest_due_first(store, idle):
    order, names = [], [*(f"w{number}" for number in reversed(range(idle // 2 + 2))), "w1", "w0", "w1"]
    workflows = {name: Workflow(name, agent(lambda name=name: order.append(name)), store=store) for name in names}
    with Clock() as clock:
        for name in ["foreign"] * 5 + names:
            workflows.get(name, Workflow(name, store=store)).start()
            clock.advance(1)
        others = [Workflow(f"idle{number}") for number in range(idle)]
        Worker(store, [*workflows.values(), *others], concurrency=1).run_until_idle()
    assert order == names
