"""Temporal's development server, which has only SQLite, with the client and the worker in this process.

A step is an activity. A local activity would be faster, but its result is not stored before the next one starts.
Workflows and activities start eagerly, the task queue has one partition, and the workflow sandbox is off.
"""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import ClassVar

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from support.databases import execute
from support.servers import CACHE, Server

from . import (
    CHAIN_STEPS,
    FLEET_STEPS,
    IN_FLIGHT,
    LARGE,
    SMALL,
    Chain,
    Fleet,
    Growth,
    keeping_in_flight,
    servers,
    sqlite_path,
    text,
)

# The growth workload is shorter here, to save time. Temporal stores each step's result once, whatever the run's length.
MESSAGES = 400
QUEUE = "bench"
SETTINGS = {
    "frontend.enableServerVersionCheck": False,
    "system.enableEagerWorkflowStart": True,
    "system.enableActivityEagerExecution": True,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
}


class DevelopmentServer(Server):
    program = os.path.abspath(os.environ.get("TEMPORAL") or CACHE / "temporal/bin/temporal")
    account: ClassVar = {}

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path

    def prepare(self) -> None:
        # The server makes its tables only in a file that does not exist yet.
        Path(self.path).unlink()

    def arguments(self) -> list[str]:
        network = ["--ip=127.0.0.1", f"--port={self.port}", "--headless"]
        storage = [f"--db-filename={self.path}", "--sqlite-pragma=journal_mode=wal", "--sqlite-pragma=synchronous=full"]
        settings = [f"--dynamic-config-value={key}={json.dumps(value)}" for key, value in SETTINGS.items()]
        return ["server", "start-dev", "--disable-config-file", "--disable-config-env", *network, *storage, *settings]


@activity.defn
async def step(size: int) -> str:
    return text(size)


@workflow.defn
class Line:
    @workflow.run
    async def run(self, length: int, size: int) -> int:
        limit = timedelta(minutes=1)
        return len([await workflow.execute_activity(step, size, start_to_close_timeout=limit) for _ in range(length)])


async def _connect(port: int) -> Client:
    """The server listens a moment before it is ready."""
    for _ in range(100):
        with suppress(RuntimeError):
            return await Client.connect(f"127.0.0.1:{port}")
        await asyncio.sleep(0.1)
    return await Client.connect(f"127.0.0.1:{port}")


async def _launch(url: str) -> Callable[[str, int, int], Awaitable[int]]:
    async def run(run_id: str, length: int, size: int) -> int:
        assert not working.done()
        options = {"id": run_id, "task_queue": QUEUE, "request_eager_start": True}
        return await client.execute_workflow(Line.run, args=[length, size], **options)

    server = servers.enter_context(DevelopmentServer(sqlite_path(url)))
    assert execute(url, "pragma journal_mode") == [("wal",)], "the server has ignored --sqlite-pragma"
    client = await _connect(server.port)
    worker = Worker(
        client,
        task_queue=QUEUE,
        workflows=[Line],
        activities=[step],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=2 * IN_FLIGHT,
        max_concurrent_workflow_tasks=2 * IN_FLIGHT,
    )
    working = asyncio.create_task(worker.run())
    await run("first", 0, 0)
    return run


def _blocking(url: str) -> Callable[[str, int, int], int]:
    loop = asyncio.new_event_loop()
    run = loop.run_until_complete(_launch(url))
    return lambda *arguments: loop.run_until_complete(run(*arguments))


def chain(url: str) -> Chain:
    run = _blocking(url)
    return lambda run_id: run(run_id, CHAIN_STEPS, SMALL)


async def fleet(url: str) -> Fleet:
    run = await _launch(url)
    return keeping_in_flight(lambda run_id: run(run_id, FLEET_STEPS, SMALL))


def growth(url: str) -> Growth:
    run = _blocking(url)
    return lambda count: run("grow", count, LARGE)
