"""One figure, in a process of its own: `measure.py CONTENDER WORKLOAD URL` on an empty database."""

import asyncio
import importlib
import os
import statistics
import sys
import time
from typing import Any

import contenders
from contenders import CHAIN_STEPS, FLEET_STEPS, LARGE, made, text
from support.databases import connect, dialect, execute

SECONDS = float(os.environ.get("BENCH_SECONDS", 1.5))
MESSAGES = 2000


def median_microseconds(action: Any) -> float:
    times, end = [], time.perf_counter() + SECONDS
    while (began := time.perf_counter()) < end or len(times) < 10:
        action(len(times))
        times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e6


def floor(url: str) -> float:
    """Microseconds for one synced row through the bare driver."""
    execute(url, "create table floor (id integer primary key, body text)")
    cursor, mark = connect(url, autocommit=True).cursor(), "?" if dialect(url) == "sqlite" else "%s"
    if dialect(url) == "sqlite":
        cursor.execute("pragma synchronous = full")
    return median_microseconds(
        lambda number: cursor.execute(f"insert into floor values ({mark}, {mark})", (number, text()))
    )


def chain(contender: Any, url: str) -> float:
    """Microseconds a step, with the run's start and end included."""
    run = contender.chain(url)
    for number in range(3):
        run(f"warm-{number}")
    assert made[0] == 3 * CHAIN_STEPS
    return median_microseconds(lambda number: run(f"run-{number}")) / CHAIN_STEPS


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


def stored_bytes(url: str) -> int:
    if dialect(url) == "mysql":
        execute(url, "analyze table perdure_entries")
    sizes = {
        "sqlite": "select page_count * page_size from pragma_page_count, pragma_page_size",
        "postgresql": "select sum(pg_total_relation_size(relid)) from pg_stat_user_tables",
        "mysql": "select sum(data_length) from information_schema.tables where table_schema = database()",
    }
    return int(execute(url, sizes[dialect(url)])[0][0])


def growth(start: Any, url: str) -> float:
    """Stored bytes for each byte of the messages."""
    grow = start(url)
    before = stored_bytes(url)
    assert grow(MESSAGES) == MESSAGES
    return (stored_bytes(url) - before) / (MESSAGES * LARGE)


def main(name: str, workload: str, url: str) -> float:
    if dialect(url) == "sqlite":
        execute(url, "pragma journal_mode = wal")
    if name == "floor":
        return floor(url)
    contender = importlib.import_module(f"contenders.{name}")
    if workload == "fleet":
        return asyncio.new_event_loop().run_until_complete(fleet(contender, url))
    return chain(contender, url) if workload == "chain" else growth(getattr(contender, workload), url)


if __name__ == "__main__":
    os.environ.update(LANGSMITH_TRACING="false", BURR_TELEMETRY_ENABLED="false", DO_NOT_TRACK="1")
    print(main(*sys.argv[1:]), flush=True)
    os._exit(0)  # Some contenders leave threads behind.
