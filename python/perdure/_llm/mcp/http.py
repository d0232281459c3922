"""The transport to a server at a URL. It notes the HTTP statuses, which the client's errors leave out."""

from __future__ import annotations

import inspect
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from .masking import Secrets, without_url_secrets

# These loggers quote the URL of each request.
_LOGGERS = ("httpx2", "mcp.client.streamable_http")
# With these, a network error fails only its own call, and a result may be larger than 1 MiB.
_TRANSPORT_OPTIONS = {"keep_open_on_network_error": True, "max_sse_event_size": None}


@dataclass
class Exchange:
    """What HTTP said about one request of the client. The client sends it in the context of the task that asked."""

    secrets: Secrets
    #: The status of the latest response, or 0 if there was none.
    status: int = 0
    has_session: bool = False


_exchange: ContextVar[Exchange | None] = ContextVar("perdure_mcp_exchange", default=None)


def start_exchange(secrets: Secrets) -> Exchange:
    """Returns the record of what the running task sends from now on."""
    _exchange.set(exchange := Exchange(secrets))
    return exchange


@asynccontextmanager
async def http_transport(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_mask_record)
    # Earlier versions of the client lack the options. They also leave redirects to httpx2, which would send the
    # headers on to another host.
    known = inspect.signature(streamable_http_client).parameters
    options: dict[str, Any] = {name: value for name, value in _TRANSPORT_OPTIONS.items() if name in known}
    http = httpx2.AsyncClient(
        headers=headers,
        timeout=httpx2.Timeout(30, read=300),
        # Each call in flight holds a connection, so any limit would let slow calls hold up the others.
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        follow_redirects=not headers,
        event_hooks={"response": [_note_response]},
    )
    async with http, streamable_http_client(url, http_client=http, **options) as streams:
        yield streams


async def _note_response(response: Any) -> None:
    if (exchange := _exchange.get()) and response.request.method == "POST":
        exchange.status = response.status_code
        exchange.has_session = any("mcp-session-id" in each.headers for each in (response, response.request))


def _mask_record(record: logging.LogRecord) -> bool:
    """Masks what is logged about our own requests, and leaves the program's other requests alone."""
    if exchange := _exchange.get():
        record.msg, record.args = exchange.secrets.mask(without_url_secrets(record.getMessage())), ()
    return True
