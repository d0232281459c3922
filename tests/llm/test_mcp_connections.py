import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from mcp.client.streamable_http import streamable_http_client

from llm.mcp_server import COMMAND, PLAIN_COMMAND, Shop, Web, calling, connected
from perdure import RunFailed
from support.processes import eventually

HEADERS = {"Authorization": "Bearer key"}


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture(params=["in-process", "http", "http-sessions"])
def served(request):
    """A shop, and what `McpTools` takes to reach it."""
    with ExitStack() as stack:
        if request.param == "in-process":
            shop = server = Shop()
        else:
            web = stack.enter_context(Web(has_sessions=request.param == "http-sessions"))
            shop, server = web.shop, web.url
        yield shop, server
        shop.release.set()


def adds(tools):
    return calling(tools, "add", a=1, b=2).run().output == "3"


def has_ended(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, 0)
        return False
    return True


def test_errors_and_cancellations_leave_other_calls_alone(served, threads, store):
    shop, server = served
    with connected(server) as tools:
        others = [threads.submit(calling(tools, "hold").run) for _ in range(3)]
        cancelled = threads.submit(calling(tools, "hold", store).run, run_id="r")
        eventually(lambda: shop.seen["started"] == 4)
        for code in (-32603, -32600, -32601):
            with pytest.raises(RunFailed, match="upstream is down"):
                calling(tools, "fail", code=code, message="upstream is down").run()
        store.cancel("r")
        eventually(lambda: shop.seen["cancelled"] and cancelled.done())
        shop.release.set()
        assert [other.result().output for other in others] == ["released"] * 3
    assert shop.seen == {"started": 4, "cancelled": 1} and store.get("r").status == "cancelled"


def test_a_timeout_cancels_the_call_on_the_server(served, call):
    shop, server = served
    with connected(server, timeout=0.2) as tools:

        def times_out_on_the_server():
            with pytest.raises(RunFailed, match="StepTimeout"):
                call(calling(tools, "hold").run)
            return shop.seen["started"]

        # On a busy machine, the time can run out before the call is sent.
        eventually(times_out_on_the_server)
        eventually(lambda: shop.seen["cancelled"] == shop.seen["started"])


def test_a_killed_or_closed_process_is_started_again_with_its_env():
    with connected(PLAIN_COMMAND, env={"KEY": "value"}) as tools:
        for end in (lambda pid: os.kill(pid, signal.SIGKILL), lambda pid: tools.close()):
            end(pid := int(calling(tools, "process_id").run().output))
            eventually(lambda pid=pid: has_ended(pid))
            assert calling(tools, "variable", name="KEY").run().output == "value"
        pid = int(calling(tools, "process_id").run().output)
    assert has_ended(pid)


@pytest.mark.parametrize("command", [PLAIN_COMMAND, COMMAND], ids=["protocol-2025", "protocol-2026"])
@pytest.mark.parametrize("calls", [1, 4])
def test_no_call_goes_to_a_dead_process_whose_output_is_still_open(command, calls, threads, tmp_path):
    # A child of the first server keeps its output open, so that only writing to the server shows its death.
    script = 'test -e "$0" || { sleep 600 < /dev/null & echo $! > "$0"; }; exec "$@"'
    with connected(["sh", "-c", script, tmp_path / "child", *command]) as tools:
        workflow = calling(tools, "process_id")
        try:
            killed = int(workflow.run().output)
            os.kill(killed, signal.SIGKILL)
            eventually(lambda: has_ended(killed))
            [restarted] = set(threads.map(lambda _: int(workflow.run().output), range(calls)))
            assert restarted != killed
        finally:
            os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)


def test_no_call_goes_to_a_process_that_is_still_dying():
    with connected(PLAIN_COMMAND) as tools:
        workflow, killed = calling(tools, "process_id"), set()
        for _ in range(10):
            killed.add(pid := int(workflow.run().output))
            os.kill(pid, signal.SIGKILL)
    assert len(killed) == 10


@pytest.mark.parametrize(("reaction", "pings"), [("ignore", "1"), ("-32000", "4"), ("-32601", "4")])
def test_a_process_that_ignores_or_refuses_pings_is_kept(reaction, pings):
    with connected(PLAIN_COMMAND, env={"ON_PING": reaction}) as tools:
        assert calling(tools, "process_id").run().output == calling(tools, "process_id").run().output
        assert calling(tools, "variable", name="PINGS").run().output == pings


def test_close_ends_a_call_that_waits_for_its_ping(threads, tmp_path):
    flag = tmp_path / "flag"
    with connected(PLAIN_COMMAND, env={"BLOCK_ON_PING_IF": flag}) as tools:
        pid = int(calling(tools, "process_id").run().output)
        flag.touch()
        waiting = threads.submit(calling(tools, "process_id").run)
        eventually(lambda: not flag.exists())
        tools.close()
        assert isinstance(waiting.exception(), RunFailed) and has_ended(pid)
        assert int(calling(tools, "process_id").run().output) != pid


def test_a_call_during_which_the_process_dies_is_not_sent_again(tmp_path):
    with connected(PLAIN_COMMAND) as tools:
        with pytest.raises(RunFailed, match="may have had its effect"):
            calling(tools, "die", log=str(tmp_path / "log")).run()
        assert calling(tools, "process_id").run().output.isdigit()
    assert (tmp_path / "log").read_text() == "called\n"


def test_close_ends_a_server_that_never_answers(threads, tmp_path):
    # The server waits for the first request, so that it has been started in full when it is closed.
    with connected(["sh", "-c", 'read request; echo $$ > "$0"; cat > /dev/null', tmp_path / "pid"]) as tools:
        waiting = threads.submit(calling(tools, "add").run)
        pid = int(eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    assert has_ended(pid) and "closed before the call was sent" in str(waiting.exception())


@pytest.mark.parametrize("has_sessions", [False, True])
def test_a_restart_and_close_reconnect_with_the_headers(has_sessions, threads):
    with Web(has_sessions=has_sessions, token="key") as web, connected(web.url, headers=HEADERS) as tools:
        interrupted = threads.submit(calling(tools, "hold").run)
        eventually(lambda: web.shop.seen["started"])
        web.stop()
        assert "may have had its effect" in str(interrupted.exception())
        with pytest.raises(RunFailed, match=f"ConnectionError: cannot connect to the MCP server at {web.url}"):
            adds(tools)
        web.start()
        assert adds(tools)
        tools.close()
        assert adds(tools) and web.shop.seen["started"] == 1


@pytest.mark.parametrize("status", [404, 400])
def test_an_expired_session_is_replaced_once_and_its_calls_finish(status, threads):
    with Web(has_sessions=True, token="key") as web, connected(web.url, headers=HEADERS) as tools:
        held = threads.submit(calling(tools, "hold").run)
        eventually(lambda: web.shop.seen["started"])
        web.expired, web.expired_status = set(web.sessions), status
        assert all(threads.map(adds, [tools] * 4)) and len(web.sessions) == 2
        web.shop.release.set()
        assert held.result().output == "released"


def test_a_passing_refusal_keeps_the_session():
    with Web(has_sessions=True) as web, connected(web.url) as tools:
        assert adds(tools)
        web.expired, web.expired_status = set(web.sessions), 503
        with pytest.raises(RunFailed, match=r"MCPError: .* error response"):
            adds(tools)
        web.expired = set()
        assert adds(tools) and len(web.sessions) == 1


def test_a_server_that_goes_back_to_an_older_protocol():
    with Web() as web, connected(web.url) as tools:
        assert adds(tools)
        web.has_sessions = True
        with pytest.raises(RunFailed, match=r"MCPError: .* error response"):
            adds(tools)
        assert adds(tools)


def test_a_transport_object_survives_errors_and_says_when_it_cannot_reconnect():
    with Web(has_sessions=True) as web, connected(streamable_http_client(web.url)) as tools:
        with pytest.raises(RunFailed, match="upstream is down"):
            calling(tools, "fail", code=-32603, message="upstream is down").run()
        assert adds(tools)
        web.expired = set(web.sessions)
        for _ in range(2):
            with pytest.raises(RunFailed, match="cannot be entered again; give McpTools a URL with headers="):
                adds(tools)


def test_a_transport_object_that_can_be_entered_again_reconnects():
    class Reusable:
        async def __aenter__(self):
            self.transport = streamable_http_client(web.url)
            return await self.transport.__aenter__()

        async def __aexit__(self, *error):
            return await self.transport.__aexit__(*error)

    with Web(has_sessions=True) as web, connected(Reusable()) as tools:
        assert adds(tools)
        web.expired = set(web.sessions)
        assert adds(tools)
