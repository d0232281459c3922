"""The workflow behind the stored-format fixtures. Add to it; the fixtures' runs must keep fitting it.

    PYTHONPATH=tests python -m formats.flows tests/formats/NAME.sqlite

writes a new fixture. Never rewrite one that has been released.
"""

import enum
import sqlite3
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from unittest.mock import patch
from uuid import UUID

from perdure import (
    Retrieval,
    Retry,
    RunFailed,
    SqlStore,
    Workflow,
    agent,
    for_each,
    human,
    loop,
    parallel,
    sleep,
    switch,
    wait_for,
    when,
)
from perdure.testing import Clock, crash_at


class Size(enum.Enum):
    LARGE = "large"


@dataclass
class Order:
    size: Size
    price: Decimal


def inputs():
    # Through the module's name, also when this file is the script.
    from formats.flows import Order, Size

    plain = [None, True, 2**70, -0.5, "é\0", b"\xff", (1,), {2}, {(3,): frozenset()}, UUID(int=4), timedelta(5)]
    times = [date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=timezone.utc)]
    found = Retrieval("select 1", ["n"], [(1,)])
    return {
        "items": [1, 2, 3],
        "values": [*plain, *times, Order(Size.LARGE, Decimal("1.10")), found],
        "long": "x" * 5000,
    }


def build(store, ran, fails=False):
    def step(name, **options):
        def work(ctx):
            ran.append(ctx.path)
            ctx.scope.append("log", ctx.once("note", lambda: ctx.path))
            return 1 / 0 if fails and name == "ship" else ctx.path

        return agent(work, name=name, **options)

    return Workflow(
        "fixture",
        step("reserve", compensate=lambda result: ran.append(f"undo {result}")),
        agent(lambda absent: None, name="skipped", optional=True),
        loop(step("draft"), until=lambda log: len(log) > 2),
        for_each("items", step("price"), output_key="prices", concurrency=1),
        when(lambda: True, switch(lambda: 1, {1: Workflow("inner", step("chosen"))})),
        parallel(
            human("ok", prompt="Ship {prices}?", answer_type=bool, show="items"), wait_for("paid", output_key="paid")
        ),
        sleep(60),
        step("ship", output_key="receipt", retry=Retry(2, backoff=0)),
        store=store,
        version="1",
    )


def finish(workflow, run_id):
    with Clock() as clock:
        while (run := workflow.resume(run_id)).status == "waiting":
            workflow.store.send(run_id, "paid", 5, key="payment")
            for question in run.pending:
                question.complete(True, by="billing desk")
            clock.advance_to(run.wake_at or clock.now())
    return run


@contextmanager
def writing(path, **options):
    # A lease that has ended by the time anyone reads the file, and tracebacks without the writer's paths.
    with SqlStore(path, lease=1, **options) as store, patch("traceback.StackSummary.format", return_value=[]):
        yield store
    with closing(sqlite3.connect(path)) as database:
        database.executescript("pragma journal_mode = delete; vacuum")


def write(path):
    with writing(path) as store:
        workflow = build(store, [])
        for run_id in ("queued", "half-done", "waiting", "answered", "compensating", "completed", "failed"):
            workflow.start(inputs(), run_id=run_id, labels={"kind": run_id})
        crash_at(workflow, "price[1]", run_id="half-done")
        for run_id in ("waiting", "answered", "compensating"):
            workflow.resume(run_id)
        store.complete("answered", "ok", True)
        store.cancel("compensating")
        finish(workflow, "completed")
        with suppress(RunFailed):
            finish(build(store, [], fails=True), "failed")


if __name__ == "__main__":
    write(sys.argv[1])
