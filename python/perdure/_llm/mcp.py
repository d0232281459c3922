"""The tools of an MCP server, through the official client."""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from .._base import checks
from .._base.checks import Names
from .._base.errors import InvalidAnswer, InvalidArgument, ToolError
from .._base.log import log_exception
from .._base.public import public
from .._bridge import LoopWaiter, run_sync, thread_waiter
from .._bridge.private_loops import private_loop
from .._calls.call import Call
from .._steps.options import OptionsWithOutputKey, Unpack, check_options
from .._steps.tools import Approval, Spec, Tool

T = TypeVar("T")

_INVALID_PARAMS = -32602


def _name_for_models(name: str) -> str:
    """Makes a tool's name acceptable to the chat APIs, which refuse the dots and long names that MCP allows."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64]


class _Session:
    """A connection to an MCP server, kept open by a task of its own.

    The client's cancel scopes must be entered and left by one task, which therefore lasts as long as the connection.
    """

    def __init__(self, server: Any) -> None:
        self.client: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.closing = asyncio.Event()
        self.task = asyncio.ensure_future(self._keep_open(server))

    async def _keep_open(self, server: Any) -> None:
        from mcp import Client

        try:
            async with Client(server) as client:
                self.client.set_result(client)
                await self.closing.wait()
        except Exception as error:
            if self.client.done():
                log_exception("the connection to an MCP server ended badly", error, "WARNING")
            else:
                self.client.set_exception(error)


@public
class McpTools(Tool[..., Any]):
    """The tools of an MCP server. Put it in the `tools=` of an `LlmAgent`. It connects on first use.

    Args:
        server: A URL, a command as a list, or anything that `mcp.Client` takes.
        name: The step's name. Give each server of an agent its own.
        only: The server's names of the tools to offer. The default is all of them.
        approval: Whether a person is asked before each call. It may be a function, sync or async, that gets the
            arguments as a dict and returns a bool.
        **options: The other options of `agent`, for all of the server's tools. A `description` goes before each tool's
            own.

    Raises:
        InvalidArgument: The `mcp` package is not installed, or an argument is unknown or cannot be used.
    """

    _can_wait_on_loop = True

    def __init__(
        self,
        server: Any,
        *,
        name: str = "mcp",
        only: Names = None,
        approval: Approval = False,
        **options: Unpack[OptionsWithOutputKey],
    ) -> None:
        check_options(McpTools.__init__, options, OptionsWithOutputKey)
        try:
            from mcp import StdioServerParameters
        except ImportError:
            raise InvalidArgument("McpTools needs the mcp package; pip install 'perdure[mcp]'") from None
        body: Callable[..., Any] = lambda: None  # noqa: E731
        super().__init__(body, name=name, **options)
        is_command = isinstance(server, list | tuple)
        self._server = (
            StdioServerParameters(command=str(server[0]), args=list(map(str, server[1:]))) if is_command else server
        )
        self._only, self._approval = None if only is None else checks.texts("only", only), approval
        self._sessions: dict[int, _Session] = {}
        #: The tools on offer are listed once, and kept here under their names on the server.
        self._specs_by_name: dict[str, Spec] = {}

    def close(self) -> None:
        """Ends the connection, and the server if it was started from a command. The next use connects again."""
        if session := self._sessions.pop(os.getpid(), None):
            session.task.get_loop().call_soon_threadsafe(session.closing.set)
            run_sync(thread_waiter().resolve(asyncio.wait([session.task]), session.task.get_loop()))

    async def _with_client(self, call: Call, use: Callable[[Any], Awaitable[T]]) -> T:
        """Runs `use` with a connected client. It runs on the private loop, so that the connection outlasts a run."""

        async def work() -> T:
            session = self._sessions.get(pid := os.getpid())
            if session is None or session.task.done() or session.closing.is_set():
                session = self._sessions[pid] = _Session(self._server)
            try:
                return await use(await asyncio.shield(session.client))
            except Exception:
                session.closing.set()  # The server may have gone; the next call connects again.
                raise

        if isinstance(call.waiter, LoopWaiter):
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), private_loop(0)))
        return await call.waiter.resolve(work(), private_loop(0))

    async def _specs(self, call: Call) -> list[Spec]:
        async def list_all(client: Any) -> list[Any]:
            pages = [await client.list_tools()]
            while pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
            return [tool for page in pages for tool in page.tools]

        if not self._specs_by_name:
            offered = {tool.name: tool for tool in await self._with_client(call, list_all)}
            if missing := [name for name in self._only or () if name not in offered]:
                raise InvalidArgument(f"the MCP server has no tool {missing[0]!r}, only {list(offered)}; correct only=")
            self._specs_by_name = {
                name: {
                    "name": _name_for_models(name),
                    "description": "\n\n".join(filter(None, [self.description, tool.description])),
                    "parameters": tool.input_schema,
                }
                for name, tool in offered.items()
                if self._only is None or name in self._only
            }
        return list(self._specs_by_name.values())

    def _name_on_server(self, name: str) -> str:
        return next((known for known, spec in self._specs_by_name.items() if spec["name"] == name), name)

    def _build_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    def _check_arguments(self, name: str, arguments: dict[str, Any]) -> None:
        import jsonschema  # type: ignore[import-untyped, unused-ignore]
        from referencing import Registry

        schema = self._specs_by_name[self._name_on_server(name)]["parameters"]
        # An empty registry, so that a `$ref` fetches nothing.
        validator = jsonschema.validators.validator_for(schema)(schema, registry=Registry())
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise InvalidAnswer(f"{error.json_path}: {error.message:.300}")

    async def _invoke(self, call: Call, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError

        async def use(client: Any) -> Any:
            try:
                return await client.call_tool(self._name_on_server(name), arguments)
            except MCPError as error:
                if error.code != _INVALID_PARAMS:
                    raise
                return error  # This is the model's mistake, so the connection is kept.

        # The name is checked again, because another process with another only= may have recorded the call.
        if name not in [spec["name"] for spec in await self._specs(call)]:
            raise ToolError(f"There is no tool {name!r} any more.")
        if isinstance(result := await self._with_client(call, use), MCPError):
            raise ToolError(str(result))
        text = "\n".join(getattr(part, "text", f"({part.type})") for part in result.content)
        if result.is_error:
            raise ToolError(text)
        return text or result.structured_content
