"""A loopback proxy before a database server, for connections that go silent, as they do behind a NAT."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Link:
    """One client's connection. While it is silent nothing passes, not even a close."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.is_silent = self.loses_replies = False
        self.has_closed = threading.Event()


class Proxy:
    """`url` reaches the server through it, without TLS. `on_request(link, data)` sees each request before it passes."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        plain = "?sslmode=disable" if url.startswith("postgres") else "?ssl-mode=disabled"
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/") + plain
        self.links = []
        self.on_request = lambda link, data: None
        self.swallowed = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in [self._listener, *(end for link in self.links for end in (link.client, link.server))]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def silence(self):
        """Silences the connections that are open. New ones work."""
        for link in list(self.links):
            link.is_silent = True

    def silence_at(self, text, *, delivered=False):
        """Silences the next connection that sends `text`. With `delivered`, that request still reaches the server."""
        once = threading.Lock()

        def on_request(link, data):
            if text in data and once.acquire(blocking=False):
                link.is_silent, link.loses_replies = not delivered, True

        self.on_request = on_request

    def _accept(self):
        with suppress(OSError):
            while True:
                link = Link(self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port)))
                self.links.append(link)
                for source, target in (link.client, link.server), (link.server, link.client):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=(link, source, target), daemon=True).start()

    def _pass(self, link, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source is link.client:
                    self.on_request(link, data)
                if link.is_silent or (link.loses_replies and source is link.server):
                    self.swallowed.set()
                else:
                    target.sendall(data)
        if source is link.client:
            link.has_closed.set()
        if not (link.is_silent or link.loses_replies):
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)
