import copy
import pickle
import time
from email.utils import formatdate

import pytest

from perdure._base.errors import InvalidArgument, ModelError
from support.chat_server import ChatServer, Raw, hang_up, hold

AT_ONCE = {"retry-after-ms": "0"}


@pytest.mark.parametrize("failure", [*(Raw(status, b"", AT_ONCE) for status in (408, 429, 500, 503, 529)), hang_up])
def test_a_passing_failure_is_retried(client, server, failure):
    server.script(failure, "ok")
    assert client()("Hi") == "ok"


def test_retries_run_out(client, server):
    server.script(*[Raw(503, b"busy", AT_ONCE)] * 4)
    with pytest.raises(ModelError, match=r"HTTP 503: busy \(after 3 attempts\)"):
        client(max_retries=2)("Hi")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, {"error": {"message": "No good", "type": "invalid_request_error", "code": None}}),
        (401, {"type": "error", "error": {"type": "authentication_error", "message": "No good"}}),
        (403, b"No good"),
        (404, {"error": "No good"}),
        (429, {"error": {"message": "No good", "code": "insufficient_quota"}}),
    ],
)
def test_a_permanent_failure_is_not(client, server, status, body):
    server.script(Raw(status, body))
    with pytest.raises(ModelError, match=f"HTTP {status}: No good") as caught:
        client()("Hi")
    assert (caught.value.status, len(server.requests)) == (status, 1)


@pytest.mark.parametrize("form", ["seconds", "milliseconds", "date"])
def test_the_servers_wait_is_honoured(client, server, form):
    started = time.monotonic()
    date = {"retry-after": formatdate(time.time() + 1.8, usegmt=True)}
    headers = {"seconds": {"retry-after": "0.8"}, "milliseconds": {"retry-after-ms": "800"}, "date": date}[form]
    server.script(Raw(429, b"", headers), "ok")
    client()("Hi")
    assert server.requests[1].time - started >= 0.79


@pytest.mark.parametrize("wait", ["3600", "1e300"])
def test_a_long_wait_is_refused(client, server, wait):
    server.script(Raw(429, b"", {"retry-after": wait}))
    with pytest.raises(ModelError, match="too long"):
        client()("Hi")


def test_timeout(client, server):
    server.script(hold)
    with pytest.raises(ModelError, match="timed out"):
        client(timeout=0.1, max_retries=0)("Hi")


def test_a_redirect_is_not_followed(client, server):
    with ChatServer("ok") as other:
        server.script(Raw(307, b"", {"location": other.url}))
        with pytest.raises(ModelError, match="redirect"):
            client("key")("Hi")
    assert not other.requests


@pytest.mark.parametrize("status", [200, 401])
def test_secrets_are_never_shown(kind, server, status):
    model = kind("m", f"{server.url}?key=SECRET-q", "sk-SECRET-k", headers={"x-gate": "Token SECRET-h"})
    server.script(lambda seen: Raw(status, {"error": {"message": f"{seen.path} {seen.headers} SECRET-h"}}))
    with pytest.raises(ModelError, match=r"x-gate: \*\*\*") as caught:
        model("Hi")
    assert "SECRET" not in f"{caught.value!r} {model!r} {vars(copy.deepcopy(model))}"
    with pytest.raises(InvalidArgument, match="pickled"):
        pickle.dumps(model)


def test_misplaced_secrets_are_never_shown(kind, server):
    for arguments in [
        ("SECRET",),
        (server.url, b"SECRET"),
        (server.url, "SECRET\0"),
        (server.url.replace("//", "//a:SECRET@"),),
    ]:
        with pytest.raises(InvalidArgument) as caught:
            kind("m", *arguments)
        assert "SECRET" not in str(caught.value)
