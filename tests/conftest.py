import asyncio
import os
from pathlib import Path

import pytest

from perdure import MemoryStore, SqlStore
from support.stores import AsyncDictStore, DictStore


def unavailable(reason):
    """Skips the test, except in CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("PERDURE_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def test_data():
    """The folder of public databases. Work on copies."""
    folder = os.environ.get("PERDURE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("PERDURE_TEST_DATA does not name the folder of public databases")
    return Path(folder)


@pytest.fixture(params=["memory", "sqlite", "custom", "custom-async"])
def any_store(request, tmp_path):
    """Each kind of store in turn."""
    if request.param == "sqlite":
        with SqlStore(tmp_path / "runs.db") as store:
            yield store
    else:
        yield {"memory": MemoryStore, "custom": DictStore, "custom-async": AsyncDictStore}[request.param]()


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture(params=["blocking", "async"])
def call(request):
    """`call(workflow.run, ...)` calls that method, or its async twin."""

    def call(method, *args, **kwargs):
        if request.param == "blocking":
            return method(*args, **kwargs)
        return asyncio.run(getattr(method.__self__, f"a{method.__name__}")(*args, **kwargs))

    return call
