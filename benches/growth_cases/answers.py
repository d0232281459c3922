"""From the start of `complete` in another process to the start of the next step in an idle worker.

The other process is connected, and has not seen the run. The baseline is an answer through the worker's own store.
Each answer comes after a random pause, so that it is out of step with the worker's polling.
"""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cache
from queue import SimpleQueue

from perdure import Context, SqlStore, Worker, Workflow, human
from probes import interleaved, new_process
from support.databases import dialect

from . import MILLISECONDS, Row, Setup, Target, connected

TARGETS = {"postgresql": Target("under 15 ms on PostgreSQL", lambda figure, _: figure < 15)}

shared_store = cache(connected)


def answer(store: SqlStore, run_id: str) -> float:
    """When the call began, on a clock that all processes share."""
    began = time.monotonic()
    store.complete(run_id, "ok", True)
    return began


def answer_by_url(url: str, run_id: str) -> float:
    return answer(shared_store(url), run_id)


def measure(setup: Setup) -> Iterator[Row]:
    def next_step(ok: bool, ctx: Context) -> None:
        started.put((time.monotonic(), ctx.run_id, ok))

    def delay(give: Callable[[str], float], _: int) -> float:
        time.sleep(pauses.uniform(0.03, 0.18))
        began = give(run_id := waiting.pop())
        at, *step = started.get(timeout=60)
        assert step == [run_id, True]
        return (at - began) * 1e3

    url, samples, started, pauses = setup.new_database(), setup.size(31, least=5), SimpleQueue(), random.Random(0)
    with SqlStore(url) as store, new_process() as other:
        workflow = Workflow("answers", human("ok", prompt="Go on?"), next_step, store=store)
        waiting = [workflow.run().id for _ in range(2 * samples)]
        sides = [lambda run_id: other.submit(answer_by_url, url, run_id).result(), lambda run_id: answer(store, run_id)]
        with Worker(store, [workflow]):
            elsewhere, here = map(statistics.median, interleaved(delay, sides, range(samples)))
    title = "From an answer to a worker's next step, from another process against the same"
    yield Row(title, elsewhere, here, MILLISECONDS, TARGETS.get(dialect(url)))
