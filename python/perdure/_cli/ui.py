"""`perdure ui`: serves the inbox and the run pages."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

from .._base.errors import PerdureError
from .output import note, report
from .stores import open_store


def register(commands: Any, common: argparse.ArgumentParser) -> None:
    summary = "answer questions and look at runs in a browser"
    parser = commands.add_parser(
        "ui", parents=[common], help=summary, description=f"{summary.capitalize()}. PERDURE_UI_TOKEN sets the token."
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8765, help="0 picks a free one (default: %(default)s)")
    parser.set_defaults(handle=_serve)


def _serve(options: argparse.Namespace) -> int:
    import ipaddress
    import socket
    from urllib.parse import urlencode

    try:
        import uvicorn

        from ..ui import create_app
    except ModuleNotFoundError as error:
        raise PerdureError(f"the UI needs {error.name}: pip install 'perdure[ui]'") from None
    app = create_app(open_store(options), token=os.environ.get("PERDURE_UI_TOKEN") or None)
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        # The socket is bound before uvicorn starts, so that the printed link works at once and names the real port.
        listener = socket.create_server((options.host, options.port), family=family)
    except (OSError, OverflowError) as error:
        raise PerdureError(f"cannot listen there ({error}); choose another --port or --host") from None
    with listener:
        host, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(host)
        if not address.is_loopback:
            note("this is plain HTTP and open to other machines; put it behind TLS")
        host = "localhost" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
        url = f"http://{host}:{port}/?{urlencode({'token': app.token})}"
        report(options, {"url": url}, [url])
        sys.stdout.flush()
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
    return 0
