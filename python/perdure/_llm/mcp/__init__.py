"""The tools of an MCP server, through the official client.

The `mcp` package is an extra, so these modules import it only inside functions.
"""

from .tools import McpTools

__all__ = ["McpTools"]
