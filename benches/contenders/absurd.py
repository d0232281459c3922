"""PostgreSQL only, with its worker in the same process."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import psycopg
from absurd_sdk import Absurd, AsyncAbsurd

from . import CHAIN_STEPS, FLEET_STEPS, IN_FLIGHT, LARGE, SMALL, Chain, Fleet, Growth, async_text, text


def _install(url: str) -> None:
    command = [Path(sys.executable).with_name("absurdctl"), "init"]
    subprocess.run(command, env=os.environ | {"ABSURD_DATABASE_URL": url}, check=True, capture_output=True)


def _line(url: str, size: int) -> Growth:
    def task(length: int, ctx: Any) -> int:
        return len([ctx.step(f"s{number}", lambda: text(size)) for number in range(length)])

    def run(length: int) -> Any:
        spawned = app.spawn("line", length)
        app.work_batch()
        return app.fetch_task_result(spawned["task_id"]).result

    _install(url)
    app = Absurd(url)
    app.create_queue()
    app.register_task("line")(task)
    return run


def chain(url: str) -> Chain:
    run = _line(url, SMALL)
    return lambda _: run(CHAIN_STEPS)


def growth(url: str) -> Growth:
    return _line(url, LARGE)


async def fleet(url: str) -> Fleet:
    async def task(_: Any, ctx: Any) -> int:
        return len([await ctx.step(f"s{number}", async_text) for number in range(FLEET_STEPS)])

    async def run(count: int) -> None:
        for _ in range(count):
            await client.spawn("line", None, queue="default")
        while await (
            await watcher.execute("select 1 from absurd.t_default where state <> 'completed' limit 1")
        ).fetchone():
            assert not working.done()
            await asyncio.sleep(0.05)

    _install(url)
    worker, client = AsyncAbsurd(url), AsyncAbsurd(url)
    await client.create_queue()
    worker.register_task("line")(task)
    watcher = await psycopg.AsyncConnection.connect(url, autocommit=True)
    working = asyncio.create_task(worker.start_worker(concurrency=IN_FLIGHT))
    return run
