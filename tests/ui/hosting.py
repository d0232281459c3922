"""The inbox as a team deploys it: under a prefix, behind an application's own login, on a real server."""

import socket
import threading
from contextlib import contextmanager
from urllib.parse import urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Mount, Route

from perdure.ui import Viewer, create_app
from support.processes import eventually

PREFIX = "/ops/inbox"
VIEWERS = {
    "lead": Viewer("support lead", can_operate=True),
    "billing": Viewer("billing desk", {"team": "billing"}),
    "legal": Viewer("legal desk"),
    "billing-lead": Viewer("billing lead", {"team": "billing"}, can_operate=True),
    "auditor": Viewer("auditor", can_answer=False),
}


def application(store):
    def log_in(request):
        response = RedirectResponse(request.query_params.get("then", f"{PREFIX}/"), 303)
        response.set_cookie("user", request.query_params.get("as", "nobody"))
        return response

    async def authorize(request):
        if "user" not in request.cookies:
            raise HTTPException(303, headers={"location": "/login?" + urlencode({"then": str(request.url)})})
        return VIEWERS.get(request.cookies["user"])

    return Starlette(routes=[Route("/login", log_in), Mount(PREFIX, create_app(store, authorize, token="sesame"))])


@contextmanager
def serving(app):
    """Gives the address of the app, on a port of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            eventually(lambda: server.started)
            yield address
        finally:
            server.should_exit = True
            thread.join()
