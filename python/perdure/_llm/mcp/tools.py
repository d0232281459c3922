"""`McpTools`, the step that offers a server's tools to a model and calls them."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._base import checks
from ..._base.checks import Names
from ..._base.errors import InvalidAnswer, InvalidArgument, ToolError
from ..._base.public import public
from ..._bridge import LoopWaiter, run_sync, thread_waiter
from ..._bridge.private_loops import blocked_loops, private_loop
from ..._calls.call import Call
from ..._steps.options import OptionsWithOutputKey, Unpack, check_options
from ..._steps.step import StepLike
from ..._steps.tools import Approval, Spec, Tool
from . import results
from .connection import Connector, McpConnection
from .names import Parameters, tool_names
from .servers import INVALID_PARAMS, server_for

T = TypeVar("T")

# A call that a thread waits for looks this often whether its step has timed out or been cancelled.
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class _Offer:
    """One of the server's tools."""

    name_on_server: str
    parameters: Parameters
    spec: Spec


@public
class McpTools(Tool[..., Any]):
    """The tools of an MCP server. Put it in the `tools=` of an `LlmAgent`. It connects on first use.

    Args:
        server: A URL, a command as a list, or anything that `mcp.Client` takes.
        name: The step's name. Give each server of an agent its own.
        only: The server's names of the tools to offer. The default is all of them.
        approval: Whether a person is asked before each call. It may be a function, sync or async, that gets the
            arguments as a dict, under the server's names, and returns a bool.
        meanwhile: A step that runs while an approval is open, as in `human`.
        headers: HTTP headers for a server at a URL, such as `Authorization`. Their values are kept secret.
        env: Environment variables for a server that is started from a command. Of this process's own, it inherits
            only a few, such as `PATH` and `HOME`. Their values are kept secret.
        **options: The other options of `agent`, for all of the server's tools. A `description` goes before each tool's
            own.

    Raises:
        InvalidArgument: The `mcp` package is not installed, an argument is unknown or cannot be used, or `headers` or
            `env` does not apply to this kind of server.
    """

    _can_wait_on_loop = True

    def __init__(
        self,
        server: Any,
        *,
        name: str = "mcp",
        only: Names = None,
        approval: Approval = False,
        meanwhile: StepLike | None = None,
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        **options: Unpack[OptionsWithOutputKey],
    ) -> None:
        check_options(McpTools.__init__, options, OptionsWithOutputKey)
        try:
            import mcp  # noqa: F401
        except ImportError:
            raise InvalidArgument("McpTools needs the mcp package; pip install 'perdure[mcp]'") from None
        body: Callable[..., Any] = lambda: None  # noqa: E731
        super().__init__(body, name=name, approval=approval, meanwhile=meanwhile, **options)
        self._server = server_for(server, headers, env)
        self._only = None if only is None else checks.texts("only", only)
        #: Each process has its own connections, by the level of the private loop that they are on.
        self._connectors: dict[tuple[int, int], Connector] = {}
        #: The tools on offer are listed once, and kept here under the names that the model sees.
        self._offers: dict[str, _Offer] = {}

    def close(self) -> None:
        """Ends the connection, and the server if it was started from a command. The next use connects again."""

        async def close(connector: Connector) -> None:
            if tasks := connector.close():
                await asyncio.wait(tasks)

        for (pid, level), connector in list(self._connectors.items()):
            if pid != os.getpid():
                continue
            if level < blocked_loops():
                # That loop is waiting for the caller, so it can close the connection only afterwards.
                private_loop(level).call_soon_threadsafe(connector.close)
            else:
                run_sync(thread_waiter().resolve(close(connector), private_loop(level)))

    async def _with_connection(self, call: Call, use: Callable[[McpConnection], Awaitable[T]]) -> T:
        """Runs `use` on a private loop, so that the connection outlasts a run. It is cancelled with the step."""
        # A blocking call from a private loop must use the next one. Code that awaits does not block its own loop.
        is_async = isinstance(call.waiter, LoopWaiter)
        level = max(blocked_loops() - is_async, 0)
        connector = self._connectors.setdefault((os.getpid(), level), Connector(self._server))

        async def work() -> T:
            return await use(await connector.connection())

        if is_async:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), private_loop(level)))
        try:
            return await call.waiter.resolve(_until_abandoned(call, work), private_loop(level))
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None

    async def _specs(self, call: Call) -> list[Spec]:
        if not self._offers:
            listed = {tool.name: tool for tool in await self._with_connection(call, McpConnection.list_tools)}
            if missing := [name for name in self._only or () if name not in listed]:
                raise InvalidArgument(f"the MCP server has no tool {missing[0]!r}, only {list(listed)}; correct only=")
            names = tool_names([name for name in listed if self._only is None or name in self._only])
            self._offers = {name: self._offer(name, listed[on_server]) for on_server, name in names.items()}
        return [offer.spec for offer in self._offers.values()]

    def _offer(self, name: str, tool: Any) -> _Offer:
        parameters = Parameters(tool.input_schema)
        description = "\n\n".join(filter(None, [self.description, tool.description]))
        return _Offer(
            tool.name, parameters, {"name": name, "description": description, "parameters": parameters.schema}
        )

    def _name_on_server(self, name: str) -> str:
        return self._offers[name].name_on_server if name in self._offers else name

    async def _arguments_schema(self, call: Call, name: str) -> Spec:
        """The server may have withdrawn the tool since the model asked for it."""
        await self._specs(call)
        return self._offers[name].parameters.schema if name in self._offers else {"type": "object"}

    def _build_arguments(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    def _check_arguments(self, name: str, arguments: dict[str, Any]) -> None:
        """Checks against the schemas that `_specs` has listed."""
        if name not in self._offers:
            raise InvalidAnswer(f"There is no tool {name!r} any more.")
        self._offers[name].parameters.check(arguments)

    async def _needs_approval(self, call: Call, values: dict[str, Any]) -> bool:
        """Gives an approval function the server's names of the parameters, which are the ones its author knows."""
        if callable(self._approval) and (request := call.task.argument) is not None:
            await self._specs(call)
            if offer := self._offers.get(call.decode(request)["name"]):
                values = offer.parameters.for_server(values)
        return await super()._needs_approval(call, values)

    async def _invoke(self, call: Call, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError

        # The name is checked again, because another process with another only= may have recorded the call.
        await self._specs(call)
        if (offer := self._offers.get(name)) is None:
            raise ToolError(f"There is no tool {name!r} any more.")
        request = offer.name_on_server, offer.parameters.for_server(arguments)
        try:
            result = await self._with_connection(call, lambda open: open.call_tool(*request, call.is_abandoned))
        except MCPError as error:
            if error.code != INVALID_PARAMS:
                raise
            raise ToolError(str(error)) from None  # This is the model's mistake.
        if result.is_error:
            raise ToolError(self._server.secrets.mask(results.error_text(result)))
        return results.value_of(result)


async def _until_abandoned(call: Call, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Cancels the work when its step is abandoned, since nothing interrupts the thread that waits for it."""
    task = asyncio.ensure_future(work())
    try:
        while not task.done():
            if call.is_abandoned():
                raise asyncio.CancelledError
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        return task.result()
    finally:
        task.cancel()
