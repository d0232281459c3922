"""Waits for Rust and calls the user's code.

Logic that waits is written once, as a coroutine that takes a `Waiter`. Under a `LoopWaiter` it is awaited. Under a
`ThreadWaiter` it never suspends, so `finish` can run it on any thread without an event loop.
"""

from .waiters import Handler, LoopWaiter, ThreadWaiter, Waiter, blocking, finish, loop_waiter, thread_waiter

__all__ = ["Handler", "LoopWaiter", "ThreadWaiter", "Waiter", "blocking", "finish", "loop_waiter", "thread_waiter"]
