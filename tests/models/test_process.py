import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest

from support.chat_server import ChatServer, hold


def python(api, server, code, **environment):
    kind = "AnthropicChat" if api == "anthropic" else f"partial(OpenAIChat, api={api!r})"
    opening = "import os\nfrom functools import partial\nfrom perdure._models import *\n"
    opening += f"model = {kind}('m', {server.url!r}, max_retries=0)\n"
    command = [sys.executable, "-c", opening + code]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def test_clients_share_the_rate(client, server):
    server.script("a", "b", "c")
    started = time.monotonic()

    async def main():
        await asyncio.gather(*(client(requests_per_minute=300).achat("Hi") for _ in range(3)))

    asyncio.run(main())
    assert server.requests[-1].time - started >= 0.4


def test_models_do_not(kind, server):
    server.script("a", "b")
    assert [kind(name, server.url, requests_per_minute=0.01)("Hi") for name in (f"{kind}1", f"{kind}2")] == ["a", "b"]


def test_cancelling_drops_the_request(client, server):
    server.script(hold)

    async def main():
        task = asyncio.create_task(client().achat("Hi"))
        assert await asyncio.to_thread(server.holding.wait, 30)
        task.cancel()
        assert await asyncio.to_thread(server.dropped.wait, 30)

    asyncio.run(main())


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_ends_the_call(api, server):
    server.script(hold, "after")
    code = "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = python(api, server, code + "try: model('Hi')\nexcept KeyboardInterrupt: print(model('Hi'))")
    assert server.holding.wait(30)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[0] == "after\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_connections(api, server):
    server.script("before", "child", "after")
    code = "model('Hi')\nif os.fork(): os.wait()\nprint(model('Hi'), flush=True)"
    assert python(api, server, code).communicate(timeout=30)[0].split() == ["child", "after"]
    before, child, _ = server.requests
    assert before.peer != child.peer


def test_loopback_skips_the_proxy(api, server):
    server.script("direct")
    with ChatServer("proxied") as proxy:
        settings = {"HTTP_PROXY": proxy.url, "http_proxy": proxy.url, "NO_PROXY": "", "no_proxy": ""}
        assert python(api, server, "print(model('Hi'))", **settings).communicate(timeout=30)[0] == "direct\n"
