"""How an agent is left at a question while its other tasks and threads are at work.

`ctx.ask` raises `Pause` in the task or thread that calls it. Before the pause takes effect, every `ctx.once` under way
is recorded, and the tasks beside the one that asked get a moment to reach questions of their own.
"""

from __future__ import annotations

import sys
import threading
import time
import types
from collections.abc import Awaitable, Callable, Generator, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.log import log, log_exception
from .._bridge import LoopWaiter, Waiter
from .._bridge.private_loops import as_coroutine
from .asyncio_tasks import current_task, futures_under, holds_task_group, lasting_task_class, outcome_of

if TYPE_CHECKING:
    import asyncio

    from .._runs.drafts import Ask

T = TypeVar("T")

# The longest wait for tasks that are doing something other than a `ctx.once`. They may depend on the task that asked.
_GRACE_SECONDS = 2.0
_WARNING_SECONDS = 30.0


class Pause(BaseException):
    """Leaves an agent that has asked a question. It is no `Exception`, so that the agent's handlers let it pass."""


class Effect:
    """A `ctx.once` that is under way. On a loop, `task` runs it: that is its caller's, or one of its own."""

    def __init__(self) -> None:
        from concurrent.futures import Future

        self.caller = current_task()
        self.task: asyncio.Task[Any] | None = None
        self.ended: Future[None] = Future()
        #: Its own code has met a pause, so its outcome must not be recorded.
        self.was_paused = False


_enclosing: ContextVar[tuple[Effect, ...]] = ContextVar("perdure_effects", default=())


class Pauses:
    """The questions and the effects under way of one call.

    `is_abandoned` is true once no reply is wanted. `deadline` is the `time.monotonic()` at which the agent times out.
    """

    def __init__(self, is_abandoned: Callable[[], bool], deadline: float | None) -> None:
        self._deadline = deadline
        #: How often `ctx.ask` has come to each earlier question in this call.
        self.questions_met: dict[str, int] = {}
        #: The call is paused once this holds anything.
        self.asks: list[Ask] = []
        self._is_abandoned = is_abandoned
        self._effects: set[Effect] = set()
        #: The thread of a sync agent. An async agent has a task instead, and what that task is waiting for.
        self.thread: int | None = None
        self._task: asyncio.Task[Any] | None = None
        self._coroutine: object = None
        self._awaited: object = None
        # Each future that the agent was waiting for when it paused, with the future that waits for it.
        self._parents: dict[Any, Any] = {}
        # Code that may have caught the pause must not act on it: these tasks may have, and those cannot have.
        self._stopped: set[Any] = set()
        self._unaffected: set[Any] = set()
        # The agent's own code has run since the pause or has failed, so nothing more may begin.
        self._is_closed = False
        self._settling: asyncio.Future[None] | None = None
        self._gathered: dict[Any, Any] = {}
        # An async agent that has not heard of the pause is interrupted, as it may be waiting for the task that asked.
        self._is_unaware = self._was_interrupted = False

    def check(self, *, starts_effect: bool = False) -> None:
        """Raises `Pause` unless the code that calls may use the context."""
        if not (self.asks or self._is_closed):
            return
        if enclosing := self._enclosing():
            may_go_on = not enclosing[-1].was_paused
        else:
            task = current_task()
            is_agent = task is self._task if task else threading.get_ident() == self.thread
            is_stopped = self._is_closed or is_agent or task in self._stopped
            may_go_on = not is_stopped and (not starts_effect or task in self._unaffected)
        if not may_go_on:
            raise self.pause()

    def pause(self, ask: Ask | None = None) -> Pause:
        """Adds the question, and returns the exception for the caller to raise."""
        if ask is not None and not self._is_closed and ask not in self.asks:
            if not self.asks:
                self._parents = futures_under(self._awaited)
                self._unaffected = set(self._parents)
                for each in self._parents:
                    each.get_loop().call_soon_threadsafe(each.add_done_callback, self._log_failure)
                if self._task and self._is_unaware:
                    self._task.get_loop().call_soon_threadsafe(self._interrupt_later)
            self.asks.append(ask)
        for effect in self._enclosing():
            effect.was_paused = True
        future = current_task()
        self._is_unaware &= future is not self._task
        if future not in self._parents:
            self._unaffected.clear()
        while future is not None:
            self._stopped.add(future)
            self._unaffected.discard(future)
            future = self._parents.get(future)
        return Pause("waiting for an answer")

    def _log_failure(self, future: asyncio.Future[Any]) -> None:
        """`gather` passes on only the pause, and would drop what its other tasks raise."""
        is_gathered = hasattr(self._parents.get(future), "_children")
        if is_gathered and not future.cancelled() and isinstance(error := future.exception(), Exception):
            log_exception("a task raised while its agent was pausing for a question", error)

    def _grace(self) -> float:
        """The wait never uses up the agent's own timeout."""
        left = _GRACE_SECONDS if self._deadline is None else (self._deadline - time.monotonic()) / 4
        return max(min(_GRACE_SECONDS, left), 0)

    def _interrupt_later(self) -> None:
        def interrupt() -> None:
            if self._is_unaware and self._effects:
                self._interrupt_later()
            elif self._is_unaware and self._task:
                self._was_interrupted = self._task.cancel()

        if self._task and self._is_unaware:
            self._task.get_loop().call_later(self._grace(), interrupt)

    @property
    def is_beside_agent(self) -> bool:
        """Whether the code that calls is in another task than the agent's own."""
        return current_task() not in (None, self._task)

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
            if self._enclosing() or not self._may_be_cancelled(effect.caller):
                effect.task = effect.caller
                return await enclosed()
            effect.task = lasting_task_class()(outcome_of(enclosed), lambda: bool(self.asks))
            effect.task.add_done_callback(end)
        finally:
            if effect.task in (None, effect.caller):
                end()
        result: T = await self._join(effect.task)
        return result

    def _may_be_cancelled(self, task: Any) -> bool:
        """Whether a pause elsewhere may cancel this task, as a task group does and `gather` does not.

        Only then does an effect get a task of its own, since libraries tie sessions and scopes to the current one.
        """
        if self._task is None:
            # A sync agent's `asyncio.run` ends by cancelling whatever its main task has started.
            return len(sys.modules["asyncio"].all_tasks()) > 1
        if task is not self._task and task not in self._gathered:
            self._gathered = futures_under(self._awaited)
            if task not in self._gathered:
                return True
        coroutines = [self._coroutine]
        while task is not None and task is not self._task:
            coroutines.append(task.get_coro() if hasattr(task, "get_coro") else None)
            task = self._gathered[task]
        return any(map(holds_task_group, coroutines))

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
        result, error, context = task.result()
        for variable, value in context.items():
            variable.set(value)
        if error is not None:
            raise self.pause() if isinstance(error, Pause) else error
        return result

    @types.coroutine
    def watch(self, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
        """Awaits an async agent, and keeps a pause from it until its other tasks have settled.

        The agent would otherwise leave its `async with` blocks, and close the clients that those tasks are using.
        """
        self._task = current_task()
        self._is_unaware = True
        try:
            return (yield from self._drive(awaitable))
        finally:
            self._is_unaware, self._coroutine = False, None

    def _drive(self, awaitable: Awaitable[T]) -> Generator[Any, Any, T]:
        coroutine = self._coroutine = (
            awaitable if isinstance(awaitable, types.CoroutineType) else as_coroutine(awaitable)
        )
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
                self._is_unaware = False
                if self._was_interrupted and not self._is_abandoned():
                    self._was_interrupted, value = False, Pause("waiting for an answer")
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
                await asyncio.wait(others, timeout=self._grace())

        await give_time([*self._parents, *(effect.caller for effect in list(self._effects))])
        self._unaffected.clear()
        # An effect can never end if its loop has been stopped, or if it is the one that is waiting here.
        effects = [
            effect
            for effect in list(self._effects)
            if not effect.task or (effect.task is not self._task and effect.task.get_loop().is_running())
        ]
        if effects:
            ended = [asyncio.wrap_future(effect.ended) for effect in effects]
            if (await asyncio.wait(ended, timeout=_WARNING_SECONDS))[1]:
                log(
                    "WARNING",
                    "an agent that has asked or failed is still waiting for a ctx.once; if that needs the rest of the "
                    "agent in order to end, it never will",
                )
                await asyncio.wait(ended)
            await give_time(effect.caller for effect in effects)
