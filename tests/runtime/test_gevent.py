"""Under gevent's monkey patching, on its own and in gunicorn."""

import runpy
import signal
import socket
import sys

import httpx
import pytest

from support.processes import PATIENCE, Child, in_child, say

CHECKS = 26


def test_everything_works_in_a_patched_program(tmp_path):
    script = """
        from gevent import monkey
        monkey.patch_all()

        import sys
        from runtime.under_gevent import run_all
        from support.processes import say

        say(run_all(sys.argv[1]))
    """
    assert in_child(script, tmp_path) == CHECKS


@pytest.mark.parametrize(("handler", "status"), [("ours", "completed"), ("theirs", "queued")])
def test_sigterm_inside_an_agents_greenlet_fails_no_step(handler, status):
    script = """
        from gevent import monkey
        monkey.patch_all()

        import signal, sys, threading
        from perdure import MemoryStore, Worker, Workflow
        from support.processes import eventually, say

        if sys.argv[1] == "theirs":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
        workflow = Workflow("w", lambda: signal.raise_signal(signal.SIGTERM), store=MemoryStore())
        workflow.start(run_id="run")
        try:
            with Worker(workflow.store, workflow):
                eventually(lambda: "perdure-worker" not in [thread.name for thread in threading.enumerate()])
        except SystemExit as exit:
            say([exit.code, workflow.store.get("run").status])
    """
    with Child(script, handler) as child:
        child.expect([143, status])


def test_real_threads_beside_greenlets_leak_no_descriptors():
    script = """
        from gevent import monkey
        monkey.patch_all(thread=False, select=False)

        import os
        from perdure import Workflow, for_each
        from support.processes import say
        from support.stores import AsyncDictStore

        workflow = Workflow("w", for_each("items", lambda ctx: ctx.once("one", int)), store=AsyncDictStore())
        list(workflow.stream({"items": [1]}))
        before = len(os.listdir("/dev/fd"))
        workflow.run({"items": list(range(50))})
        say(len(os.listdir("/dev/fd")) - before)
    """
    assert in_child(script) < 10


def gunicorn():
    listener = socket.create_server(("127.0.0.1", 0))
    say(listener.getsockname()[1])
    sys.argv[1:] = ["runtime.under_gevent:app", "--preload", "--worker-class=gevent", "--no-control-socket"]
    sys.argv += [f"--bind=fd://{listener.detach()}"]
    runpy.run_module("gunicorn", run_name="__main__")


def test_everything_works_where_gunicorn_patches_after_the_import(tmp_path):
    with Child(gunicorn) as server:
        reply = httpx.get(f"http://127.0.0.1:{server.read()}/?{tmp_path}", trust_env=False, timeout=2 * PATIENCE)
        assert reply.text == str(CHECKS), server.stderr
        server.signal(signal.SIGINT)
        assert server.wait() == 0, server.stderr
