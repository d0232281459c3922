import asyncio
import os
from functools import partial

import pytest

from perdure import _models
from perdure._bridge import blocking, loop_waiter
from support.chat_server import CLIENTS, ChatServer

collect_ignore_glob = [] if os.environ.get("PERDURE_LOCAL_MODEL") else ["test_local_*.py"]


@pytest.fixture(autouse=True)
def no_real_keys(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


@pytest.fixture(params=CLIENTS)
def api(request):
    return request.param


@pytest.fixture
def kind(api):
    return CLIENTS[api]


@pytest.fixture
def client(kind, server):
    """`client(...)` makes each kind of client in turn, for the scripted server."""
    return partial(kind, "m", server.url)


@pytest.fixture(params=["whole", "streamed"])
def on_token(request):
    return [].append if request.param == "streamed" else None


@pytest.fixture(params=["blocking", "async"])
def ask(request):
    async def on_loop(*args, **kwargs):
        return await _models.ask(loop_waiter(), *args, **kwargs)

    if request.param == "blocking":
        return partial(blocking, _models.ask)
    return lambda *args, **kwargs: asyncio.run(on_loop(*args, **kwargs))
