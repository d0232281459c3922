"""How owners and waiters learn of other processes' changes, and what that costs the store."""

import asyncio
import os
import re
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from perdure import NoSuchRun, SqlStore, Workflow, agent, human, parallel, wait_for
from support.processes import PATIENCE, in_child, say
from support.proxy import Proxy
from support.stores import AsyncDictStore

POLL = b"SELECT v.column3"


async def until(condition):
    async def poll():
        while not condition():
            await asyncio.sleep(0.01)

    await asyncio.wait_for(poll(), PATIENCE)


@asynccontextmanager
async def in_flight(store, count, *beside):
    """Gives the tasks of the runs r0, r1 and so on, whose step waits until the block ends."""
    entered, go = [], asyncio.Event()

    async def slow():
        entered.append(1)
        await go.wait()

    workflow = Workflow("slow", parallel(slow, *beside) if beside else slow, store=store)
    runs = [asyncio.ensure_future(workflow.arun(run_id=f"r{number}")) for number in range(count)]
    await until(lambda: len(entered) == count)
    try:
        yield runs
    finally:
        go.set()
        await asyncio.gather(*runs, return_exceptions=True)


def record(proxy):
    """Returns the list of requests from now on, each whole even if it comes in pieces."""
    requests, latest = [], {}

    def on_request(link, data):
        if link not in latest or data.startswith(b"Q"):
            requests.append(bytearray())
            latest[link] = requests[-1]
        latest[link] += data

    proxy.on_request = on_request
    return requests


def test_idle_runs_share_their_polls_and_renewals_and_only_a_changed_one_is_read(new_database):
    url = new_database("postgres")

    def sizes(requests, kind, item):
        return [len(re.findall(item, request)) for request in list(requests) if kind in request]

    async def main(proxy):
        async with SqlStore(proxy.url, lease=6) as store, in_flight(store, 600) as runs:
            requests = record(proxy)
            await until(lambda: 100 in sizes(requests, POLL, rb"decode\("))
            await until(lambda: 100 in sizes(requests, b"SET lease_until", rb"\d{9,}"))
            assert max(sizes(requests, POLL, rb"decode\(")) == 500
            assert not any(b"body" in request for request in requests)
            async with SqlStore(url) as other:
                await other.adelete("r7")
            with pytest.raises(NoSuchRun):
                await asyncio.wait_for(runs[7], PATIENCE)
            assert 1 <= sum(b"body" in request for request in requests) <= 4

    with Proxy(url) as proxy:
        asyncio.run(main(proxy))


def test_a_poll_finds_an_event_a_cancellation_and_a_deletion(store_url):
    heard = []

    async def listen(word):
        heard.append(word)

    async def main():
        branch = Workflow("branch", wait_for("word", output_key="word"), listen)
        async with SqlStore(store_url) as store, SqlStore(store_url) as other, in_flight(store, 4, branch) as runs:
            await other.asend("r0", "word", "hello")
            await other.acancel("r1")
            await other.adelete("r2")
            await until(lambda: heard and runs[1].done() and runs[2].done())
            assert (heard, runs[1].result().status, type(runs[2].exception())) == (["hello"], "cancelled", NoSuchRun)
            assert not runs[3].done()

    asyncio.run(main())


def test_waiters_share_their_polls(new_database):
    url = new_database("postgres")

    async def main(proxy):
        async with SqlStore(url) as direct, SqlStore(proxy.url) as store:
            workflow = Workflow("w", human("ok", prompt="?"), store=direct)
            runs = [await store.aget((await workflow.astart()).id) for _ in range(20)]
            requests = record(proxy)
            waits = [asyncio.ensure_future(run.await_(PATIENCE)) for run in runs]
            await until(lambda: any(POLL in request and request.count(b"decode(") == 20 for request in list(requests)))
            requests = record(proxy)
            await until(lambda: len(requests) >= 3)
            assert all(POLL in request and request.count(b"decode(") == 20 for request in requests[:2])
            for run in runs:
                await workflow.aresume(run.id)
            assert {run.status for run in await asyncio.gather(*waits)} == {"waiting"}

    with Proxy(url) as proxy:
        asyncio.run(main(proxy))


def idle_after_a_large_value(path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    def idle():
        before = bytes_read()
        time.sleep(1.2)  # This is past the first poll.
        return bytes_read() - before

    large = agent(lambda: os.urandom(20 << 20), name="large", output_key="large")
    say(Workflow("w", large, idle, store=SqlStore(path)).run().output)


@pytest.mark.skipif(sys.platform != "linux", reason="the count of bytes is Linux's")
def test_a_poll_does_not_read_the_last_entry(tmp_path):
    assert in_child(idle_after_a_large_value, str(tmp_path / "runs.db")) < 8 << 20


def test_a_custom_store_is_polled_by_a_few_runs_at_a_time():
    class Slow(AsyncDictStore):
        loads = at_once = most_at_once = 0

        async def load(self, run_id, start):
            self.loads, self.at_once = self.loads + 1, self.at_once + 1
            self.most_at_once = max(self.most_at_once, self.at_once)
            await asyncio.sleep(0.03)  # This is the way to the database.
            self.at_once -= 1
            return await super().load(run_id, start)

    async def main():
        store, other = Slow(), AsyncDictStore()
        other.inner = store.inner
        async with in_flight(store, 40) as runs:
            await until(lambda: store.loads >= 40)
            assert store.most_at_once == 4
            await other.acancel("r39")
            assert (await asyncio.wait_for(runs[39], PATIENCE)).status == "cancelled"

    asyncio.run(main())
