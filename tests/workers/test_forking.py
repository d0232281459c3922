"""A process that forks while its threads wait inside Perdure."""

import os
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from perdure import MemoryStore, Workflow, agent
from support.processes import in_child, say

THREADS = 32


def run(body):
    # With a timeout the agent has a thread of its own, and the caller's thread waits for it.
    return Workflow("w", agent(body, name="a", timeout=60), store=MemoryStore()).run().output


def fork_among_waiting_threads():
    warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of any fork beside threads.
    all_in, may_end = threading.Barrier(THREADS + 1), threading.Event()
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(THREADS):
            pool.submit(run, lambda: [all_in.wait(60), may_end.wait(60)])
        all_in.wait(60)
        if not (child := os.fork()):
            signal.alarm(30)
            with ThreadPoolExecutor(THREADS) as own:
                # Each takes long enough for its caller's wait to time out once.
                runs = [own.submit(run, lambda: threading.Event().wait(0.1)) for _ in range(THREADS * 3)]
            os._exit(any(each.exception() for each in runs))
        may_end.set()
    say(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


@pytest.mark.skipif(sys.platform != "linux", reason="uses fork")
def test_a_child_works_although_its_parents_threads_were_waiting():
    assert in_child(fork_among_waiting_threads) == 0
