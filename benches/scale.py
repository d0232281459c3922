"""Perdure with many steps, runs and workers. Each figure comes from a database of its own."""

import argparse
import asyncio
import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import psutil

from contenders import FLEET_STEPS, async_text, keeping_in_flight, text
from contenders.perdure import line
from perdure import Context, SqlStore, Worker, Workflow, for_each, human, loop
from probes import SPAWN, apart, peak_memory, run_cases, timed
from support.databases import execute

WAITING_RUNS = 100_000


def say(ctx: Context) -> None:
    ctx.scope.append("history", text())


def step_cost(url: str, shape: str, count: int) -> tuple[float, float]:
    """Microseconds and peak bytes for each step."""
    store = SqlStore(url)
    Workflow("warm", say, store=store).run()
    step = loop(say, max_iterations=count) if shape == "steps" else for_each("items", async_text, output_key="all")
    before = psutil.Process().memory_info().rss
    seconds = timed(lambda: Workflow("w", step, store=store).run({"items": list(range(count * (shape == "items")))}))
    return seconds / count * 1e6, max(peak_memory() - before, 0) / count


def linear(new_database: Callable[[], str]) -> None:
    for shape in ("steps", "items"):
        rounds = [[apart(step_cost, new_database(), shape, n) for n in (1000, 10_000)] for _ in range(3)]
        (small, small_bytes), (large, large_bytes) = (sorted(size)[1] for size in zip(*rounds, strict=True))
        print(
            f"  1,000 to 10,000 {shape}: {small:.0f} to {large:.0f} µs ({large / small:.2f}x), "
            f"{small_bytes:.0f} to {large_bytes:.0f} bytes each"
        )


def unread_key(new_database: Callable[[], str]) -> None:
    def step_time(size: int) -> float:
        times: list[float] = []
        steps = loop(lambda: times.append(time.perf_counter()), max_iterations=500)
        Workflow("w", steps, store=SqlStore(new_database())).run({"unread": bytes(size)})
        return statistics.median(later - earlier for earlier, later in pairwise(times))

    ratio = statistics.median(step_time(50_000_000) / step_time(0) for _ in range(3))
    print(f"  a step beside an unread 50 MB value: {ratio:.2f}x")


def fill(workflow: Workflow, count: int) -> None:
    asyncio.run(keeping_in_flight(lambda run_id: workflow.arun(run_id=run_id))(count))


def many_runs(new_database: Callable[[], str]) -> None:
    url, costs = new_database(), []
    for more in (100_000, 900_000):
        fill(Workflow("old", store=SqlStore(url)), more)
        workflow = line(url, lambda: text(), 10)
        costs.append(statistics.median(timed(workflow.run) for _ in range(200)) / 10 * 1e6)
    print(
        f"  100,000 to 1,000,000 stored runs: {costs[0]:.0f} to {costs[1]:.0f} µs a step ({costs[1] / costs[0]:.2f}x)"
    )


def parked(url: str) -> None:
    store, process = SqlStore(url), psutil.Process()
    workflow = Workflow("w", async_text, human("ok", prompt="?"), store=store)
    fill(workflow, 1000)
    memory, threads = process.memory_info().rss, process.num_threads()
    fill(workflow, WAITING_RUNS)
    gc.collect()
    print(
        f"  {WAITING_RUNS:,} waiting runs: {(process.memory_info().rss - memory) / 1e6:+.1f} MB, "
        f"{process.num_threads() - threads:+} threads"
    )
    middle = store.get(f"{WAITING_RUNS}-{WAITING_RUNS // 2}").pending[0]
    page = statistics.median(timed(lambda: store.pending(limit=100, after=middle)) for _ in range(21))
    print(f"  a page of 100 questions: {page * 1e3:.1f} ms")
    with Worker(store, workflow):
        time.sleep(1)
        spent = time.process_time()
        time.sleep(5)
        print(f"  an idle worker: {(time.process_time() - spent) / 5:.2%} of a core")


def waiting(new_database: Callable[[], str]) -> None:
    apart(parked, new_database())


def work_off(url: str, together: Any) -> None:
    workflow = line(url, async_text, FLEET_STEPS)
    together.wait()
    asyncio.run(Worker(workflow.store, workflow, 200).arun_until_idle())


def workers(new_database: Callable[[], str]) -> None:
    for count in (1, 2):
        workflow, together = line(url := new_database(), async_text, FLEET_STEPS), SPAWN.Barrier(count + 1)
        asyncio.run(keeping_in_flight(lambda run_id, workflow=workflow: workflow.astart(run_id=run_id))(5000))
        processes = [SPAWN.Process(target=work_off, args=(url, together)) for _ in range(count)]
        [process.start() for process in processes]
        together.wait()
        seconds = timed(lambda processes=processes: [process.join() for process in processes])
        assert execute(url, "select count(*) from perdure_runs where status = 'completed'") == [(5000,)]
        print(f"  {count} worker(s) on 5,000 queued runs: {5000 * FLEET_STEPS / seconds:,.0f} steps a second")


def import_time() -> None:
    for statement in ("import perdure", "from perdure import SqlStore, Workflow, agent"):
        script = f"import time; began = time.perf_counter(); {statement}; print(time.perf_counter() - began)"
        seconds = statistics.median(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(11))
        print(f"{statement}: {seconds * 1e3:.0f} ms")


def main() -> None:
    cases = {case.__name__: case for case in (linear, unread_key, waiting, workers, many_runs)}
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [name for name in cases if name != "many_runs"]  # That one takes minutes to store its runs.
    parser.add_argument("--cases", nargs="*", choices=cases, default=usual)
    parser.add_argument(
        "--servers", nargs="+", choices=["sqlite", "postgres", "mariadb"], default=["sqlite", "postgres"]
    )
    options = parser.parse_args()
    import_time()
    run_cases([cases[name] for name in options.cases], options.servers)


if __name__ == "__main__":
    main()
