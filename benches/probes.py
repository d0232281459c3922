"""Ways to measure time, memory and stored bytes, also in a process of their own."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from support.databases import dialect, execute, throwaway_databases

SPAWN = get_context("spawn")


def timed(action: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def run_cases(cases: Sequence[Callable[[Callable[[], str]], None]], servers: Iterable[str]) -> None:
    """Calls each case on each server, with a function that makes an empty database there."""
    for server in servers:
        print(server, flush=True)
        with throwaway_databases(server) as new_database:
            for case in cases:
                case(new_database)
                sys.stdout.flush()


def new_process() -> ProcessPoolExecutor:
    """Unlike a `Pool`, this raises if its process is killed."""
    return ProcessPoolExecutor(1, SPAWN)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the function in a new interpreter."""
    with new_process() as process:
        return process.submit(function, *arguments).result()


def peak_memory() -> int:
    """The most bytes that this process has had resident. `getrusage` would include its parent's."""
    return next(
        int(line.split()[1]) * 1024 for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )


def stored_bytes(url: str) -> int:
    """The pages that the database's tables take up, whichever tables it has."""
    if dialect(url) == "mysql":
        execute(url, *(f"analyze table {name}" for (name,) in execute(url, "show tables")))
    sizes = {
        "sqlite": "select page_count * page_size from pragma_page_count, pragma_page_size",
        "postgresql": "select sum(pg_total_relation_size(relid)) from pg_stat_user_tables",
        "mysql": "select sum(data_length) from information_schema.tables where table_schema = database()",
    }
    return int(execute(url, sizes[dialect(url)])[0][0])


def interleaved(measure: Callable[[Any, int], Any], sides: Sequence[Any], numbers: Iterable[int]) -> list[list[Any]]:
    """Each side's results of `measure(side, number)`. The sides take turns, and also take turns to go first."""
    results: list[list[Any]] = [[] for _ in sides]
    for number in numbers:
        for index in sorted(range(len(sides)), reverse=number % 2 == 1):
            results[index].append(measure(sides[index], number))
    return results


def medians(samples: Iterable[Sequence[float]]) -> list[float]:
    """The median of each column."""
    return [statistics.median(column) for column in zip(*samples, strict=True)]
