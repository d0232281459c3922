"""Children across worker processes."""

import random
from contextlib import ExitStack

from fleet import service
from perdure import SqlStore, Worker, Workflow, child, for_each
from support.databases import execute
from support.processes import Child, eventually


def test_each_child_is_started_and_delivered_once_through_random_kills(store_url):
    execute(store_url, "create table sales (run varchar(40), item int)")
    workflow, chance, runs = service.fan_out(store_url), random.Random(1), []

    def top_up():
        if workflow.store.stats("fan").by_status["completed"] > len(runs) - 2:
            runs.append(workflow.start({"items": list(range(30))}))

    with ExitStack() as stack:
        workers = [stack.enter_context(Child(service.fan_out_worker, store_url)) for _ in range(2)]
        for _ in range(8):
            victim = workers.pop(chance.randrange(2))
            eventually(lambda victim=victim: top_up() or victim.has_spoken())
            victim.kill()
            workers.append(stack.enter_context(Child(service.fan_out_worker, store_url)))
        runs = [run.wait(120) for run in runs]
    assert [run.output for run in runs] == [list(range(30))] * len(runs)
    expected = sorted((id, item) for run in runs for id, item in zip(run.children, range(30), strict=True))
    assert [id for id, _ in sorted(execute(store_url, "select run, item from sales"))] == [id for id, _ in expected]
    assert workflow.store.stats("sale").by_status == {"completed": 30 * len(runs)}


def test_a_parent_of_many_children_is_taken_up_far_less_often_than_they_end(tmp_path):
    events = []
    with SqlStore(tmp_path / "runs.db") as store:
        each = for_each("items", child(Workflow("inner", lambda item: item)), concurrency=16)
        parent = Workflow("w", each, listeners=[events.append], store=store)
        run = parent.start({"items": list(range(600))})
        Worker(store, parent).run_until_idle()
        assert store.get(run.id).output == list(range(600))
    assert sum(event.kind == "run_started" for event in events) < 150
