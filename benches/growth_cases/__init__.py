"""The cases of `growth.py`. Each module's `measure(setup)` yields rows, and its docstring gives the method.

Where two sizes are compared, each has a database of its own, so that a cost which follows a table's size also shows.
"""

from collections.abc import Callable
from typing import NamedTuple

from perdure import SqlStore

MB = 1_000_000
MILLISECONDS, MEGABYTES, BYTES, RUNS = "{:,.2f} ms", "{:,.1f} MB", "{:,.0f} bytes", "{:,.0f} runs"


class Setup(NamedTuple):
    new_database: Callable[[], str]
    scale: float

    def size(self, full: int, least: int = 1) -> int:
        return max(round(full * self.scale), least)


class Target(NamedTuple):
    text: str
    is_met: Callable[[float, float], bool]


class Row(NamedTuple):
    title: str
    figure: float
    baseline: float
    unit: str
    target: Target | None


def within(factor: float) -> Target:
    return Target(f"at most {factor}x", lambda figure, baseline: figure <= factor * baseline)


def connected(url: str) -> SqlStore:
    """A store that has connected and checked its tables, by a listing that matches no run."""
    store = SqlStore(url)
    assert not store.runs(workflow="absent", limit=1)
    return store
