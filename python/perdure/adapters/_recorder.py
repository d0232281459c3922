"""`Recorder`, through which an adapter makes its agent's calls."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn, TypeVar

from .. import _core
from .._base.errors import BudgetExceeded, InvalidAnswer, UnstorableValue, WorkflowChanged
from .._base.escaping import printable
from .._base.public import public
from .._bridge import django_connections, loop_waiter
from .._calls.asking import answer_to
from .._calls.call import Call
from .._calls.context import Context, context_of
from .._calls.failures import Mismatch
from .._models import ChatReply, ModelCall, ToolCall
from .._models.functions import call_without_blocking
from .._models.metering import Charges, metered
from .._runs.approvals import Approve, Reject, decision_of
from .._runs.drafts import approval_draft, draft
from ._log import StateLog
from ._records import arguments_of, storable, summary_of, trace_tool
from ._sequence import CallSequence, Diverged
from ._state import TrackedState

T = TypeVar("T")

#: The recorder of the call whose code is running. What that code calls in turn is part of the one record.
_enclosing: ContextVar[Recorder | None] = ContextVar("perdure_recorded_call", default=None)


def _never(_: object) -> bool:
    return False


@public
class Recorder:
    """Records the calls of another library's agent, and returns their results when the agent is entered again.

    `adapter` gives one to its function. An agent that saves its own state uses `open_log` in place of
    `model` and `tool`.

    Attributes:
        ctx: The step's `Context`.
    """

    def __init__(self, call: Call, *, has_own_state: bool) -> None:
        self._call, self._sequence, self._state = call, CallSequence(call), TrackedState(call.label)
        self._has_own_state = has_own_state
        self.ctx: Context = context_of(call)
        self._asked: set[str] = set()
        self._log: StateLog | None = None
        #: An error that ends the step, even if the agent's library catches or wraps it.
        self._fatal: Exception | None = None

    @property
    def streams(self) -> bool:
        """Whether someone wants the model's text as it comes."""
        return self._call.streams

    @property
    def executor(self) -> Executor | None:
        """Where a library with threads of its own should run sync tools, or None if any thread will do.

        In a Django project, this executor's threads look after their database connections.
        """
        return django_connections.shared_executor()

    def token(self, text: str) -> None:
        """Sends a piece of a model's reply to the run's listeners and streams.

        Args:
            text: The piece.
        """
        if text and self.streams:
            self._call.publish("token", text)
            if self._log:
                self._log._tokens.append(text)

    def track(self, state: object) -> None:
        """Records what each tool changes in an object, and makes those changes again in place of a recorded call.

        Args:
            state: A dict, or an object with attributes. It is recorded only if `run_options` is a function, and never
                if it is the workflow's `deps`. Otherwise a change gives a warning.
        """
        self._state = TrackedState(self._call.label, state, self._has_own_state and state is not self.ctx.deps)

    async def model(
        self, describe: Callable[[], ModelCall], request: Callable[[], Awaitable[tuple[T, ChatReply]]]
    ) -> T:
        """Calls a model within the run's budget, or returns the recorded reply.

        Args:
            describe: Gives the request for listeners and traces. Its `reply` and `seconds` are not read.
            request: Makes the call. It returns the library's reply in a storable form, and the same as a `ChatReply`.

        Returns:
            The reply in its storable form.

        Raises:
            BudgetExceeded: The run has used its tokens.
        """
        record: dict[str, Any] = {}

        async def record_reply() -> dict[str, Any]:
            asked = describe()

            async def charged(charges: Charges) -> ChatReply:
                stored, reply = await request()
                record.update(summary_of(reply), reply=stored)
                charges.append(usage := reply.usage)
                self._call.task.record_usage(asked.model or "other", usage.input_tokens, usage.output_tokens)
                return reply

            with self._enclosed():
                await metered(asked, charged)
            return record

        with self._guarded():
            recorded = await (record_reply() if self._is_nested else self._sequence.reply(record_reply))
        if not record:
            # Those who listen have been told to discard what the step sent before.
            self.token(recorded["text"])
        reply: T = recorded["reply"]
        return reply

    async def tool(
        self, call: ToolCall, function: Callable[[], Awaitable[Any]], is_failure: Callable[[Any], bool] = _never
    ) -> Any:
        """Calls a tool, or returns its recorded result.

        Args:
            call: The call, with the model's id for it.
            function: Runs the tool. A result that cannot be stored is kept as its `str`.
            is_failure: Whether a result reports a failure. If the agent gives up at it, the next attempt calls again.

        Returns:
            The result, as it was stored.
        """
        has_run = False

        async def record_result() -> dict[str, Any]:
            nonlocal has_run
            has_run, began = True, time.monotonic()
            with self._enclosed(), self._state.watching():
                try:
                    result = storable(await function(), call.name)
                except Exception as error:
                    trace_tool(self._call, call, None, time.monotonic() - began, error)
                    raise
                changes = self._state.take_changes()
            trace_tool(self._call, call, result, time.monotonic() - began, None)
            return {"arguments": arguments_of(call), "result": result} | ({"changes": changes} if changes else {})

        if self._is_nested:
            return await function()
        with self._guarded():
            place = self._sequence.place(call.name, call.id)
            if self.awaits_decision(call):
                raise Diverged(f"it no longer asks {place!r}, which a person has been asked")
            record = await self._sequence.result(
                place, record_result, lambda each: is_failure(each["result"]), is_tool=True
            )
        if not has_run:
            self._state.apply(record.get("changes", {}))
        return record["result"]

    async def once(
        self,
        name: str,
        function: Callable[[], Awaitable[T]],
        is_failure: Callable[[T], bool] = _never,
        *,
        overlaps_model: bool = False,
    ) -> T:
        """Makes any other call whose result must stay the same, such as a guardrail's, or returns its recorded result.

        Args:
            name: What is called. Calls that may overlap need different names.
            function: Makes the call.
            is_failure: Whether a result reports a failure, as in `tool`.
            overlaps_model: Whether the call may begin while the model is being asked.

        Returns:
            The result, as it was stored.
        """

        async def enclosed() -> T:
            with self._enclosed():
                return await function()

        if self._is_nested:
            return await function()
        with self._guarded():
            place = printable(name) if overlaps_model else self._sequence.place(name)
            result: T = await self._sequence.result(place, enclosed, is_failure, is_tool=False)
        return result

    def awaits_decision(self, call: ToolCall) -> bool:
        """Whether a person has been asked about a call that is about to run, and `approve` has not been called for it.

        Their answer counts even if the agent would no longer ask.

        Args:
            call: The call.

        Returns:
            True if the call must go through `approve`.
        """
        place = self._sequence.place(call.name, call.id)
        if place in self._asked or not self._call.task.questions(place):
            return False
        # A tool may itself have asked for the approval, in a call that is recorded and will do so again.
        return not self._sequence.will_replay(place)

    async def approve(
        self,
        call: ToolCall,
        schema: Mapping[str, Any] | None = None,
        check: Callable[[Approve | Reject], object] | None = None,
    ) -> Approve | Reject:
        """Asks a person whether a tool may be called. Questions under `asyncio.gather` are open together.

        Args:
            call: The call.
            schema: The JSON schema of the tool's arguments, which changed ones must fit.
            check: Gets the decision, and raises `ValueError` to open the question again with that message.

        Returns:
            The decision. An `Approve` has `arguments` only if they differ from the model's.
        """
        arguments, place = arguments_of(call), self._sequence.place(call.name, call.id)
        was_called = self._sequence.will_replay(place)
        if was_called and not self._call.task.questions(place):
            # The tool has run, and has come to need approval only since then.
            return Approve()

        def read(answer: _core.Blob) -> Approve | Reject:
            decision = decision_of(self._call.decode(answer))
            decision = Approve() if decision == Approve(arguments) else decision
            try:
                # The answer to a call that has been made must not be refused afterwards.
                if check and not was_called:
                    check(decision)
            except ValueError as error:
                raise InvalidAnswer(str(error)) from None
            return decision

        self._begin_question(place)
        question = approval_draft(place, call.name, arguments, schema or {"type": "object"})
        decision: Approve | Reject = answer_to(self._call, question, read, None, accepts_changes=False)
        return decision

    async def ask(self, name: str, id: str, prompt: str, data: Mapping[str, Any], answer_type: Any = None) -> Any:
        """Asks a person for any other answer. Questions under `asyncio.gather` are open together.

        Args:
            name: What asks, such as a tool or a node. The question's id begins with it.
            id: What tells this question from others of that name.
            prompt: The question.
            data: Values to show with it.
            answer_type: The answer's type, or a JSON schema that it must fit. The default accepts any answer.

        Returns:
            The answer.
        """
        self._begin_question(place := self._sequence.place(name, id))
        schema, answer_type = (answer_type, None) if isinstance(answer_type, Mapping) else (None, answer_type)
        question = draft(place, prompt, answer_type, data)
        question = question._replace(schema=json.dumps(schema)) if schema else question
        return self.ctx._answer(question, answer_type, None, accepts_changes=False)

    def _begin_question(self, place: str) -> None:
        self.ctx._check_can_record("ask")
        self._asked.add(place)
        self._sequence.unused_reply = None

    def open_log(self) -> StateLog:
        """Reads the step's log. Streams get the text again that was sent before its last entry.

        Returns:
            The log, which is the same one throughout this entry of the step.
        """
        self._log = self._log or StateLog(self._call)
        return self._log

    def check_budget(self) -> None:
        """Call this before a model call that does not go through `model`.

        Raises:
            BudgetExceeded: The run has used its tokens.
        """
        with self._guarded():
            self._call.check_budget()

    async def run_sync(self, function: Callable[[], T]) -> T:
        """Calls a blocking function on one of the threads that sync agents use.

        Args:
            function: The function.

        Returns:
            Its result.
        """
        result: T = await call_without_blocking(loop_waiter(), partial(function))
        return result

    def refuse(self, problem: str) -> NoReturn:
        """Leaves the run as it is, because the agent's code no longer matches what it has recorded.

        Args:
            problem: What differs, as a clause.

        Raises:
            WorkflowChanged: Always. The caller of `resume` gets it too.
        """
        message = printable(
            f"{self._call.label} cannot go on: {problem}. Restore the agent as it was, and anything else that decides "
            "its calls, or cancel the run"
        )
        self._fatal = self._fatal or WorkflowChanged(message)
        raise self._fatal

    @property
    def _is_nested(self) -> bool:
        return _enclosing.get() is self

    @contextlib.contextmanager
    def _enclosed(self) -> Iterator[None]:
        token = _enclosing.set(self)
        try:
            yield
        finally:
            _enclosing.reset(token)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Lets no call begin after an error that ends the step."""
        if self._fatal:
            raise self._fatal
        try:
            yield
        except Diverged as divergence:
            self.refuse(str(divergence))
        except (BudgetExceeded, UnstorableValue) as error:
            self._fatal = self._fatal or error
            raise

    async def _supervise(self, agent: Awaitable[T]) -> T:
        try:
            result = await agent
            with self._guarded():
                self._sequence.check_end()
        except Exception:
            if not self._fatal:
                await self._sequence.discard_last_results()
                raise
        finally:
            if self._log:
                self._log._close()
        if isinstance(self._fatal, WorkflowChanged):
            raise Mismatch(self._fatal)
        if self._fatal:
            raise self._fatal
        return result
