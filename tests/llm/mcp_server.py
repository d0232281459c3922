"""MCP servers for the tests. Run as a program, it serves the shop on standard input and output."""

import asyncio
import os
import socket
import sys
import threading
from collections import Counter
from contextlib import closing, contextmanager

import uvicorn
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from starlette.datastructures import Headers
from starlette.responses import Response

COMMAND = [sys.executable, __file__]
# A server without the SDK starts at once, speaks the protocol of 2025, and can send what the SDK would refuse to.
PLAIN_COMMAND = [
    sys.executable,
    "-Sc",
    """
import json, os, sys
for request in map(json.loads, sys.stdin):
    method, params = request["method"], request.get("params", {})
    if "id" not in request:
        continue
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if method == "ping":
        os.environ["PINGS"] = str(int(os.environ.get("PINGS", 0)) + 1)
        assert "params" in request
        if os.path.exists(flag := os.environ.get("BLOCK_ON_PING_IF", "")):
            os.remove(flag)
            sys.stdin.read()
            break
        if os.environ.get("ON_PING") == "ignore":
            continue
        answer["error"]["code"] = int(os.environ.get("ON_PING", -32601))
    elif method == "initialize":
        about = {"name": "plain", "version": "1"}
        answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    elif method == "tools/list":
        names = ["process_id", "variable", "die", "echo"]
        answer = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}}
    elif method == "tools/call":
        name, arguments = params["name"], params.get("arguments", {})
        if name == "die":
            print("called", file=open(arguments["log"], "a"), flush=True)
            os._exit(1)
        text = os.environ.get(arguments["name"], "unset") if name == "variable" else str(os.getpid())
        answer = {"result": arguments if name == "echo" else {"content": [{"type": "text", "text": text}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
""",
]


class Shop(MCPServer):
    """Its `hold` waits until the test releases it. `seen` counts what has happened to those calls."""

    def __init__(self):
        super().__init__("shop", log_level="CRITICAL")
        self.seen, self.release = Counter(), threading.Event()

        @self.tool()
        def add(a: int, b: int) -> int:
            """Adds."""
            return a + b

        @self.tool(name="process.id")
        def pid() -> int:
            return os.getpid()

        @self.tool()
        def refuse(reason: str = "no stock") -> str:
            raise ToolError(reason)

        @self.tool()
        def fail(code: int, message: str) -> str:
            raise MCPError(code, message)

        @self.tool()
        async def hold() -> str:
            self.seen["started"] += 1
            try:
                while not self.release.is_set():
                    await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                self.seen["cancelled"] += 1
                raise
            return "released"

        @self.tool()
        def photo(size: int):
            return Image(data=bytes(size), format="png")


class Web:
    """A shop over streamable HTTP, behind a gateway that the test controls."""

    def __init__(self, *, has_sessions=False, token=None):
        self.shop, self.has_sessions, self.token = Shop(), has_sessions, token
        #: The sessions that were used, those that have expired, and the status that the latter get.
        self.sessions, self.expired, self.expired_status = set(), set(), 404
        self.queries, self.port = set(), 0

    def __enter__(self):
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        return self

    def __exit__(self, *error):
        self.shop.release.set()
        self.stop()

    def start(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        # Without this, each response waits for a delayed acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port, self._app = listener.getsockname()[1], self.shop.streamable_http_app()
        self._server = uvicorn.Server(uvicorn.Config(self._gateway, interface="asgi3", log_config=None, ws="none"))
        self._server.main_loop, self._stop = self._until_stopped, threading.Event()
        self._server.shutdown = self._crash
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def stop(self):
        """Drops the connections as a crash would."""
        self._stop.set()
        self._thread.join()

    async def _until_stopped(self):
        await asyncio.to_thread(self._stop.wait)

    async def _crash(self, sockets):
        for server in self._server.servers:
            server.close()
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()
        await self._server.lifespan.shutdown()

    async def _gateway(self, scope, receive, send):
        status = self._refusal(scope) if scope["type"] == "http" else None
        await (Response(status_code=status) if status else self._app)(scope, receive, send)

    def _refusal(self, scope):
        headers = Headers(scope=scope)
        self.queries.add(scope["query_string"].decode())
        if self.token and headers.get("authorization") != f"Bearer {self.token}":
            return 403 if "authorization" in headers else 401
        if self.has_sessions and headers.get("mcp-protocol-version", "") >= "2026":
            return 400
        if session := headers.get("mcp-session-id"):
            self.sessions.add(session)
        return self.expired_status if session in self.expired else None


@contextmanager
def connected(server, **options):
    from perdure import McpTools

    with closing(McpTools(server, **options)) as tools:
        yield tools


def calling(tools, name, /, store=None, **arguments):
    """A workflow whose model calls one tool, and repeats what it said."""
    from perdure import LlmAgent
    from support.agents import flow, use

    def model(messages, tools):
        return str(messages[-1]["content"]) if messages[-1]["role"] == "tool" else use(name, **arguments)

    return flow(LlmAgent("a", model, "?", tools=[tools]), store=store)


if __name__ == "__main__":
    Shop().run()
