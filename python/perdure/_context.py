"""What an agent can know and do beyond its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _core
from ._checks import printable, text
from ._driver import LoopWaiter, Waiter, blocking, loop_waiter
from ._errors import InvalidAnswer, InvalidArgument, TransactionError
from ._questions import draft, take_answer
from ._scope import Scope
from ._values import encode

if TYPE_CHECKING:
    from ._driver.call import Call

T = TypeVar("T")


class Pause(BaseException):
    """Leaves an agent that has asked a question. It is no `Exception`, so that the agent's handlers let it pass."""

    def __init__(self, reply: _core.Reply) -> None:
        super().__init__("waiting for an answer")
        self.reply = reply


class Context:
    """Given to a parameter annotated `Context`, or to an unannotated one named `ctx`. It is valid for one call."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._once_names: set[str] = set()

    def __repr__(self) -> str:
        return f"<Context of {self.path!r} in run {self.run_id!r}, attempt {self.attempt}>"

    @property
    def run_id(self) -> str:
        return self._call.ticket.run_id

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._call.ticket.labels)

    @property
    def path(self) -> str:
        """The step's name, with its enclosing workflows and indices: `review/draft[2]`."""
        return self._call.ticket.path

    @property
    def attempt(self) -> int:
        """From 1."""
        return self._call.ticket.attempt

    @property
    def iteration(self) -> int:
        """The pass or item of the innermost `loop` or `for_each`, from 0."""
        return self._call.ticket.iteration

    @property
    def idempotency_key(self) -> str:
        """The same whenever this step of this run repeats. Give it to outside services that accept one."""
        return self._call.ticket.idempotency_key

    @property
    def scope(self) -> Scope:
        return self._call.scope

    @property
    def deps(self) -> Any:
        """The workflow's `deps`, which are never stored."""
        return self._call.deps

    @property
    def tx(self) -> Any:
        """The connection or session of an agent with `transaction=`, and otherwise None."""
        self._call.check_live()
        return self._call.tx

    @property
    def conversation_id(self) -> str | None:
        return self.labels.get("conversation_id")

    def emit(self, event: Any) -> None:
        """Sends a value to listeners and streams, at once. It is not stored."""
        self._call.check_live()
        self._call.publish("emitted", event)

    def once(self, name: str, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Calls `fn` and records its result, or returns the result recorded by an earlier attempt.

        An async agent may pass an async function, and await the result.
        """
        call = self._call
        if isinstance(call.waiter, LoopWaiter) and _loop_is_running():
            if inspect.iscoroutinefunction(fn):
                return self.aonce(name, fn, *args, **kwargs)  # type: ignore[return-value]
            if call.host.store._is_async():
                raise InvalidArgument(
                    "ctx.once would block the loop that the async store needs; await ctx.aonce instead"
                )
        result: T = blocking(self._once, name, fn, args, kwargs)
        return result

    @overload
    async def aonce(self, name: str, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T: ...
    @overload
    async def aonce(self, name: str, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
    async def aonce(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`once`, for async agents. `fn` may be sync or async."""
        return await self._once(loop_waiter(), name, fn, args, kwargs)

    async def _once(self, waiter: Waiter, name: str, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        call, name = self._call, text("the name given to ctx.once", name)
        self._check_can_record("once")
        if name in self._once_names:
            raise InvalidArgument(
                f"{self.path!r} used ctx.once({name!r}) twice in one call; "
                f"give each use its own name, such as f'{name}{{i}}'"
            )
        self._once_names.add(name)

        async def produce() -> Any:
            try:
                result = fn(*args, **kwargs)
                if inspect.isawaitable(result):
                    return await waiter.resolve(result, None if _loop_is_running() else call.host.caller_loop)
                return result
            except Exception:
                self._once_names.discard(name)  # Nothing was recorded, so the agent may try it again.
                raise

        return await self._checkpoint(waiter, name, produce)

    async def _checkpoint(self, waiter: Waiter, name: str, produce: Callable[[], Awaitable[Any]]) -> Any:
        call = self._call
        # `on_error` has its own names.
        recorded_as = name if call.task != "recover" else f"on_error\0{name}"
        if (blob := call.ticket.noted(recorded_as)) is None:
            blob = encode(await produce(), name)
            await waiter.call(call.ticket.note, recorded_as, blob)
        return call.decode(blob)

    def ask(self, id: str, prompt: str, answer_type: Any = None, *, data: Mapping[str, Any] | None = None) -> Any:
        """A person's answer. Until there is one the agent is left here, and it is entered again from its top."""
        call = self._call
        self._check_can_record("ask")
        question = draft(text("the id given to ctx.ask", id), prompt, answer_type, data, reenters=True)
        reply = _core.Reply.ask(question, [])
        if (answer := call.ticket.answer(id)) is not None:
            try:
                return call.decode(take_answer(answer, answer_type, call.decode, id))
            except InvalidAnswer as error:
                reply = _core.Reply.rejected(printable(str(error)), question)
        call.pause = Pause(reply)
        raise call.pause

    def _check_can_record(self, what: str) -> None:
        call = self._call
        call.check_live()
        if call.pause:
            raise call.pause
        if call.tx is not None:
            raise TransactionError(
                f"ctx.{what} cannot be used with transaction=, since a rollback would undo what it recorded; "
                "move it into an agent of its own"
            )
        if call.task not in ("run", "plan", "recover", *["undo"] * (what == "once")):
            raise InvalidArgument(f"ctx.{what} is for agents, not for this callback; move it into an agent")


def _loop_is_running() -> bool:
    import asyncio

    return asyncio._get_running_loop() is not None
