"""The kinds of server: how each is reached, and what its failures mean."""

from __future__ import annotations

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from ..._base.errors import InvalidArgument
from ..._calls.failures import leaves
from .http import Exchange, http_transport
from .masking import Secrets, secrets_of_env, secrets_of_url, without_url_secrets

CONNECTION_CLOSED, METHOD_NOT_FOUND, INVALID_PARAMS = -32000, -32601, -32602

_HEADER = (r"[\w!#$%&'*+.^`|~-]+", r"(?:[!-~](?:[\t -~]*[!-~])?)?", "ASCII text with no line break or outer space")
_VARIABLE = (r"[^=\0]+", r"[^\0]*", "text with no NUL")


def server_for(given: Any, headers: Mapping[str, str] | None, env: Mapping[str, str] | None) -> Server:
    """Checks the arguments of `McpTools` that say how its server is reached."""
    from mcp import StdioServerParameters

    headers, env = _checked("headers", headers, *_HEADER), _checked("env", env, *_VARIABLE)
    if isinstance(given, list | tuple):
        if not given:
            raise InvalidArgument("the command of an MCP server is empty; give the program and then its arguments")
        given = StdioServerParameters(command=str(given[0]), args=list(map(str, given[1:])))
    if headers and not _is_url(given):
        raise InvalidArgument(
            "headers= needs a server that is given as an http:// or https:// URL; a command takes env=, and a "
            "transport object gets its headers from its own HTTP client"
        )
    if isinstance(given, StdioServerParameters):
        return Command(given, env)
    if env:
        raise InvalidArgument("env= needs a server that is given as a command, in a list; a URL takes headers=")
    if isinstance(given, str):
        return Url(given, headers)
    return Transport(given) if hasattr(given, "__aenter__") else Server(given)


def _is_url(given: Any) -> bool:
    return isinstance(given, str) and given.lower().startswith(("http://", "https://"))


def _checked(what: str, given: Any, name_pattern: str, value_pattern: str, rule: str) -> dict[str, str]:
    """Copies headers or variables. Its errors show no value, and no malformed name, which may contain one."""
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"{what}= takes a dict of names and values, not a {type(given).__name__}")
    checked = {}
    for name, value in (given or {}).items():
        if not isinstance(name, str) or not re.fullmatch(name_pattern, name, re.ASCII):
            raise InvalidArgument(f"{what}= has a key that is not a valid name; write it as {{'NAME': 'value'}}")
        checked[name] = text = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(text, str):
            raise InvalidArgument(f"{name!r} in {what}= must be a str, not {type(value).__name__}")
        if not re.fullmatch(value_pattern, text):
            raise InvalidArgument(f"{name!r} in {what}= must be {rule}")
    return checked


class Server:
    """A server object in this process, and the base of the other kinds."""

    label = "the MCP server"
    secrets = Secrets()
    #: Whether a new connection may be opened while an earlier one is still open.
    allows_overlap = True
    #: Whether it may leave a ping unanswered, as small programs without an SDK do.
    may_ignore_pings = False
    _connect_advice = "check that it is running"

    def __init__(self, given: Any) -> None:
        self.given = given

    def transport(self) -> AbstractAsyncContextManager[Any] | None:
        """The streams for a new connection, or None if the client calls the server directly."""
        return None

    def may_lose_session(self, handshake: Exchange, is_older_protocol: bool) -> bool:
        """Whether a session can be gone while its connection still looks open."""
        return False

    def has_lost_session(self, error: Any, exchange: Exchange) -> bool:
        """Whether this `MCPError` in answer to a ping means that the session is gone."""
        return False

    def describe(self, error: BaseException) -> str:
        """The first cause of an error as text without secrets. The client wraps causes in groups and in its errors."""
        cause = _cause(error)
        text = f"{type(cause).__name__}: {cause}" if str(cause) else type(cause).__name__
        return self.secrets.mask(without_url_secrets(text))

    def connect_error(self, error: BaseException, exchange: Exchange) -> Exception:
        """The error to raise for a connection that could not be made."""
        if isinstance(cause := _cause(error), InvalidArgument):
            return InvalidArgument(str(cause))
        return ConnectionError(f"cannot connect to {self.label} ({self.describe(error)}); {self._connect_advice}")

    def call_error(self, error: Any, exchange: Exchange, has_ended: bool) -> Exception:
        """The error to raise for a request that raised an `MCPError`. It keeps that class and code."""
        # Servers use this code for errors of their own too. Older clients mark a lost stream only in its text.
        is_lost = has_ended or type(error).__name__ == "ConnectionClosedError" or "SSE stream " in error.message
        if error.code == CONNECTION_CLOSED and is_lost:
            message = f"the connection to {self.label} ended before its answer ({self.describe(error)})"
            return _reworded(error, f"{message}; the call may have had its effect, so it was not sent again")
        message = self.secrets.mask(error.message)
        return error if message == error.message else _reworded(error, message)


class Command(Server):
    """A program that is started for each connection, and spoken to on its standard input and output."""

    may_ignore_pings = True
    _connect_advice = "see what it wrote to standard error, and give it the variables that it needs in env="

    def __init__(self, given: Any, env: dict[str, str]) -> None:
        super().__init__(given.model_copy(update={"env": (given.env or {}) | env}) if env else given)
        # The arguments are left out, since they may hold a password.
        self.label = f"the MCP server {given.command.partition(' ')[0]!r}"
        self.secrets = Secrets(secrets_of_env(env))

    def transport(self) -> AbstractAsyncContextManager[Any]:
        from mcp.client.stdio import stdio_client

        return stdio_client(self.given)

    def may_lose_session(self, handshake: Exchange, is_older_protocol: bool) -> bool:
        # The end of a process's output is read some time after its death, and never while its child holds the pipe.
        return True

    def has_lost_session(self, error: Any, exchange: Exchange) -> bool:
        # Servers use this code for errors of their own too, and older clients have no class for a closed connection.
        return bool(error.code == CONNECTION_CLOSED and error.message == "Connection closed")

    def connect_error(self, error: BaseException, exchange: Exchange) -> Exception:
        if not isinstance(cause := _cause(error), OSError):
            return super().connect_error(error, exchange)
        if self.given.cwd and not os.path.isdir(self.given.cwd):
            advice = "its cwd is not a directory"
        elif " " in self.given.command:
            advice = "give the program and each of its arguments as separate items of the list"
        else:
            advice = "install the program, or give the full path of an executable file"
        return OSError(cause.errno, f"cannot start {self.label} ({cause.strerror}); {advice}")


class Url(Server):
    """A server that speaks streamable HTTP."""

    _connect_advice = "check the URL, and that the server is running"

    def __init__(self, given: str, headers: dict[str, str]) -> None:
        super().__init__(given)
        if re.match(r"[^/]*//[^/?#]*@", given) and "authorization" in map(str.lower, headers):
            raise InvalidArgument("the user in the URL would replace the Authorization in headers=; give one of them")
        self._headers = headers
        # An unescaped "/", "?" or "#" in a password makes the start of the password look like a port.
        if _is_url(given) and not re.match(r"[^/]*//[^/?#@\[]*:[^/?#@]*[/?#].*@", given):
            self.label = f"the MCP server at {without_url_secrets(re.split('[?#]', given)[0].replace(' ', '%20'))}"
        # A server may quote a token without the "Bearer" before it.
        tokens = [value.rpartition(" ")[2] for value in headers.values()]
        self.secrets = Secrets([*headers.values(), *tokens, *secrets_of_url(given)])

    def transport(self) -> AbstractAsyncContextManager[Any]:
        import httpx2

        if not _is_url(self.given):
            raise InvalidArgument("an MCP server's URL starts with http:// or https://; give a command as a list")
        try:
            httpx2.URL(self.given)
        except httpx2.InvalidURL:
            raise InvalidArgument("the MCP server's URL is not valid; percent-encode its password, if any") from None
        return http_transport(self.given, self._headers)

    def may_lose_session(self, handshake: Exchange, is_older_protocol: bool) -> bool:
        return handshake.has_session

    def has_lost_session(self, error: Any, exchange: Exchange) -> bool:
        # The protocol asks for 404, but many servers answer 400.
        return exchange.status in (400, 404) and error.code != METHOD_NOT_FOUND

    def connect_error(self, error: BaseException, exchange: Exchange) -> Exception:
        if exchange.status in (401, 403):
            return self._refusal(error, exchange)
        if exchange.status >= 400:
            reason = f"HTTP {exchange.status}, {self.describe(error)}"
            return ConnectionError(f"cannot connect to {self.label} ({reason}); {self._connect_advice}")
        return super().connect_error(error, exchange)

    def call_error(self, error: Any, exchange: Exchange, has_ended: bool) -> Exception:
        import httpx2

        if exchange.status in (401, 403) and error.code != INVALID_PARAMS:
            return self._refusal(error, exchange)
        if not exchange.status and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
            return self.connect_error(error, exchange)
        return super().call_error(error, exchange, has_ended)

    def _refusal(self, error: BaseException, exchange: Exchange) -> Exception:
        advice = (
            f"check that the credentials in headers= ({', '.join(self._headers)}) are current and allow this"
            if self._headers
            else "give it credentials, as in headers={'Authorization': 'Bearer ...'}"
        )
        return PermissionError(
            f"{self.label} refused access (HTTP {exchange.status}, {self.describe(error)}); {advice}"
        )


class Transport(Server):
    """A transport object that the user has made. Most can be entered only once."""

    allows_overlap = False
    _was_entered = False

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        was_entered, self._was_entered = self._was_entered, True
        async with AsyncExitStack() as stack:
            try:
                streams = await stack.enter_async_context(self.given)
            except (AttributeError, RuntimeError) as error:
                if not was_entered:
                    raise
                raise InvalidArgument(
                    "the connection to the MCP server has ended, and its transport object cannot be entered again; "
                    "give McpTools a URL with headers=, or a command with env=, so that it can reconnect"
                ) from error
            yield streams

    def may_lose_session(self, handshake: Exchange, is_older_protocol: bool) -> bool:
        return is_older_protocol

    def has_lost_session(self, error: Any, exchange: Exchange) -> bool:
        # The HTTP status is hidden in the transport, and servers agree on no error code.
        return type(error).__name__ == "SessionNotFoundError" or "session" in error.message.lower()


def _cause(error: BaseException) -> BaseException:
    first = next(iter(leaves(error)))
    return first.__cause__ if first.__cause__ and getattr(first, "code", None) == CONNECTION_CLOSED else first


def _reworded(error: Any, message: str) -> Exception:
    reworded: Exception = type(error).from_error_data(error.error.model_copy(update={"message": message}))
    return reworded
