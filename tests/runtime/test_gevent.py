"""Under gevent's monkey patching, on its own and in gunicorn."""

import runpy
import signal
import socket
import sys

import httpx

from support.processes import PATIENCE, Child, in_child, say

CHECKS = 23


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
