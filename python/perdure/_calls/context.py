"""What an agent can know and do beyond its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from types import EllipsisType
from typing import Any, Literal, TypeVar, overload

from .. import _core
from .._base.checks import Duration, millis, one_of, optional_millis, optional_text, text
from .._base.errors import InvalidArgument, TransactionError
from .._base.public import public
from .._base.usage import Usage
from .._bridge import LoopWaiter, Waiter, blocking, loop_waiter
from .._bridge.loop_waiters import is_cancellation
from .._bridge.private_loops import running_loop
from .._runs.checkpoints import failure_name, result_name, timer_name
from .._runs.drafts import Form, QuestionDraft, draft, stored_default, take_answer
from .._runs.questions import PendingResponse
from .._runs.scope import Scope
from .._values import decode, encode
from .call import Call
from .ordering import RecordedOrder
from .pauses import Effect

T = TypeVar("T")
D = TypeVar("D")


@public
class Context:
    """Gives an agent access to its run: the scope, recorded calls, questions and timers.

    It is given to a parameter that is annotated `Context`, or to an unannotated one named `ctx`, and is valid for one
    call of the agent. Do not construct one; tests can use `perdure.testing.make_context`.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._once_names: set[str] = set()
        self._timer_names: set[str] = set()
        self._failed_tries: dict[str, int] = {}
        self._orders: dict[Waiter, RecordedOrder] = {}

    def __repr__(self) -> str:
        return f"<Context of {self.path!r} in run {self.run_id!r}, attempt {self.attempt}>"

    @property
    def run_id(self) -> str:
        """The id of the run."""
        return self._call.task.run_id

    @property
    def labels(self) -> dict[str, str]:
        """A copy of the run's labels."""
        return dict(self._call.task.labels)

    @property
    def path(self) -> str:
        """The step's name with its enclosing workflows and indices, such as `review/draft[2]`."""
        return self._call.task.path

    @property
    def attempt(self) -> int:
        """The number of this attempt, counted from 1."""
        return self._call.task.attempt

    @property
    def iteration(self) -> int:
        """The pass or item of the innermost `loop` or `for_each`, counted from 0."""
        return self._call.task.iteration

    @property
    def idempotency_key(self) -> str:
        """A key that is the same whenever this step of this run repeats. Give it to services that accept one."""
        return self._call.task.idempotency_key

    @property
    def scope(self) -> Scope:
        """The run's values, as a mutable mapping. An agent's writes commit with its step, or not at all."""
        return self._call.scope

    @property
    def deps(self) -> Any:
        """The clients or settings that the workflow was given as `deps`. They are never stored."""
        return self._call.deps

    @property
    def tx(self) -> Any:
        """The connection or session of an agent with `transaction=`, and otherwise None.

        Raises:
            ContextRevoked: The call has ended, timed out or been cancelled.
        """
        self._call.check_live()
        return self._call.tx

    @property
    def conversation_id(self) -> str | None:
        """The id of the conversation that the run belongs to, or None."""
        return self._call.conversation_id

    @property
    def question(self) -> PendingResponse | None:
        """In a step of a `meanwhile=`, the open question as it stood when this call began. Otherwise it is None."""
        return self._call.open_question()

    def emit(self, event: Any) -> None:
        """Sends a value to the run's listeners and streams at once. It is stored only if the workflow publishes it.

        Args:
            event: Any value. It arrives as the `data` of an `Event` of the kind "emitted".

        Raises:
            UnstorableValue: The workflow has `publish=["emitted"]`, and the value cannot be stored.
            ContextRevoked: The call has ended, timed out or been cancelled.
        """
        self._call.check_live()
        self._call.publish("emitted", event)

    def add_usage(self, usage: Usage, model: str | None = None) -> None:
        """Counts tokens that another library has spent, also against the budget. They are kept if the step fails.

        Args:
            usage: The tokens.
            model: The name under which `run.usage_by_model` shows them. The default is "other".

        Raises:
            InvalidArgument: `usage` is not a `Usage` of whole numbers from 0 up.
            ContextRevoked: The call has ended, timed out or been cancelled.
        """
        counts = (usage.input_tokens, usage.output_tokens) if isinstance(usage, Usage) else (None, None)
        if not all(type(count) is int and 0 <= count < 2**63 for count in counts):
            raise InvalidArgument(
                f"add_usage takes a Usage of whole numbers, as in Usage(input_tokens=9), not {usage!r:.200}"
            )
        self._add_usage(usage, optional_text("model", model) or "other")

    def _add_usage(self, usage: Usage, model: str) -> None:
        call = self._call
        call.task.record_usage(model, usage.input_tokens, usage.output_tokens)
        call.tokens_used += usage.total_tokens
        call.check_live()

    def sleep(self, name: str, duration: Duration) -> None:
        """Waits for a time, with a timer that survives restarts.

        As with `ask`, the agent stops at this call. When the time is up, its function is called again from the start,
        so put earlier effects in `once`.

        Args:
            name: The timer's name. One call of the agent cannot use it twice.
            duration: How long to wait, in seconds or as a `timedelta`. It counts from the first time that the agent
                comes here.

        Raises:
            InvalidArgument: An argument cannot be used, or the caller is a callback such as a predicate.
            TransactionError: The agent has `transaction=`.
            ContextRevoked: The call has ended, timed out or been cancelled.
        """
        name, length = text("the name given to ctx.sleep", name), millis("ctx.sleep's duration", duration)
        if name in self._timer_names:
            raise InvalidArgument(
                f"{self.path!r} used ctx.sleep({name!r}) twice in one call; "
                f"give each use its own name, such as f'{name}{{i}}'"
            )
        self._sleep(name, length)
        self._timer_names.add(name)

    async def asleep(self, name: str, duration: Duration) -> None:
        """The async form of `sleep`."""
        self.sleep(name, duration)

    def _sleep(self, name: str, length: int) -> None:
        self._check_can_record("sleep")
        if not self._call.task.has_slept(stored := timer_name(name, self._call.kind)):
            raise self._call.pauses.pause((stored, length))

    def once(self, name: str, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Calls a function and records its result, or returns the result that an earlier attempt recorded.

        Use it for an effect that must not repeat when the agent is called again after a question, a timer or a crash.
        If the process dies before the result is recorded, the function is called again.

        An exception is recorded too, and is raised again when the agent is called again within the same attempt. Using
        the name after a failure calls the function again. An async agent may pass an async function, and await the
        result.

        Args:
            name: The checkpoint's name. Once it has given a result, the same call of the agent cannot use it again.
            fn: The function to call.
            *args: Its positional arguments.
            **kwargs: Its keyword arguments.

        Returns:
            The function's result, as it was stored.

        Raises:
            InvalidArgument: The name was already used, or the caller is a callback such as a predicate. It is also
                raised if the call would block the event loop that an async store needs.
            UnstorableValue: The result cannot be stored.
            TransactionError: The agent has `transaction=`.
            ContextRevoked: The call has ended, timed out or been cancelled.
        """
        call = self._call
        if isinstance(call.waiter, LoopWaiter) and running_loop():
            if inspect.iscoroutinefunction(fn):
                return self.aonce(name, fn, *args, **kwargs)  # type: ignore[return-value]
            if call.has_async_store:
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
        """The async form of `once`. The function may be sync or async."""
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
            result = fn(*args, **kwargs)
            if inspect.isawaitable(result):
                return await waiter.resolve(result, None if running_loop() else call.caller_loop)
            return result

        try_number = self._failed_tries.get(name, 0)
        failure = failure_name(name, call.kind, call.task.total_failures, try_number)
        try:
            await self._raise_recorded(waiter, failure)
            return await self._checkpoint(waiter, name, produce, failure)
        except Exception:
            self._failed_tries[name] = try_number + 1
            self._once_names.discard(name)
            raise
        except BaseException as error:
            # A caller whose own timeout has cancelled the call may try again.
            if is_cancellation(error):
                self._once_names.discard(name)
            raise

    async def _raise_recorded(self, waiter: Waiter, failure: str) -> None:
        """Raises the exception that is recorded under this name, if there is one."""
        if (recorded := await self._recorded(waiter, failure)) is not None:
            from .recorded_errors import restore_error

            classes = self._call.workflow.classes
            raise restore_error(decode(recorded, classes), classes)

    async def _recorded(self, waiter: Waiter, name: str) -> _core.Blob | None:
        """Reads a checkpoint, if it exists. Concurrent tasks get theirs in the recorded order."""
        if (found := self._call.task.checkpoint(name)) is None:
            return None
        if isinstance(waiter, LoopWaiter) and self._call.pauses.is_beside_agent:
            await self._orders.setdefault(waiter, RecordedOrder()).wait_for_turn(found[0])
        return found[1]

    async def _checkpoint(
        self, waiter: Waiter, name: str, produce: Callable[[], Awaitable[Any]], failure: str | None = None
    ) -> Any:
        """Returns the result recorded under `name`, or else produces and records it.

        An exception is recorded only if `failure` gives the name of a checkpoint for it.
        """
        call = self._call
        recorded_as = result_name(name, call.kind)

        async def record(effect: Effect) -> _core.Blob:
            try:
                blob = encode(await produce(), name)
            except Exception as error:
                if effect.was_paused:
                    raise call.pauses.pause() from error
                if failure:
                    from .recorded_errors import describe_error

                    await waiter.call(call.task.record_checkpoint, failure, encode(describe_error(error), name), True)
                raise
            if effect.was_paused:
                raise call.pauses.pause()
            await waiter.call(call.task.record_checkpoint, recorded_as, blob, False)
            return blob

        return call.decode(await self._recorded(waiter, recorded_as) or await call.pauses.perform(waiter, record))

    @overload
    def ask(
        self,
        id: str,
        prompt: str,
        answer_type: type[T],
        *,
        data: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        default: EllipsisType = ...,
        if_changed: Literal["ask", "accept"] = "ask",
    ) -> T: ...
    @overload
    def ask(
        self,
        id: str,
        prompt: str,
        answer_type: type[T],
        *,
        data: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        default: D,
        if_changed: Literal["ask", "accept"] = "ask",
    ) -> T | D: ...
    @overload
    def ask(
        self,
        id: str,
        prompt: str,
        answer_type: object = None,
        *,
        data: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        default: object = ...,
        if_changed: Literal["ask", "accept"] = "ask",
    ) -> Any: ...
    def ask(
        self,
        id: str,
        prompt: str,
        answer_type: Any = None,
        *,
        data: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        default: Any = ...,
        if_changed: Literal["ask", "accept"] = "ask",
    ) -> Any:
        """Asks a person, and returns the answer.

        Until there is an answer, the agent stops at this call and the run waits. The agent's function is then called
        again from the start, so put earlier effects in `once`.

        Args:
            id: The question's id.
            prompt: The question.
            answer_type: The type that the answer must have, such as `bool`, a `Literal` or a dataclass. None accepts
                any.
            data: Values to show with the question.
            timeout: How long to wait, in seconds or as a `timedelta`. The default is no limit.
            default: The answer once `timeout` has passed. It must be None or fit `answer_type`.
            if_changed: What to do if the prompt, data or type differ from those that were answered. With "ask" the
                question is asked again under a new id, and with "accept" the answer counts all the same.

        Returns:
            The answer, as an instance of `answer_type`, or the default.

        Raises:
            QuestionExpired: `timeout` has passed, and there is no default.
            InvalidArgument: An argument cannot be used, or the caller is a callback such as a predicate or
                `compensate`.
            TransactionError: The agent has `transaction=`.
            ContextRevoked: The call has ended, timed out or been cancelled.
        """
        id = text("the id given to ctx.ask", id)
        longest, stored = optional_millis("timeout", timeout), stored_default(id, default, answer_type, timeout)
        question = draft(id, prompt, answer_type, data, Form(default=stored))
        accepts_changes = one_of("if_changed", if_changed, "ask", "accept") == "accept"
        return self._answer(question, answer_type, longest, accepts_changes)

    def _answer(self, question: QuestionDraft, answer_type: Any, timeout: int | None, accepts_changes: bool) -> Any:
        from .asking import answer_to

        def read(answer: _core.Blob) -> Any:
            return self._call.decode(take_answer(answer, answer_type, self._call.decode, question.name or ""))

        self._check_can_record("ask")
        return answer_to(self._call, question, read, timeout, accepts_changes)

    def _check_can_record(self, what: str) -> None:
        call = self._call
        call.check_live()
        call.pauses.check()
        if call.tx is not None:
            raise TransactionError(
                f"ctx.{what} cannot be used with transaction=, since a rollback would undo what it recorded; "
                "move it into an agent of its own"
            )
        if call.kind not in ("run", "plan", "recover", *["undo"] * (what == "once")):
            raise InvalidArgument(f"ctx.{what} is for agents, not for this callback; move it into an agent")


def context_of(call: Call) -> Context:
    """Returns the call's one context, which is made when something first asks for it."""
    if call.context is None:
        call.share_with(Context(call))
    context: Context = call.context
    return context
