"""anyio's scopes cancel a task again at every `await`, and a run must be released all the same."""

import asyncio
import socket
from contextlib import aclosing

import anyio
import httpx
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route

from perdure import SqlStore, Worker, Workflow
from support.processes import PATIENCE
from support.stores import AsyncDictStore


class SlowStore(AsyncDictStore):
    """Each write takes many turns of the loop, so a caller that does not wait for the release is sure to miss it."""

    async def append(self, run_id, seq, entry):
        for _ in range(50):
            await asyncio.sleep(0)
        return await super().append(run_id, seq, entry)


class Hanging:
    def __init__(self, store):
        self.has_begun, self.cleaned_up = asyncio.Event(), []
        self.workflow = Workflow("w", self.hang, store=store)

    async def hang(self):
        try:
            self.has_begun.set()
            await asyncio.Event().wait()
        finally:
            for _ in range(50):
                await asyncio.sleep(0)
            self.cleaned_up.append(True)


async def run(workflow):
    await workflow.arun(run_id="run")


async def stream(workflow):
    async for _ in workflow.astream(run_id="run"):
        pass


async def stream_to_a_slow_reader(workflow):
    async with aclosing(workflow.astream(run_id="run")) as events:
        async for event in events:
            if event.kind == "started":
                await anyio.sleep_forever()


async def work(workflow):
    await workflow.astart(run_id="run")
    await Worker(workflow.store, workflow).arun()


async def work_in_a_block(workflow):
    await workflow.astart(run_id="run")
    async with Worker(workflow.store, workflow):
        await anyio.sleep_forever()


@pytest.mark.parametrize("kind", ["sqlite", "slow"])
@pytest.mark.parametrize("drive", [run, stream, stream_to_a_slow_reader, work, work_in_a_block])
def test_a_run_is_released_before_its_scope_ends(drive, kind, tmp_path):
    store = SlowStore() if kind == "slow" else SqlStore(tmp_path / "runs.db")

    async def main():
        hanging = Hanging(store)
        async with anyio.create_task_group() as group:
            group.start_soon(drive, hanging.workflow)
            await hanging.has_begun.wait()
            group.cancel_scope.cancel()
        return list(hanging.cleaned_up), len(asyncio.all_tasks()), (await store.aget("run")).status

    assert asyncio.run(main()) == ([True], 1, "queued")


def test_a_timeout_still_ends_its_scope_as_a_timeout(store):
    async def main():
        async def expire():
            scope.deadline = anyio.current_time()
            await asyncio.Event().wait()

        with pytest.raises(TimeoutError), anyio.fail_after(PATIENCE) as scope:
            await run(Workflow("w", expire, store=store))
        # The task can go on waiting, so no cancellation is left over.
        return (await store.aget("run")).status

    assert asyncio.run(main()) == "queued"


def test_a_client_that_disconnects_from_starlette_leaves_its_run_released():
    async def main():
        hanging, status = Hanging(store := SlowStore()), asyncio.get_running_loop().create_future()

        async def lines():
            async for event in hanging.workflow.astream(run_id="run"):
                yield f"{event.kind}\n"

        async def app(scope, receive, send):
            await Starlette(routes=[Route("/", lambda request: StreamingResponse(lines()))])(scope, receive, send)
            status.set_result((list(hanging.cleaned_up), (await store.aget("run")).status))

        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
        serving = asyncio.ensure_future(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with httpx.AsyncClient(trust_env=False) as http, http.stream("GET", url):
            await hanging.has_begun.wait()
        try:
            return await asyncio.wait_for(status, PATIENCE)
        finally:
            server.should_exit = True
            await serving

    assert asyncio.run(main()) == ([True], "queued")
