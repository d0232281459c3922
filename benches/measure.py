"""One figure, in a process of its own: `measure.py CONTENDER WORKLOAD URL` on an empty database."""

import asyncio
import importlib
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import contenders
from contenders import CHAIN_STEPS, FLEET_STEPS, LARGE, made, text
from probes import stored_bytes
from support.databases import connect, dialect, execute

SECONDS = float(os.environ.get("BENCH_SECONDS", 1.5))
MESSAGES = 2000
# SQLite's log grows for its first 1,000 pages, and until then a commit costs about twice as much.
WARM_COMMITS = 1100


def bare_commit(url: str) -> Callable[[], Any]:
    """One synced row through the plain driver. On SQLite it has a file, and so a log, of its own."""
    url += "-floor" * (dialect(url) == "sqlite")
    cursor, mark = connect(url, autocommit=True).cursor(), "?" if dialect(url) == "sqlite" else "%s"
    for setting in ("journal_mode = wal", "synchronous = full") if dialect(url) == "sqlite" else ():
        cursor.execute(f"pragma {setting}")
    cursor.execute("create table floor (id integer primary key, body text)")
    ids = itertools.count()
    return lambda: cursor.execute(f"insert into floor values ({mark}, {mark})", (next(ids), text()))


def chain(contender: Any, url: str) -> tuple[float, float]:
    """Microseconds for a step, with the run's start and end included, and for a bare commit.

    Both are warmed up first. Then they alternate, since a disk's speed drifts within seconds.
    """
    run, commit = contender.chain(url), bare_commit(url)
    warm_runs, end = 0, time.perf_counter() + SECONDS / 2
    while warm_runs < 3 or time.perf_counter() < end:
        run(f"warm-{warm_runs}")
        warm_runs += 1
    assert made[0] == warm_runs * CHAIN_STEPS
    for _ in range(WARM_COMMITS):
        commit()
    steps, commits, end = [], [], time.perf_counter() + SECONDS
    while (began := time.perf_counter()) < end or len(steps) < 10:
        run(f"run-{len(steps)}")
        steps.append((middle := time.perf_counter()) - began)
        for _ in range(CHAIN_STEPS):
            commit()
        commits.append(time.perf_counter() - middle)
    return statistics.median(steps) / CHAIN_STEPS * 1e6, statistics.median(commits) / CHAIN_STEPS * 1e6


async def fleet(contender: Any, url: str) -> float:
    """Steps a second."""

    async def rate(count: int) -> float:
        made[0], began = 0, time.perf_counter()
        await run(count)
        assert made[0] >= count * FLEET_STEPS
        return count * FLEET_STEPS / (time.perf_counter() - began)

    run = await contender.fleet(url)
    rough = await rate(50)
    return await rate(max(contenders.IN_FLIGHT, int(rough * SECONDS * 2 / FLEET_STEPS)))


def growth(start: Any, url: str, messages: int) -> float:
    """Stored bytes for each byte of the messages."""
    grow = start(url)
    before = stored_bytes(url)
    assert grow(messages) == messages
    return (stored_bytes(url) - before) / (messages * LARGE)


def main(name: str, workload: str, url: str) -> tuple[float, ...]:
    if dialect(url) == "sqlite":
        execute(url, "pragma journal_mode = wal")
    contender = importlib.import_module(f"contenders.{name}")
    if workload == "fleet":
        return (asyncio.new_event_loop().run_until_complete(fleet(contender, url)),)
    if workload == "chain":
        return chain(contender, url)
    return (growth(getattr(contender, workload), url, getattr(contender, "MESSAGES", MESSAGES)),)


if __name__ == "__main__":
    os.environ.update(LANGSMITH_TRACING="false", BURR_TELEMETRY_ENABLED="false", DO_NOT_TRACK="1")
    with contenders.servers:
        print(*main(*sys.argv[1:]), flush=True)
    os._exit(0)  # Some contenders leave threads behind.
