import asyncio
import gc
import itertools
import os
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pytest

from perdure import MemoryStore, SqlStore
from support import servers
from support.needs import unavailable
from support.stores import AsyncDictStore, DictStore

DATABASES = ["sqlite", "postgres", "mariadb"]

# Other libraries read these when they are imported or first used, here and in the processes that tests start.
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", PYDANTIC_AI_NO_BANNER="1")


def pytest_collection_finish():
    """Keeps the test modules and their imports out of garbage collections, which would otherwise scan them all."""
    gc.collect()
    gc.freeze()


def serve(kind, **attributes):
    """The server that `scripts/with-servers` has started, or else one for this process."""
    if not servers.find(kind.program):
        unavailable(f"{kind.program} is not installed")
    shared = os.environ.get(kind.variable())
    server = kind(shared)
    vars(server).update(attributes)
    with nullcontext() if shared else server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    yield from serve(servers.Postgres)


@pytest.fixture(scope="session")
def mariadb():
    yield from serve(servers.MariaDB)


@pytest.fixture(scope="session")
def mysql():
    yield from serve(servers.MySQL)


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    yield from serve(servers.PgBouncer, postgres=postgres)


@pytest.fixture(scope="session")
def redis():
    yield from serve(servers.Redis)


@pytest.fixture
def new_database(request, tmp_path):
    """`new_database("postgres")` is the URL of an empty database that lasts for this test."""
    names = itertools.count()

    def new_database(kind):
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/database{next(names)}.db"
        return stack.enter_context(request.getfixturevalue(kind).database())

    with ExitStack() as stack:
        yield new_database


@pytest.fixture(params=DATABASES)
def store_url(request, new_database):
    """An empty database of each kind in turn."""
    return new_database(request.param)


@pytest.fixture(params=DATABASES[1:])
def server_url(request, new_database):
    return new_database(request.param)


@pytest.fixture(scope="session")
def test_data():
    """The folder of public databases. Work on copies."""
    folder = os.environ.get("PERDURE_TEST_DATA")
    if folder == "none":
        pytest.skip("PERDURE_TEST_DATA is none")
    if not folder or not Path(folder).is_dir():
        unavailable("PERDURE_TEST_DATA does not name the folder of public databases")
    return Path(folder)


@pytest.fixture(params=["memory", *DATABASES, "custom", "custom-async"])
def any_store(request, new_database):
    """Each kind of store in turn."""
    if request.param in DATABASES:
        with SqlStore(new_database(request.param)) as store:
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
