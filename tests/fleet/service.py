"""Workflows and workers for the tests that use several processes."""

import os
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from perdure import Limit, Schedule, SqlStore, Worker, Workflow, agent, child, for_each
from support.databases import connect
from support.processes import eventually, hear, say


class Gauge:
    """Notes the most callers that were ever inside at once, for each key."""

    def __init__(self):
        self.most, self._inside, self._lock = Counter(), Counter(), threading.Lock()

    @contextmanager
    def inside(self, key=None):
        with self._lock:
            self._inside[key] += 1
            self.most[key] = max(self.most[key], self._inside[key])
        try:
            yield
        finally:
            with self._lock:
                self._inside[key] -= 1


def limited(url, log, where):
    """Each call adds its start and its end to a file, whose appends are in the order in which they happened."""

    def note(ctx, what):
        with open(log, "a") as file:
            file.write(f"{what} {ctx.labels['tenant']} {os.getpid()}\n")

    def work(ctx):
        note(ctx, "begin")
        # A tenant's first call waits for its second, so that the limit is reached.
        eventually(lambda: Path(log).read_text().count(f"begin {ctx.labels['tenant']}") > 1)
        say("step")
        time.sleep(0.01)
        note(ctx, "end")

    limits = {where: Limit(concurrent=2, per="tenant")}
    step = agent(work, limits=limits.get("agent"))
    return Workflow("limited", step, limits=limits.get("workflow"), store=SqlStore(url, lease=6))


def limited_worker(url, log, where):
    workflow = limited(url, log, where)
    Worker(workflow.store, workflow, concurrency=4).run()


def holding(url, name, work):
    return Workflow(name, work, limits=Limit(concurrent=1, name="shared"), store=SqlStore(url, lease=1))


def hold_a_place(url):
    holding(url, "holder", agent(lambda: say("inside") or hear(), name="hold")).run()


def fan_out(url, inside=lambda: None):
    """The table has no key, so a child that ran twice would show."""

    def sell(item, ctx):
        ctx.tx.cursor().execute(f"insert into sales values ('{ctx.run_id}', {item})")
        inside()
        return item

    inner = Workflow("sale", agent(sell, transaction=lambda: connect(url)))
    return Workflow("fan", for_each("items", child(inner)), store=SqlStore(url, lease=3600))


def fan_out_worker(url):
    workflow = fan_out(url, lambda: say("step"))
    Worker(workflow.store, workflow, concurrency=4).run()


def ticking(url):
    workflow = Workflow("tick", lambda ctx: ctx.labels["scheduled_for"], store=SqlStore(url, lease=3600))
    return Schedule(workflow, "* * * * * *", catch_up=True)


def ticking_worker(url):
    schedule = ticking(url)
    Worker(schedule.workflow.store, schedules=schedule).run()


def talking(url, pause=lambda: None):
    def talk(ctx):
        ctx.emit("one")
        pause()
        ctx.emit("two")

    return Workflow("talking", talk, publish="emitted", store=SqlStore(url, lease=3600))


def talking_worker(url):
    workflow = talking(url, hear)
    Worker(workflow.store, workflow).run()
