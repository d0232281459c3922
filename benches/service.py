"""What a service leans on: fanning out over child runs, a limit with a long queue behind it, and published events."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from contenders import keeping_in_flight
from perdure import Context, Limit, SqlStore, Worker, Workflow, child, for_each
from probes import SPAWN, run_cases, timed
from support.databases import execute

BACKLOG = 100_000


async def echo(item: int) -> int:
    return item


async def serve(ctx: Context) -> None:
    if ctx.labels["tenant"] == "full":
        await asyncio.Event().wait()


def fanning(url: str) -> Workflow:
    return Workflow("fan", for_each("items", child(Workflow("item", echo)), concurrency=64), store=SqlStore(url))


def limited(url: str) -> Workflow:
    return Workflow("serve", serve, limits=Limit(concurrent=4, per="tenant"), store=SqlStore(url))


def work(build: Callable[[str], Workflow], url: str, together: Any) -> None:
    workflow = build(url)
    together.wait()
    asyncio.run(Worker(workflow.store, workflow, 32, grace=0).arun())


@contextmanager
def two_workers(build: Callable[[str], Workflow], url: str) -> Iterator[None]:
    together = SPAWN.Barrier(3)
    processes = [SPAWN.Process(target=work, args=(build, url, together)) for _ in range(2)]
    for process in processes:
        process.start()
    together.wait()
    try:
        yield
    finally:
        for process in processes:
            process.terminate()
            process.join()


def fan_out(new_database: Callable[[], str]) -> None:
    def millis_per_item(count: int) -> float:
        workflow = fanning(url := new_database())
        with two_workers(fanning, url):
            began = time.perf_counter()
            assert workflow.start({"items": list(range(count))}).wait().output == list(range(count))
            return (time.perf_counter() - began) / count * 1e3

    small, large = statistics.median(millis_per_item(1000) for _ in range(3)), millis_per_item(10_000)
    print(f"  1,000 to 10,000 children: {small:.2f} to {large:.2f} ms each ({large / small:.2f}x)")


def full_tenant(new_database: Callable[[], str]) -> None:
    def other_tenants_times(backlog: int) -> tuple[float, float]:
        """The median seconds for one run alone, and the seconds for 300 that are started together."""
        workflow = limited(url := new_database())
        start = keeping_in_flight(lambda run_id: workflow.astart(run_id=run_id, labels={"tenant": "full"}))
        asyncio.run(start(4 + backlog))

        def batch(count: int) -> None:
            for run in [workflow.start(labels={"tenant": "other"}) for _ in range(count)]:
                run.wait()

        with two_workers(limited, url):
            batch(20)
            return statistics.median(timed(lambda: batch(1)) for _ in range(60)), timed(lambda: batch(300))

    for name, alone, behind in zip(("one run", "300 runs"), *map(other_tenants_times, (0, BACKLOG)), strict=True):
        print(
            f"  {name} beside a full tenant with 0 and {BACKLOG:,} queued: "
            f"{alone * 1e3:.0f} and {behind * 1e3:.0f} ms ({behind / alone:.2f}x)"
        )


def tokens(new_database: Callable[[], str]) -> None:
    async def speak(ctx: Context) -> None:
        for number in range(1000):
            ctx.emit(number)
            await asyncio.sleep(0.003)

    workflow = Workflow("speak", speak, publish="emitted", store=SqlStore(url := new_database()))
    seconds = timed(workflow.run)
    ((entries,),) = execute(url, "select count(distinct seq) from perdure_entries")
    print(f"  1,000 published events in {seconds:.1f} s: {entries} commits, {entries / seconds:.1f} a second")


def main() -> None:
    cases, servers = {case.__name__: case for case in (fan_out, full_tenant, tokens)}, ["sqlite", "postgres", "mariadb"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=cases, default=list(cases))
    parser.add_argument("--servers", nargs="+", choices=servers, default=servers)
    options = parser.parse_args()
    run_cases([cases[name] for name in options.cases], options.servers)


if __name__ == "__main__":
    main()
