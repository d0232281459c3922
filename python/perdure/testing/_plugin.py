"""Fixtures that pytest finds by itself once Perdure is installed."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pytest

from .. import SqlStore
from .._stores import builtin
from ._clock import Clock


@pytest.fixture
def perdure_store(tmp_path: Path) -> Iterator[SqlStore]:
    """A store in `tmp_path / "perdure.db"`, which is also the default store for this test."""
    before = builtin.default_store()
    with SqlStore(tmp_path / "perdure.db") as store:
        builtin.set_default_store(store)
        yield store
        builtin.set_default_store(before)


@pytest.fixture
def perdure_clock() -> Iterator[Clock]:
    """Perdure's clock, to advance over sleeps, backoff, deadlines and leases."""
    with Clock() as clock:
        yield clock
