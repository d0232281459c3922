"""A context for calling one agent directly."""

import inspect
import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, TypeVar

from .. import _core
from .._base.errors import InvalidArgument, NoSuchPending, QuestionExpired
from .._base.public import public
from .._base.usage import Usage
from .._bridge import Waiter, blocking
from .._calls.context import Context
from .._runs.drafts import QuestionDraft, take_answer
from .._runs.questions import PendingResponse
from .._runs.scope import Scope
from .._values import decode, encode
from ._answers import TIMEOUT

T = TypeVar("T")


@public
class StandaloneContext(Context):
    """A `Context` without a run, which records nothing and never waits.

    Attributes:
        emitted: The values that were given to `emit`.
        slept: The seconds of each `sleep`, by its name.
        usage: The sum of what was given to `add_usage`.
    """

    emitted: list[Any]
    slept: dict[str, float]
    usage = Usage()
    _answers: Mapping[str, Any]

    def once(self, name: str, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        if inspect.iscoroutinefunction(fn):
            return self.aonce(name, fn, *args, **kwargs)  # type: ignore[return-value]
        result: T = blocking(self._once, name, fn, args, kwargs)
        return result

    async def _once(self, waiter: Waiter, name: str, fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if name in self._once_names:
            raise InvalidArgument(f"ctx.once({name!r}) was used twice in one call; give each use its own name")
        result = fn(*args, **kwargs)
        blob = encode(await waiter.resolve(result) if inspect.isawaitable(result) else result, name)
        self._once_names.add(name)
        return decode(blob)

    def _answer(self, question: QuestionDraft, answer_type: Any, timeout: int | None, accepts_changes: bool) -> Any:
        id, prompt, default = question.name or "", question.prompt, question.form.default
        if id not in self._answers:
            raise NoSuchPending(f"the agent asks {prompt!r}; give make_context answers={{{id!r}: ...}}")
        if self._answers[id] is not TIMEOUT:
            return decode(take_answer(encode(self._answers[id], id), answer_type, decode, id))
        if timeout is None:
            raise InvalidArgument(f"{id!r} has no timeout=, so TIMEOUT would never come; give it an answer")
        if default is None:
            raise QuestionExpired(f"nobody answered {id!r} in time")
        return decode(default)

    def _sleep(self, name: str, length: int) -> None:
        self.slept[name] = length / 1000

    def _add_usage(self, usage: Usage, model: str) -> None:
        self.usage += usage

    def emit(self, event: Any) -> None:
        self.emitted.append(event)


def make_context(
    scope: Mapping[str, Any] | None = None,
    *,
    deps: Any = None,
    tx: Any = None,
    answers: Mapping[str, Any] | None = None,
    run_id: str = "test",
    labels: Mapping[str, str] | None = None,
    path: str = "agent",
    attempt: int = 1,
    iteration: int = 0,
    question: PendingResponse | None = None,
) -> Any:
    """Makes a `Context` without a run, so that a test can call one agent directly.

    Args:
        scope: The keys and values that `ctx.scope` starts with.
        deps: The value of `ctx.deps`.
        tx: The value of `ctx.tx`.
        answers: What `ctx.ask` returns, by question id. `TIMEOUT` acts as if the deadline had passed.
        run_id: The value of `ctx.run_id`.
        labels: The value of `ctx.labels`.
        path: The value of `ctx.path`.
        attempt: The value of `ctx.attempt`.
        iteration: The value of `ctx.iteration`.
        question: The value of `ctx.question`.

    Returns:
        The context. Read the agent's writes from its `scope`, and what it gave to `ctx.emit` from its `emitted`. Its
        `slept` has the seconds of each `ctx.sleep` by name, and its `usage` the sum of `ctx.add_usage`.

    Raises:
        UnstorableValue: A value in `scope` cannot be stored.
    """
    place = {"run_id": run_id, "labels": labels or {}, "path": path, "attempt": attempt, "iteration": iteration}
    call: Any = SimpleNamespace(
        task=SimpleNamespace(**place, idempotency_key=os.urandom(16).hex()),
        scope=Scope(_core.Scope(), decode, lambda: None),
        check_live=lambda: None,
        deps=deps,
        conversation_id=(labels or {}).get("conversation_id"),
        tx=tx,
        open_question=lambda: question,
    )
    call.scope.update(scope or {})
    context = StandaloneContext(call)
    context.emitted, context.slept, context._answers = [], {}, answers or {}
    return context
