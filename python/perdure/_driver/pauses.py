"""How an agent is left at a question while its other tasks and threads are at work.

`ctx.ask` raises `Pause` in the task or thread that calls it. Before the pause takes effect, every `ctx.once` under way
is recorded, and the tasks beside the one that asked get a moment to reach questions of their own.
"""

from __future__ import annotations

import sys
import threading
import types
from collections.abc import Awaitable, Callable, Generator, Iterable
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from .waiters import LoopWaiter, Waiter

if TYPE_CHECKING:
    import asyncio

    from .._questions import Ask

T = TypeVar("T")

# The longest wait for tasks that are doing something other than a `ctx.once`. They may depend on the task that asked.
_GRACE_SECONDS = 2.0


class Pause(BaseException):
    """Leaves an agent that has asked a question. It is no `Exception`, so that the agent's handlers let it pass."""


class Effect:
    """A `ctx.once` that is under way."""

    def __init__(self) -> None:
        from concurrent.futures import Future

        self.caller = _current_task()
        self.task: asyncio.Task[Any] | None = None
        self.ended: Future[None] = Future()
        #: Its own code has met a pause, so its outcome must not be recorded.
        self.was_paused = False


_enclosing: ContextVar[tuple[Effect, ...]] = ContextVar("perdure_effects", default=())


class Pauses:
    """The questions and the effects under way of one call. `is_abandoned` tells whether its reply is still wanted."""

    def __init__(self, is_abandoned: Callable[[], bool]) -> None:
        #: The call is paused once this holds anything.
        self.asks: list[Ask] = []
        self._is_abandoned = is_abandoned
        self._effects: set[Effect] = set()
        #: The thread of a sync agent. An async agent has a task instead, and what that task is waiting for.
        self.thread: int | None = None
        self._task: asyncio.Task[Any] | None = None
        self._awaited: object = None
        # Each future that the agent was waiting for when it paused, with the future that waits for it.
        self._parents: dict[Any, Any] = {}
        # Code that may have caught the pause must not act on it: these tasks may have, and those cannot have.
        self._stopped: set[Any] = set()
        self._unaffected: set[Any] = set()
        # The agent's own code has run since the pause or has failed, so nothing more may begin.
        self._is_closed = False
        self._settling: asyncio.Future[None] | None = None

    def check(self, *, starts_effect: bool = False) -> None:
        """Raises `Pause` unless the code that calls may use the context."""
        if not (self.asks or self._is_closed):
            return
        if enclosing := self._enclosing():
            may_go_on = not enclosing[-1].was_paused
        else:
            task = _current_task()
            is_agent = task is self._task if task else threading.get_ident() == self.thread
            is_stopped = self._is_closed or is_agent or task in self._stopped
            may_go_on = not is_stopped and (not starts_effect or task in self._unaffected)
        if not may_go_on:
            raise self.pause()

    def pause(self, ask: Ask | None = None) -> Pause:
        """Adds the question, and returns the exception for the caller to raise."""
        if ask is not None and not self._is_closed and ask not in self.asks:
            if not self.asks:
                self._parents = _futures_under(self._awaited)
                self._unaffected = set(self._parents)
            self.asks.append(ask)
        for effect in self._enclosing():
            effect.was_paused = True
        future = _current_task()
        if future not in self._parents:
            self._unaffected.clear()
        while future is not None:
            self._stopped.add(future)
            self._unaffected.discard(future)
            future = self._parents.get(future)
        return Pause("waiting for an answer")

    def _enclosing(self) -> list[Effect]:
        return [effect for effect in _enclosing.get() if effect in self._effects]

    async def perform(self, waiter: Waiter, work: Callable[[Effect], Awaitable[T]]) -> T:
        """Runs work that a pause waits for and does not interrupt."""

        async def enclosed() -> T:
            token = _enclosing.set((*_enclosing.get(), effect))
            try:
                return await work(effect)
            finally:
                _enclosing.reset(token)

        def end(_: object = None) -> None:
            self._effects.discard(effect)
            effect.ended.set_result(None)

        # It is added before the check, so that a pause on another thread either stops it or waits for it.
        self._effects.add(effect := Effect())
        try:
            self.check(starts_effect=True)
            if not isinstance(waiter, LoopWaiter):
                return await enclosed()
            effect.task = _task_class()(_outcome(enclosed), self)
            effect.task.add_done_callback(end)
        finally:
            if effect.task is None:
                end()
        result: T = await self._join(effect.task)
        return result

    async def _join(self, task: asyncio.Task[Any]) -> Any:
        import asyncio

        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            # A task group cancels its other tasks when one of them pauses.
            if not self.asks:
                task.cancel()
                await asyncio.wait([task])
            raise
        result, error = task.result()
        if error is not None:
            raise self.pause() if isinstance(error, Pause) else error
        return result

    @types.coroutine
    def watch(self, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
        """Awaits an async agent, and keeps a pause from it until its other tasks have settled.

        The agent would otherwise leave its `async with` blocks, and close the clients that those tasks are using.
        """
        self._task = _current_task()
        coroutine = awaitable if isinstance(awaitable, types.CoroutineType) else _await(awaitable)
        resume: Callable[[Any], Any] = coroutine.send
        value: Any = None
        while True:
            try:
                self._awaited = resume(value)
            except StopIteration as stop:
                result: T = stop.value
                return result
            try:
                resume, value = coroutine.send, (yield self._awaited)
            except BaseException as error:
                resume, value = coroutine.throw, error
            if isinstance(value, BaseException) and not isinstance(value, GeneratorExit) and self.asks:
                try:
                    yield from self._settle().__await__()
                except BaseException as interruption:
                    value = interruption
            self._awaited = None
            self._is_closed |= bool(self.asks)

    async def finish(self, waiter: Waiter) -> None:
        """Waits for what is still under way after the agent has paused or failed."""
        self._is_closed |= not self.asks
        if self.asks and isinstance(waiter, LoopWaiter):
            # A task that the agent made just before it asked has not begun yet.
            await sys.modules["asyncio"].sleep(0)
        if self._effects:
            await waiter.resolve(self._settle())

    def abandon(self) -> None:
        """Cancels the effects that were left running for the sake of a pause or a failure."""
        for effect in list(self._effects) if self.asks or self._is_closed else ():
            if effect.task and not (loop := effect.task.get_loop()).is_closed():
                loop.call_soon_threadsafe(effect.task.cancel)

    async def _settle(self) -> None:
        import asyncio

        settling = self._settling = self._settling or asyncio.ensure_future(self._wait_for_others())
        while not settling.done() and not self._is_abandoned():
            try:
                await asyncio.wait([settling])
            except asyncio.CancelledError:
                # The agent's own cancel scopes are answering the pause, which reaches them in a moment anyway.
                if self._is_abandoned():
                    raise

    async def _wait_for_others(self) -> None:
        import asyncio

        async def give_time(futures: Iterable[Any]) -> None:
            others = {future for future in futures if future not in (None, self._task)}
            others = {future for future in others if future.get_loop() is asyncio.get_running_loop()}
            if others and self.asks:
                await asyncio.wait(others, timeout=_GRACE_SECONDS)

        await give_time([*self._parents, *(effect.caller for effect in list(self._effects))])
        self._unaffected.clear()
        # An effect whose loop the agent has stopped can never end.
        effects = [effect for effect in list(self._effects) if not effect.task or effect.task.get_loop().is_running()]
        if effects:
            await asyncio.wait([asyncio.wrap_future(effect.ended) for effect in effects])
            await give_time(effect.caller for effect in effects)


def _current_task() -> asyncio.Task[Any] | None:
    module = sys.modules.get("asyncio")
    return module.current_task() if module and module._get_running_loop() else None


def _futures_under(root: object) -> dict[Any, Any]:
    """The futures that `root` waits for through tasks and `gather`, and itself, each with the one that waits for it.

    asyncio has no public way to this on every version. What is not found here only waits until after the answer.
    """
    parents: dict[Any, Any] = {}
    waiting: list[tuple[Any, Any]] = [(root, None)]
    while waiting:
        future, parent = waiting.pop()
        if future is not None and future not in parents:
            parents[future] = parent
            children = getattr(future, "_children", None) or [getattr(future, "_fut_waiter", None)]
            waiting += [(child, future) for child in children]
    return parents


async def _await(awaitable: Awaitable[T]) -> T:
    return await awaitable


async def _outcome(work: Callable[[], Awaitable[T]]) -> tuple[T | None, BaseException | None]:
    """The result or the exception. A task would raise `SystemExit` out of its loop instead of to its caller."""
    try:
        return await work(), None
    except sys.modules["asyncio"].CancelledError:
        raise
    except BaseException as error:
        return None, error


@cache
def _task_class() -> Callable[[Any, Pauses], asyncio.Task[Any]]:
    import asyncio

    class EffectTask(asyncio.Task):  # type: ignore[type-arg]
        """It outlasts the end of an `asyncio.run` inside a sync agent, which cancels all tasks of its stopped loop."""

        def __init__(self, coroutine: Any, pauses: Pauses) -> None:
            super().__init__(coroutine)
            self._pauses = pauses

        def cancel(self, msg: Any = None) -> bool:
            return (not self._pauses.asks or self.get_loop().is_running()) and super().cancel(msg)

    return EffectTask
