"""A step beside thousands of runs that await slow calls on the same worker's loop and store, against a step alone.

Two processes have a worker each, one full and one empty. They take turns for some seconds to time a run of ten async
steps. Then every slow call returns just as its worker is stopped with the default grace, and the completed runs are
counted.
"""

import asyncio
import statistics
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from typing import Any

from contenders import CHAIN_STEPS, async_text, keeping_in_flight
from contenders.perdure import line
from perdure import SqlStore, Worker, Workflow
from probes import interleaved, new_process

from . import MILLISECONDS, RUNS, Row, Setup, Target, within

SAMPLES, PAUSE = 51, 0.05


class Host:
    """One process's worker, on an event loop that runs all the time."""

    current: "Host"

    def __init__(self, url: str) -> None:
        self.probe, self.loop = line(url, async_text, CHAIN_STEPS), asyncio.new_event_loop()
        self.stack, self.entered, self.released = AsyncExitStack(), asyncio.Semaphore(0), asyncio.Event()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(timeout=300)

    async def slow_call(self) -> str:
        self.entered.release()
        await self.released.wait()
        return "answered"

    async def fill(self, count: int) -> None:
        slow = Workflow("slow", self.slow_call, store=self.probe.store)
        await keeping_in_flight(lambda run_id: slow.astart(run_id=run_id))(count)
        await self.stack.enter_async_context(Worker(slow.store, [slow], max(count, 1)))
        for _ in range(count):
            await self.entered.acquire()

    async def time_step(self) -> float:
        began = time.perf_counter()
        run = await self.probe.arun()
        seconds = time.perf_counter() - began
        assert run.status == "completed"
        return seconds / CHAIN_STEPS * 1e3

    async def stop(self) -> None:
        assert self.entered.locked(), "a slow call was made twice"
        self.released.set()
        await self.stack.aclose()


def start(url: str, count: int) -> None:
    Host.current = Host(url)
    Host.current.wait(Host.current.fill(count))


def call(method: str) -> Any:
    return Host.current.wait(getattr(Host.current, method)())


def time_step(process: Executor, _: int) -> float:
    time.sleep(PAUSE)  # The samples span several of the worker's polls.
    return process.submit(call, "time_step").result()


def measure(setup: Setup) -> Iterator[Row]:
    count, url = setup.size(5000), setup.new_database()
    with new_process() as full, new_process() as empty:
        full.submit(start, url, count).result()
        empty.submit(start, setup.new_database(), 0).result()
        beside, alone = map(statistics.median, interleaved(time_step, [full, empty], range(SAMPLES)))
        for process in (full, empty):
            process.submit(call, "stop").result()
    yield Row(
        f"A step beside {count:,} runs that await slow calls, against alone", beside, alone, MILLISECONDS, within(2)
    )
    with SqlStore(url) as store:
        recorded = sum(run.output == "answered" for run in store.runs("completed", workflow="slow"))
    target = Target("all", lambda figure, baseline: figure == baseline)
    yield Row("Their results recorded on a stop, against the calls that returned", recorded, count, RUNS, target)
