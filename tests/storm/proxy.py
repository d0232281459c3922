"""A loopback proxy that cuts and stalls connections to the database at seeded times."""

import asyncio
import random
import re
import socket
import struct
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import urlsplit

from storm.connections import PREFIX

# Each fault has its variants, and a range of seconds from one to the next.
SCHEDULES = {
    "cuts": (["before the request", "before the reply", "late request"], (0.1, 0.7)),
    "stalls": (["requests", "replies", "both"], (0.5, 2.5)),
}
# Most requests only poll, so a fault waits a while for one of the kind that it is aimed at.
AIMS = {
    "any": rb"",
    "commit": rb"COMMIT",
    "append": rb"(INSERT|EXECUTE).{0,30}_entries",
    "savepoint": rb"SAVEPOINT",
    "large": rb"\A.{30000}",
}
AIM_SECONDS = 1


class Fault(NamedTuple):
    kind: str
    variant: str
    aim: str
    delay: float
    armed_at: float

    def strikes(self, request):
        return time.monotonic() > self.armed_at + AIM_SECONDS or re.search(AIMS[self.aim], request, re.DOTALL)


class Proxy:
    """Connections to `url` are cut and stalled. Those to `tx_url` are only cut.

    Perdure puts no deadline on a caller's `tx=` connection, or on an agent's own statements, so neither is stalled.
    """

    def __init__(self, url, faults, seed, notes):
        self._server_port, self._faults, self._seed, self._notes = urlsplit(url).port, faults, seed, notes
        self._listeners = [socket.create_server(("127.0.0.1", 0), backlog=256) for _ in range(2)]
        # The proxy has to read the statements.
        plain = "?sslmode=disable" if url.startswith("postgresql") else "?ssl-mode=disabled"
        ports = [listener.getsockname()[1] for listener in self._listeners]
        self.url, self.tx_url = (url.replace(f":{self._server_port}/", f":{port}/") + plain for port in ports)
        self._armed, self._links = [], set()

    def serve(self):
        asyncio.run(self._serve())

    async def _serve(self):
        for listener, may_stall in zip(self._listeners, (True, False), strict=True):
            await asyncio.start_server(partial(self._relay, may_stall), sock=listener, backlog=256)
        await asyncio.gather(*(self._arm(kind) for kind in SCHEDULES if kind in self._faults), asyncio.Future())

    async def _arm(self, kind):
        variants, interval = SCHEDULES[kind]
        dice = random.Random(f"{self._seed} {kind}")
        while True:
            await asyncio.sleep(dice.uniform(*interval))
            choices = dice.choice(variants), dice.choice([*AIMS]), dice.uniform(0.05, 1)
            self._armed.append(Fault(kind, *choices, time.monotonic()))

    def _fault_for(self, request, may_stall):
        may_stall = may_stall and PREFIX.encode() not in request
        for fault in self._armed:
            if (fault.kind == "cuts" or may_stall) and fault.strikes(request) and not self._notes.is_calm:
                self._armed.remove(fault)
                self._notes.add(fault.kind, variant=fault.variant, aim=fault.aim, request=repr(request[:120]))
                return fault
        return None

    async def _relay(self, may_stall, *client):
        link = Link(client, await asyncio.open_connection("127.0.0.1", self._server_port))
        # A stalled link is kept for good, or the garbage collector would close its sockets.
        self._links.add(link)
        await asyncio.gather(link.pass_requests(partial(self._fault_for, may_stall=may_stall)), link.pass_replies())
        if not link.is_stalled:
            self._links.remove(link)


class Link:
    """One client's connection, which suffers one fault at most."""

    def __init__(self, client, server):
        (self._requests, self._client), (self._replies, self._server) = client, server
        self._fault = None

    @property
    def is_stalled(self):
        return self._fault is not None and self._fault.kind == "stalls"

    def _suffers(self, *variants):
        return self._fault is not None and self._fault.variant in variants

    async def pass_requests(self, fault_for):
        with suppress(OSError):
            while request := await self._requests.read(1 << 16):
                self._fault = self._fault or fault_for(request)
                if self._suffers("before the request", "requests", "both"):
                    break
                if self._suffers("late request"):
                    self._reset_client()
                    await asyncio.sleep(self._fault.delay)
                self._server.write(request)
                await self._server.drain()
                if self._suffers("late request"):
                    # A pooler would drop a request whose client has already gone.
                    await asyncio.sleep(0.1)
                    break
        self._end()

    async def pass_replies(self):
        with suppress(OSError):
            while reply := await self._replies.read(1 << 16):
                if self._suffers("before the reply", "late request", "replies", "both"):
                    break
                self._client.write(reply)
                await self._client.drain()
        self._end()

    def _end(self):
        if self.is_stalled:
            return
        if self._fault:
            self._reset_client()
        self._client.close()
        self._server.close()

    def _reset_client(self):
        if not self._client.is_closing():
            no_linger = struct.pack("ii", 1, 0)
            self._client.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self._client.transport.abort()
