"""The same three workloads in each library, each in its best setting that syncs every commit.

A module has `chain(url)` and `growth(url)`, which return a function to call, and `async fleet(url)`, which returns a
coroutine function that completes that many runs. It may set `MESSAGES`, to shorten its growth workload.
"""

import asyncio
import base64
import random
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

CHAIN_STEPS = 10
FLEET_STEPS = 5
IN_FLIGHT = 200
SMALL, LARGE = 200, 2048

Chain = Callable[[str], Any]
Growth = Callable[[int], int]
Fleet = Callable[[int], Awaitable[None]]

made: list[int] = [0]
# A contender enters its own servers here, and they are stopped after the measurement.
servers = ExitStack()


def text(size: int = SMALL) -> str:
    """What every step returns. It is random, so that compression does not help."""
    made[0] += 1
    return base64.b64encode(random.randbytes(size * 3 // 4)).decode()


async def async_text() -> str:
    return text()


def keeping_in_flight(run: Callable[[str], Awaitable[Any]]) -> Fleet:
    async def fleet(count: int) -> None:
        ids = (f"{count}-{number}" for number in range(count))

        async def one_after_another() -> None:
            for run_id in ids:
                await run(run_id)

        await asyncio.gather(*(one_after_another() for _ in range(IN_FLIGHT)))

    return fleet


def sqlite_path(url: str) -> str | None:
    return url.removeprefix("sqlite:///") if url.startswith("sqlite:") else None
