"""Connects to an agent's MCP servers for one entry of its step."""

import asyncio
import copy
from typing import Any

from agents.mcp import MCPServer


class Servers:
    """A run may resume in any process, so a server that the program has not connected is connected here, as a copy."""

    def __init__(self) -> None:
        self._connected: dict[int, asyncio.Future[MCPServer]] = {}
        self._holders: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()

    async def __aenter__(self) -> "Servers":
        return self

    async def __aexit__(self, *_: Any) -> None:
        self._closing.set()
        for holder, connected in zip(self._holders, self._connected.values(), strict=True):
            if not connected.done():
                holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def connected(self, server: MCPServer) -> MCPServer:
        if getattr(server, "session", True) is not None:
            return server
        if id(server) not in self._connected:
            ready = self._connected[id(server)] = asyncio.get_running_loop().create_future()
            self._holders.append(asyncio.create_task(self._hold(server, ready)))
        return await asyncio.shield(self._connected[id(server)])

    async def _hold(self, server: MCPServer, ready: asyncio.Future[MCPServer]) -> None:
        """A connection has to be closed by the task that opened it."""
        try:
            own = _unshared(server)
            await own.connect()  # type: ignore[no-untyped-call]
        except Exception as error:
            ready.set_exception(error)
            return
        try:
            ready.set_result(own)
            await self._closing.wait()
        finally:
            await own.cleanup()  # type: ignore[no-untyped-call]


def _unshared(server: MCPServer) -> MCPServer:
    """Copies the server's own state. Its parameters and callbacks are the program's, and stay shared."""
    shared = [value for name, value in vars(server).items() if name == "params" or callable(value)]
    return copy.deepcopy(server, {id(value): value for value in shared})
