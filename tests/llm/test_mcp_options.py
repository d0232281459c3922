import logging
import traceback

import pytest
from mcp import StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from llm.mcp_server import PLAIN_COMMAND, Shop, Web, calling, connected
from perdure import InvalidArgument, McpTools, RunFailed
from support.agents import spec_of

URL = "http://127.0.0.1/never-used"
SECRET = "hunter2-token"


def test_a_description_goes_before_each_tools_own():
    with connected(Shop(), only="add", description="The staging shop.") as shop:
        assert spec_of(shop)["description"] == "The staging shop.\n\nAdds."


def test_env_is_added_to_the_few_inherited_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE", "x")
    monkeypatch.setenv("HOME", "/home/ada")
    server = StdioServerParameters(command=PLAIN_COMMAND[0], args=PLAIN_COMMAND[1:], env={"OWN": "own", "KEY": "old"})
    with connected(server, env={"KEY": "new", "ROOT": tmp_path}) as tools:
        seen = [
            calling(tools, "variable", name=name).run().output for name in ("KEY", "ROOT", "OWN", "HOME", "PRIVATE")
        ]
    assert seen == ["new", str(tmp_path), "own", "/home/ada", "unset"] and server.env["KEY"] == "old"


@pytest.mark.parametrize(
    "server, options, complaint",
    [
        (["server"], {"headers": {"Key": SECRET}}, "headers= needs"),
        ("server --stdio", {"headers": {"Key": SECRET}}, "headers= needs"),
        (Shop(), {"headers": {"Key": SECRET}}, "headers= needs"),
        (streamable_http_client(URL), {"headers": {"Key": SECRET}}, "headers= needs"),
        (URL, {"env": {"KEY": SECRET}}, "env= needs"),
        (Shop(), {"env": {"KEY": SECRET}}, "env= needs"),
        (URL, {"headers": f"Key: {SECRET}"}, "takes a dict"),
        (URL, {"headers": {f"Key: {SECRET}": ""}}, "not a valid name"),
        (URL, {"headers": {"Key": f"{SECRET}\n"}}, "'Key' in headers= must be ASCII"),
        (["server"], {"env": {"KEY": None}}, "'KEY' in env= must be a str, not NoneType"),
        (["server"], {"env": {f"KEY={SECRET}": ""}}, "not a valid name"),
        (f"http://ada:{SECRET}@127.0.0.1/", {"headers": {"authorization": SECRET}}, "give one of them"),
        ([], {}, "is empty"),
    ],
)
def test_what_cannot_apply_is_refused(server, options, complaint):
    with pytest.raises(InvalidArgument, match=complaint) as caught:
        McpTools(server, **options)
    assert SECRET not in str(caught.value)


def failure_of(tools, store, name="add", **arguments):
    """The error of a call that must fail, and all that is shown or stored of it."""
    with pytest.raises(RunFailed) as caught:
        calling(tools, name, store, **arguments).run()
    stored = [record.error.traceback for record in caught.value.run.history if record.error]
    return str(caught.value), "".join([repr(vars(tools)), *stored, *traceback.format_exception(caught.value)])


def test_refused_logins_say_what_to_do_and_no_secret_is_shown(store, caplog):
    caplog.set_level(logging.DEBUG, "perdure")
    caplog.set_level(logging.DEBUG, "httpx2")
    caplog.set_level(logging.DEBUG, "mcp.client")
    with Web(token=SECRET) as web:
        with connected(web.url) as tools:
            assert "give it credentials, as in headers=" in failure_of(tools, store)[0]
        with connected(web.url.replace("//", "//ada:pw1@") + "?key=k%2B1") as tools:
            error, shown = failure_of(tools, store)
        assert f"PermissionError: the MCP server at {web.url} refused access (HTTP 403" in error
        assert "key=k%2B1" in web.queries and "pw1" not in shown + caplog.text and "key=" not in shown + caplog.text

        with connected(web.url, headers={"Authorization": f"Bearer {SECRET}"}) as tools:
            assert calling(tools, "refuse", reason=f"bad key {SECRET}").run().output.endswith("bad key ***")
            error, shown = failure_of(tools, store, "fail", code=-32603, message=f"bad key {SECRET}")
            assert "MCPError: bad key ***" in error and SECRET not in shown
            web.token = "rotated"
            error, shown = failure_of(tools, store, a=1, b=2)
            assert "HTTP 403" in error and "headers= (Authorization)" in error and SECRET not in shown
            web.token = SECRET
            assert calling(tools, "add", a=1, b=2).run().output == "3"

        with connected(f"{web.url}/wrong", headers={"Authorization": f"Bearer {SECRET}"}) as tools:
            assert "HTTP 404" in failure_of(tools, store)[0]


@pytest.mark.parametrize(
    "server, complaint",
    [
        (["/absent/server", SECRET], "FileNotFoundError: [Errno 2] cannot start the MCP server '/absent/server'"),
        ([f"absent --key {SECRET}"], "as separate items"),
        ([*PLAIN_COMMAND[:2], "pass", SECRET], "see what it wrote to standard error"),
        (f"absent --key {SECRET}", "give a command as a list"),
        (f"http://ada:{SECRET}/x@127.0.0.1/mcp", "percent-encode its password"),
    ],
)
def test_a_server_that_cannot_start(server, complaint, store):
    with connected(server) as tools:
        error, shown = failure_of(tools, store)
    assert complaint in error and SECRET not in shown and "ExceptionGroup" not in shown


def test_an_error_hides_the_variables_that_may_be_secret():
    env = {"DB": "orders", "PGPASSWORD": "hunter2", "DSN": "postgres://ada:pw@db"}
    error = {"content": [{"type": "text", "text": " ".join(env.values())}], "isError": True}
    with connected(PLAIN_COMMAND, env=env) as tools:
        assert calling(tools, "echo", **error).run().output == "Error: orders *** ***"
