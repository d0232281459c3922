"""A run's events as an iterator."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import partial
from typing import Any

from .. import _core
from .._base.log import log_exception
from .._bridge import ThreadWaiter, Waiter, loop_waiter, run_sync, thread_waiter
from .._bridge.private_loops import context_for_agents
from .._bridge.threads import own_thread
from .._runs.events import Event, Listener
from .._runs.run import Run

# When the consumer leaves, steps in flight get this long to finish. The run is then released, ready to resume.
_GRACE = 5

Begin = Callable[[Waiter, Listener], tuple[_core.Job, Coroutine[Any, Any, Run]]]


def _last(run: Run) -> Event:
    """Makes the final event from the call's result, since a run with nothing to do has no events of its own."""
    return Event("run_ended", run.id, run.workflow, run._state.cursor.hex(), data=run)


def _log_unread(error: BaseException) -> None:
    log_exception("a run ended with an error after its stream had been left", error)


def stream(begin: Begin) -> Generator[Event, None, None]:
    """The run has a thread of its own, so that a slow consumer does not hold it up."""
    items: deque[Any] = deque()
    # A queue would not do under gevent, where a put from the private loop's thread wakes no greenlet.
    consumer = ThreadWaiter()

    def put(item: Any) -> None:
        items.append(item)
        consumer.channel.wake()

    def take() -> Any:
        consumer.block_until(lambda: bool(items))
        return items.popleft()

    def drive() -> None:
        try:
            job, work = begin(thread_waiter(), put)
            put(job)
            put(run_sync(work))
        except BaseException as error:
            put(error)

    thread = own_thread(partial(context_for_agents().run, drive), "perdure-stream")
    thread.start()
    item = job = take()
    try:
        while not isinstance(item, Run):
            if isinstance(item, BaseException):
                raise item
            if isinstance(item, Event) and item.kind != "run_ended":
                yield item
            item = take()
    finally:
        if isinstance(job, _core.Job):
            job.stop(_GRACE)
            thread.join(2 * _GRACE)
            while items:
                if isinstance(unread := items.popleft(), BaseException):
                    _log_unread(unread)
    yield _last(item)


async def astream(begin: Begin) -> AsyncGenerator[Event, None]:
    import asyncio

    loop = asyncio.get_running_loop()
    events: asyncio.Queue[Event | None] = asyncio.Queue()

    def listen(event: Event | None) -> None:
        loop.call_soon_threadsafe(events.put_nowait, event)

    job, work = begin(loop_waiter(), listen)
    task = loop.create_task(work)
    task.add_done_callback(lambda _: listen(None))
    try:
        while event := await events.get():
            if event.kind != "run_ended":
                yield event
    except BaseException:
        job.stop(_GRACE)
        try:
            # Another cancellation passes to the task, which then gives up the grace and releases the run at once.
            await task
        except Exception as error:
            _log_unread(error)
        raise
    yield _last(task.result())
