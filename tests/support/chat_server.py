"""A scripted loopback server for both chat APIs. It answers in the protocol of the path that was asked."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from time import monotonic
from types import SimpleNamespace


@dataclass
class Say:
    """A reply, streamed if asked. `calls` are `(id, name, arguments)`, and `finish` is OpenAI's word."""

    text: str = ""
    calls: tuple = ()
    finish: str = ""
    usage: tuple = (7, 3)
    # Streams only: how many pieces of text are sent before `then`, a list of events or a function of the handler.
    pieces: int | None = None
    then: object = ()


@dataclass
class Raw:
    """A response as given. A body that is not bytes is sent as JSON."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)


class ChatServer(ThreadingHTTPServer):
    """Takes replies from its script in order: a str, `Say`, `Raw`, or a function of the handler that may return one."""

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = deque(replies)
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
        reply = self.server.replies.popleft() if self.server.replies else Raw(418, b"the script has run out")
        reply = reply(self) if callable(reply) else reply
        reply = Say(reply) if isinstance(reply, str) else reply
        is_anthropic = "/messages" in self.path
        if isinstance(reply, Raw):
            self.respond(reply)
        elif reply and self.body.get("stream"):
            self.stream(reply, anthropic_events if is_anthropic else openai_events)
        elif reply:
            self.respond(Raw(200, anthropic_body(reply) if is_anthropic else openai_body(reply)))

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


def split(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def finish_reason(say):
    return say.finish or ("tool_calls" if say.calls else "stop")


def openai_body(say):
    calls = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in say.calls]
    message = {"role": "assistant", "content": say.text or None, "refusal": None, "tool_calls": calls or None}
    return {
        "model": "served",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason(say)}],
        "usage": {"prompt_tokens": say.usage[0], "completion_tokens": say.usage[1]},
    }


def openai_events(say):
    def chunk(finish=None, **delta):
        return {"model": "served", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": None}

    yield chunk(role="assistant", content="")
    yield from (chunk(content=piece) for piece in split(say.text)[: say.pieces])
    if say.pieces is not None:
        return
    for index, (id, name, arguments) in enumerate(say.calls):
        yield chunk(tool_calls=[{"index": index, "id": id, "type": "function", "function": {"name": name}}])
        yield from (chunk(tool_calls=[{"index": index, "function": {"arguments": part}}]) for part in split(arguments))
    yield chunk(finish_reason(say))
    yield {"choices": [], "usage": openai_body(say)["usage"]}
    yield "[DONE]"


def stop_reason(say):
    reasons = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
    return reasons.get(finish_reason(say), say.finish)


def anthropic_body(say):
    calls = [{"type": "tool_use", "id": id, "name": n, "input": json.loads(a or "{}")} for id, n, a in say.calls]
    return {
        "type": "message",
        "model": "served",
        "content": ([{"type": "text", "text": say.text}] if say.text else []) + calls,
        "stop_reason": stop_reason(say),
        "usage": {"input_tokens": say.usage[0], "output_tokens": say.usage[1]},
    }


def anthropic_events(say):
    def delta(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": fields}

    usage = {"input_tokens": say.usage[0], "output_tokens": 1}
    yield {"type": "message_start", "message": {"model": "served", "content": [], "usage": usage}}
    yield {"type": "ping"}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    yield from (delta(0, type="text_delta", text=piece) for piece in split(say.text)[: say.pieces])
    if say.pieces is not None:
        return
    yield {"type": "content_block_stop", "index": 0}
    for index, (id, name, arguments) in enumerate(say.calls, 1):
        block = {"type": "tool_use", "id": id, "name": name, "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from (delta(index, type="input_json_delta", partial_json=part) for part in split(arguments))
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": stop_reason(say)},
        "usage": {"output_tokens": say.usage[1]},
    }
    yield {"type": "message_stop"}
