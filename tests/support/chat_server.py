"""A scripted loopback server for the three chat APIs. It answers in the protocol of the path that was asked."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from types import SimpleNamespace

from perdure import AnthropicChat, OpenAIChat
from support.chat_formats import FORMATS, api_of

CLIENTS = {"chat": OpenAIChat, "responses": partial(OpenAIChat, api="responses"), "anthropic": AnthropicChat}


@dataclass
class Say:
    """A reply, streamed if asked. `calls` are `(id, name, arguments)`, and `finish` is OpenAI's word."""

    text: str = ""
    calls: tuple = ()
    finish: str = ""
    usage: tuple = (7, 3)
    # A thinking model signs its turn with this, in each API's own way.
    signature: str = ""
    # Streams only: how many pieces of text are sent before `then`, a list of events or a function of the handler.
    pieces: int | None = None
    then: object = ()


@dataclass
class Raw:
    """A response as given. A body that is not bytes is sent as JSON."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class Events:
    """A stream of these events."""

    events: list


def refusal(message, status=400, **fields):
    return Raw(status, {"error": {"type": "invalid_request_error", "message": message, **fields}})


class ChatServer(ThreadingHTTPServer):
    """Takes replies from its script in order: a str, `Say`, `Raw`, `Events`, or a function of the handler that may
    return one. `otherwise` answers once the script has run out.
    """

    def __init__(self, *replies, otherwise=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = deque(replies)
        self.otherwise = otherwise or Raw(418, b"the script has run out")
        self.requests = []
        self.holding = threading.Event()
        self.dropped = threading.Event()

    def script(self, *replies):
        self.replies.extend(replies)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def hold(handler):
    """Sends nothing more, until the client hangs up."""
    handler.server.holding.set()
    with suppress(ConnectionError):
        handler.rfile.read(1)
    handler.server.dropped.set()
    hang_up(handler)


def hang_up(handler):
    handler.close_connection = True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen = {"path": self.path, "headers": self.headers, "body": self.body, "peer": self.client_address}
        self.server.requests.append(SimpleNamespace(**seen, time=monotonic()))
        reply = self.server.replies.popleft() if self.server.replies else self.server.otherwise
        reply = reply(self) if callable(reply) else reply
        reply = Say(reply) if isinstance(reply, str) else reply
        body, events = FORMATS[api_of(self.path)]
        if isinstance(reply, Raw):
            self.respond(reply)
        elif isinstance(reply, Events):
            self.stream(Say(), lambda _: reply.events)
        elif reply and self.body.get("stream"):
            self.stream(reply, events)
        elif reply:
            self.respond(Raw(200, body(reply)))

    def respond(self, raw):
        body = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self.begin(raw.status, {"content-type": "application/json", "content-length": len(body), **raw.headers})
        self.wfile.write(body)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def stream(self, say, events):
        self.begin(200, {"content-type": "text/event-stream", "connection": "close"})
        self.wfile.write(b": comment\r\n\r\n")
        for event in events(say):
            self.send_event(event)
        for event in (say.then(self) or ()) if callable(say.then) else say.then:
            self.send_event(event)

    def send_event(self, event):
        name = f"event: {event['type']}\r\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
        self.wfile.write(f"{name}data: {data}\r\n\r\n".encode())
