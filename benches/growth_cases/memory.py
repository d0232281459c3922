"""The peak resident memory of a fresh process that owns or reads a long run, against the same with a run of one step.

The run is a loop that then waits at a gate. A reader gets the run, reads its latest value, and walks its history.
"""

import random
from collections.abc import Iterator

from perdure import Context, Run, SqlStore, Workflow, agent, human, loop
from probes import apart, peak_memory

from . import MB, MEGABYTES, Row, Setup, Target

TARGET = Target("under 100 MB more", lambda figure, baseline: figure - baseline < 100)
REWRITES, BOOKINGS = "rewrites of a 1 MB value", "steps with `compensate=`"


def document(version: int) -> bytes:
    return random.Random(version).randbytes(MB)


@agent(name="work", output_key="document")
def rewrite(ctx: Context) -> bytes:
    return document(ctx.iteration)


@agent(name="work", compensate=lambda result, ctx: None)
def book(ctx: Context) -> None:
    ctx.scope[f"booking{ctx.iteration}"] = ctx.iteration


def check(run: Run, shape: str, count: int) -> None:
    assert run.status == "waiting"
    if shape == REWRITES:
        assert run.scope["document"] == document(count - 1)
    else:
        assert dict(run.scope) == {f"booking{number}": number for number in range(count)}


def own(url: str, shape: str, count: int) -> float:
    work = loop(rewrite if shape == REWRITES else book, max_iterations=count)
    with SqlStore(url) as store:
        check(Workflow("memory", work, human("ok", prompt="Go on?"), store=store).run(run_id="run"), shape, count)
    return peak_memory() / MB


def read(url: str, shape: str, count: int) -> float:
    with SqlStore(url) as store:
        check(run := store.get("run"), shape, count)
        assert sum((record.name, record.status) == ("work", "completed") for record in run.history) == count
    return peak_memory() / MB


def measure(setup: Setup) -> Iterator[Row]:
    for shape, count in ((REWRITES, setup.size(1000)), (BOOKINGS, setup.size(5000))):
        sides = [(setup.new_database(), shape, steps) for steps in (count, 1)]
        for who, function in (("An owner", own), ("A reader", read)):
            long, short = (apart(function, *side) for side in sides)
            yield Row(f"{who}'s peak memory at {count:,} {shape}, against one", long, short, MEGABYTES, TARGET)
