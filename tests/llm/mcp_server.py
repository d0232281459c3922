"""An MCP server on standard input and output."""

import os

from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("shop")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds."""
    return a + b


@server.tool(name="process.id")
def pid() -> int:
    return os.getpid()


@server.tool()
def refuse() -> str:
    raise ToolError("no stock")


@server.tool()
def object_to() -> str:
    raise MCPError(-32602, "wrong day")


@server.tool()
def die() -> str:
    os._exit(1)


server.run()
