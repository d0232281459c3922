"""A worker waits out a shortage of threads or file descriptors, and no step pays for it."""

import asyncio
import logging
import os
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from perdure import MemoryStore, Worker, Workflow, agent
from support.processes import eventually, in_child, say

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")


@contextmanager
def no_threads():
    # The system has no room for a stack of this size.
    threading.stack_size(1 << 60)
    yield
    threading.stack_size(0)


@contextmanager
def no_descriptors():
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    taken = []
    with suppress(OSError):
        while True:
            taken.append(os.dup(1))
    yield
    for descriptor in taken:
        os.close(descriptor)


def sync_step(ctx):
    return ctx.attempt


async def async_step(ctx):
    return ctx.attempt


def work_through(shortage, step, on_loop):
    store, warnings = MemoryStore(), []
    logging.getLogger("perdure").addFilter(lambda record: warnings.append(record.getMessage()))
    workflow = Workflow("w", agent(globals()[step], timeout=0.2), store=store)
    worker, has_begun = Worker(store, workflow), threading.Event()

    async def work():
        async with worker:
            has_begun.set()
            await asyncio.Event().wait()

    if on_loop:
        threading.Thread(target=lambda: asyncio.run(work()), daemon=True).start()
        has_begun.wait()
    else:
        worker.__enter__()
    store.runs()
    with globals()[shortage]():
        workflow.start(run_id="r")
        eventually(lambda: warnings)
    eventually(lambda: store.get("r").status != "running")
    say([store.get("r").output, warnings])


@pytest.mark.parametrize(
    ("shortage", "step", "on_loop"),
    [
        ("no_threads", "sync_step", False),
        ("no_threads", "sync_step", True),
        ("no_threads", "async_step", False),
        ("no_descriptors", "async_step", False),
    ],
)
def test_a_step_that_cannot_start_waits(shortage, step, on_loop):
    attempt, (warning,) = in_child(work_through, shortage, step, on_loop)
    assert attempt == 1 and "of run 'r', and keeps trying" in warning


def test_a_logging_handler_that_raises_ends_no_worker(store, caplog, capsys):
    class Full(logging.Handler):
        def emit(self, record):
            raise OSError("no space left")

    good, bad = Workflow("good", lambda: 1, store=store), Workflow("bad", lambda: 1 / 0, store=store)
    runs = [bad.start(), good.start()]
    caplog.set_level(logging.DEBUG, "perdure")
    logging.getLogger("perdure").addHandler(handler := Full())
    try:
        Worker(store, [good, bad], concurrency=1).run_until_idle()
    finally:
        logging.getLogger("perdure").removeHandler(handler)
    assert [store.get(run.id).status for run in runs] == ["failed", "completed"]
    assert "no space left" in capsys.readouterr().err
