import threading
from concurrent.futures import ThreadPoolExecutor

from support.chat_server import hold


def test_the_attempt_after_a_timeout_has_a_new_connection(client, server):
    together = threading.Barrier(3)
    server.script(*[lambda handler: str(together.wait())] * 3)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(client(), "abc"))
    pooled = {request.peer for request in server.requests}
    server.script(*[lambda handler: hold(handler) if handler.client_address in pooled else "ok"] * 2)
    assert client(timeout=1, max_retries=1)("Hi") == "ok"
    assert server.holding.is_set()
