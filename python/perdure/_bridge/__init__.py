"""Waits for Rust, on a thread or on an event loop, and provides the threads and loops that the user's code needs.

Logic that waits is written once, as a coroutine that takes a `Waiter`. Under a `LoopWaiter` it is awaited. Under a
`ThreadWaiter` it never suspends, so `run_sync` can run it on any thread without an event loop.
"""

from .loop_waiters import LoopWaiter, loop_waiter
from .thread_waiters import ThreadWaiter, blocking, run_sync, thread_waiter
from .waiters import Handler, Waiter

__all__ = ["Handler", "LoopWaiter", "ThreadWaiter", "Waiter", "blocking", "loop_waiter", "run_sync", "thread_waiter"]
