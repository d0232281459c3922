"""The connection that all calls to a server share, and its replacement when it has died.

No request is ever sent twice. A dead connection is found out before a request is given to it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

from ..._base.log import log
from .http import Exchange, start_exchange
from .results import repair
from .servers import INVALID_PARAMS, METHOD_NOT_FOUND, Server

T = TypeVar("T")

_PING_SECONDS = 5
# A handshake that has taken this long, and that no call waits for any more, is given up.
_HANDSHAKE_SECONDS = 300


class Connector:
    """Keeps one usable connection to a server. Only the running loop may use it."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._current: McpConnection | None = None
        # A connection that has been replaced stays open until its last call has ended.
        self._open: set[McpConnection] = set()
        self._times_closed = 0

    async def connection(self) -> McpConnection:
        times_closed = self._times_closed
        if self._current:
            await self._current.check()
        if self._times_closed != times_closed:
            raise _closed_error(self._server)
        if not (self._current and self._current.is_usable):
            earlier = [] if self._server.allows_overlap else self._close_all()
            self._current = made = McpConnection(self._server, earlier)
            self._open.add(made)
            made.task.add_done_callback(lambda _: self._open.discard(made))
        return self._current

    def close(self) -> list[asyncio.Task[None]]:
        """Starts to close every connection, and returns the tasks that end when they are closed."""
        self._times_closed += 1
        return self._close_all()

    def _close_all(self) -> list[asyncio.Task[None]]:
        for connection in self._open:
            connection.close()
        return [connection.task for connection in self._open]


class McpConnection:
    """A connection to an MCP server, kept open by a task of its own.

    The client's cancel scopes must be entered and left by one task, which therefore lasts as long as the connection.
    """

    def __init__(self, server: Server, earlier: list[asyncio.Task[None]]) -> None:
        import anyio

        #: Whether new calls may use it.
        self.is_usable = True
        self._server, self._started = server, time.monotonic()
        self._client: Any = None
        self._failure: Exception | None = None
        self._has_listed = False
        self._first_ping: asyncio.Task[None] | None = None
        self._users = 0
        self._settled, self._closing, self._scope = asyncio.Event(), asyncio.Event(), anyio.CancelScope()
        self.task = asyncio.ensure_future(self._keep_open(earlier))

    async def list_tools(self) -> list[Any]:
        async def list_all(client: Any) -> list[Any]:
            pages = [await client.list_tools()]
            while pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
            self._has_listed = True
            return [tool for page in pages for tool in page.tools]

        return await self._request(list_all)

    async def call_tool(self, name: str, arguments: dict[str, Any], is_abandoned: Callable[[], bool]) -> Any:
        with self._in_use():
            # The client needs the tool's schemas. It would list them after the call, when a failure loses the result.
            if not self._has_listed:
                await self.list_tools()
            if is_abandoned():
                raise asyncio.CancelledError
            return await self._request(lambda client: client.call_tool(name, arguments))

    async def check(self) -> None:
        """Retires the connection if the server has died, has forgotten its session or never ends the handshake."""
        import anyio
        from mcp import MCPError

        if not self.is_usable:
            return
        if self._client is None:
            if not self._users and time.monotonic() - self._started > _HANDSHAKE_SECONDS:
                self.close()
        elif self._answers_pings and self._server.may_lose_session(self._handshake, self._is_older_protocol):
            exchange = start_exchange(self._server.secrets)
            with self._in_use(), anyio.move_on_after(_PING_SECONDS):
                try:
                    await self._ping()
                except Exception as error:
                    # Any other failure may be transient. If it is not, the call itself reports it.
                    if isinstance(error, MCPError) and self._server.has_lost_session(error, exchange):
                        self._retire()

    def close(self) -> None:
        self.is_usable = False
        self._closing.set()
        if self._client is None:
            self._scope.cancel()

    @property
    def _answers_pings(self) -> bool:
        return self._first_ping is None or self._first_ping.done()

    @property
    def _is_older_protocol(self) -> bool:
        return bool(self._client.session.initialize_result)

    async def _ping(self) -> None:
        """Sends a request that has no effect. The protocol of 2026 has no ping, but has discovery."""
        session = self._client.session
        if self._is_older_protocol:
            # Small programs take a request's params for granted, and the client leaves empty ones out.
            await session.send_ping(meta={"perdure/ping": True})
        else:
            await session.send_discover(session.protocol_version)

    async def _try_ping(self) -> None:
        """Finds out whether the server answers pings, if only with an error."""
        with suppress(Exception):
            await self._ping()

    def _retire(self) -> None:
        """Takes no new calls, and closes once those in flight have ended."""
        self.is_usable = False
        if not self._users:
            self.close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self.is_usable:
                self._retire()

    async def _request(self, send: Callable[[Any], Awaitable[T]]) -> T:
        from mcp import MCPError

        with self._in_use():
            await self._settled.wait()
            if self._failure:
                raise self._server.connect_error(self._failure, self._handshake)
            if self._client is None or self._closing.is_set():
                raise _closed_error(self._server)
            exchange = start_exchange(self._server.secrets)
            try:
                return await send(self._client)
            except MCPError as error:
                failure = self._server.call_error(error, exchange, not self.is_usable)
                if self._needs_new_handshake(error.code, exchange):
                    self._retire()
            # It is raised here so that the original, which may quote a secret, is not its context.
            raise failure

    def _needs_new_handshake(self, code: int, exchange: Exchange) -> bool:
        """Whether a refused request shows that the session is gone, or that the server's protocol may have changed."""
        if self._handshake.has_session:
            return exchange.status == 404 and code != METHOD_NOT_FOUND
        # A connection without a session has no state to lose.
        return exchange.status == 400 and code != INVALID_PARAMS

    async def _keep_open(self, earlier: list[asyncio.Task[None]]) -> None:
        from mcp import Client

        self._handshake = start_exchange(self._server.secrets)
        try:
            with self._scope:
                if earlier:
                    await asyncio.wait(earlier)
                transport = self._server.transport()
                async with Client(self._watched(transport) if transport else self._server.given) as self._client:
                    if self._server.may_ignore_pings:
                        # Calls do not wait for this, so a server that ignores pings delays none of them.
                        self._first_ping = asyncio.ensure_future(self._try_ping())
                    self._settled.set()
                    await self._closing.wait()
        except Exception as error:
            if self._client is None:
                self._failure = error
            else:
                log("WARNING", f"the connection to {self._server.label} ended badly: {self._server.describe(error)}")
        finally:
            self.is_usable = False
            self._settled.set()
            if self._first_ping:
                self._first_ping.cancel()

    @asynccontextmanager
    async def _watched(self, transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        async with transport as (incoming, outgoing):
            yield _Incoming(incoming, self._retire), outgoing


def _closed_error(server: Server) -> ConnectionError:
    return ConnectionError(f"the connection to {server.label} was closed before the call was sent")


class _Incoming:
    """The stream of a server's messages. It reports its own end, of which the client tells only calls in flight."""

    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def __aenter__(self) -> _Incoming:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *error: Any) -> Any:
        self._on_end()
        return await self._stream.__aexit__(*error)

    def __aiter__(self) -> _Incoming:
        return self

    async def __anext__(self) -> Any:
        item = await self._stream.__anext__()
        repair(getattr(getattr(item, "message", None), "result", None))
        return item
