"""Agents: the steps that run the user's functions."""

import functools
import types
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Protocol, TypeVar, cast, overload

from .. import _core
from .._base import checks
from .._base.checks import Duration, Names
from .._base.error_info import ErrorInfo
from .._base.errors import (
    BudgetExceeded,
    InvalidAnswer,
    InvalidArgument,
    InvalidWorkflow,
    MissingArgument,
    TransactionError,
    UnstorableValue,
    revive,
)
from .._base.escaping import printable
from .._base.public import public
from .._calls.call import Call
from .._calls.callback import Callback
from .._calls.failures import CannotRead
from .._calls.host import PlainAgent
from .._runs.drafts import draft, take_answer
from .._runs.questions import PendingResponse
from .._values import encode
from .limits import Limits, limit_specs
from .options import AgentOptions, Unpack, check_options
from .retry import Retry
from .step import Step, StepLike
from .wrapping import INHERITED, descriptions_of, function_name, inherited_options, is_method, is_step, wrapper_name

if TYPE_CHECKING:
    import typing_extensions
    from typing_extensions import Self

    # The defaults let a program write plain `Agent` or `Tool` as a type. `typing` has them only from Python 3.13.
    P = typing_extensions.ParamSpec("P", default=...)
    R = typing_extensions.TypeVar("R", covariant=True, default=Any)

    class Method(Protocol[P, R]):
        """A function whose first parameter is named `self`. Reading its agent from an instance binds that."""

        def __call__(this, /, self: Any, *args: P.args, **kwargs: P.kwargs) -> R: ...

else:
    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)
Q = ParamSpec("Q")
T = TypeVar("T")

_NO_RETRY = Retry(attempts=1)


@public
class Agent(Step, Generic[P, R]):
    """A function as a step of a workflow. Make one with `agent`. It stays callable as that function.

    If `fn` wraps another agent, the options that are not given here are taken from that agent.

    Args:
        fn: The function, sync or async. Its parameters are read from the scope by name.
        name: The step's name, which is unique in a workflow. The default is the function's name.
        output_key: The key of the scope under which the result is written.
        optional: Whether to skip the agent when the scope lacks an argument, instead of failing.
        retry: A `Retry` that says how often to try. The default is one attempt.
        timeout: The longest time for each attempt, in seconds or as a `timedelta`.
        on_error: A function `on_error(error, ctx)` that supplies a result once the attempts are spent.
        transaction: A function that opens a database connection or session. The agent gets it as `ctx.tx`, and its
            writes commit together with the step's record.
        compensate: A function `compensate(result, ctx)` that undoes the step if the run is cancelled, or fails in a
            workflow with `compensate_on_failure`.
        limits: A `Limit`, or several, on its calls in all processes. Each attempt is a call.
        description: What a model is told about the agent. The default is the function's docstring.
        renamed_from: The step's earlier names, so that runs recorded under them can go on.

    Attributes:
        name: The step's name.
        output_key: The key under which the result is written, or None.
        optional: Whether the agent is skipped when an argument is missing.
        description: What a model is told about the agent.

    Raises:
        InvalidArgument: An option cannot be used.
        InvalidWorkflow: `fn` cannot be a step, or it wraps an agent in a way that would lose that agent's options.
    """

    _kind = "agent"
    _call_kinds: ClassVar[tuple[str, ...]] = ("run", "recover", "undo", "accept")
    name: str

    def __init__(
        self,
        fn: Callable[P, R],
        *,
        name: str | None = None,
        output_key: str | None = INHERITED,
        optional: bool = INHERITED,
        retry: Retry | None = INHERITED,
        timeout: Duration | None = INHERITED,
        on_error: Callable[..., Any] | None = INHERITED,
        transaction: Callable[[], Any] | None = INHERITED,
        compensate: Callable[..., Any] | None = INHERITED,
        limits: Limits = INHERITED,
        description: str | None = INHERITED,
        renamed_from: Names = INHERITED,
    ) -> None:
        self._body = Callback("an agent", fn)
        options = self._merge_options(
            name=INHERITED if name is None else name,
            output_key=output_key,
            optional=optional,
            retry=retry,
            timeout=timeout,
            on_error=on_error,
            transaction=transaction,
            compensate=compensate,
            limits=limits,
            description=description,
            renamed_from=renamed_from,
        )
        super().__init__(options.pop("name", function_name(fn)), options.pop("renamed_from", None))
        if name is None and self.name != wrapper_name(fn):
            self._wrapper_name = wrapper_name(fn)
        functools.update_wrapper(self, fn, updated=())
        #: An agent or a tool that wraps this agent inherits these options.
        self._options = options
        self._apply_options(**options)

    def _merge_options(self, **options: Any) -> dict[str, Any]:
        given = {key: value for key, value in options.items() if value is not INHERITED}
        return inherited_options(self._body.function, given) | given

    def _apply_options(
        self,
        output_key: str | None = None,
        optional: bool = False,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        on_error: Callable[..., Any] | None = None,
        transaction: Callable[[], Any] | None = None,
        compensate: Callable[..., Any] | None = None,
        description: str | None = None,
        approval: object = None,
        meanwhile: object = None,
        limits: Limits = None,
    ) -> None:
        if approval:
            raise InvalidWorkflow(
                f"{self.name!r} is a tool that needs approval, which an agent would not ask for; give it to an "
                "LlmAgent in tools=, or put a human() gate before an agent made of the plain function"
            )
        if not isinstance(retry, Retry | None):
            raise InvalidArgument(f"retry= takes a Retry, such as Retry(attempts=3), not {retry!r}")
        if transaction is not None and (not callable(transaction) or hasattr(transaction, "cursor")):
            raise InvalidArgument(
                f"transaction= takes a function that opens a connection, not a {type(transaction).__name__}; "
                "try lambda: sqlite3.connect(path), or a sessionmaker"
            )
        self.output_key = checks.optional_text("output_key", output_key)
        self.optional = checks.flag("optional", optional)
        self.description: str = description or next(iter(descriptions_of(self._body.function)), "")
        self._transaction = transaction
        self._retry = retry or _NO_RETRY
        self._on_error = None if on_error is None else Callback("on_error=", on_error)
        self._compensate = None if compensate is None else Callback("compensate=", compensate)
        by_kind = {"run": self._body, "recover": self._on_error, "undo": self._compensate}
        self._callbacks = {kind: [callback] for kind, callback in by_kind.items() if callback}
        self._settings = self._retry._settings() | {
            "timeout": None if timeout is None else checks.millis("timeout", timeout, positive=True),
            "retry_timeouts": timeout is not None and self._retry._covers_timeouts(),
            "limits": limit_specs(limits, "agent", self.name),
            "recovers": on_error is not None,
            "undoable": compensate is not None,
            "transactional": transaction is not None,
        }

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function directly. Nothing is recorded, and options such as `retry` do not apply.

        Args:
            *args: The function's positional arguments.
            **kwargs: The function's keyword arguments.

        Returns:
            What the function returns.
        """
        result: R = self._body.function(*args, **kwargs)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> "Self": ...
    @overload
    def __get__(self: "Method[Q, T]", instance: object, owner: type | None = None) -> "Agent[Q, T]": ...
    @overload
    def __get__(self, instance: object, owner: type | None = None) -> "Agent[..., R]": ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Binds the agent of a method to the instance from which it is read."""
        is_bound = instance is not None and self._is_function and is_method(self._body.function)
        return type(self)(types.MethodType(self, instance)) if is_bound else self

    # These attributes and `__code__` let `inspect.iscoroutinefunction` recognise an async agent. Decorators such as
    # tenacity's rely on that to await it.
    __defaults__ = __kwdefaults__ = None

    @property
    def __code__(self) -> types.CodeType:
        if not (self._is_function and self._body.is_async):
            raise AttributeError("__code__")
        return _async_function.__code__

    @property
    def _is_function(self) -> bool:
        return type(self) is Agent

    @property
    def input_keys(self) -> list[str]:
        """The keys that the scope must have for the agent to run."""
        return self._body.required_keys

    def _plain_agent(self) -> PlainAgent | None:
        # An optional agent must be skipped before any of its arguments is read.
        is_plain = type(self) is Agent and self._transaction is None and not self.optional
        defaults = self._body.plain_defaults() if is_plain else None
        return None if defaults is None else PlainAgent(self._body.function, self._body.keys, defaults, self._finish)

    def _reason_to_skip(self, call: Call) -> str | None:
        """The missing key for which an optional agent is skipped, or None if it runs."""
        return next((key for key in self.input_keys if key not in call.scope), None) if self.optional else None

    async def _work(self, call: Call) -> Any:
        return await self._body(call)

    def _fault(self, error: BaseException) -> str:
        # These are mistakes in the program. Another attempt would repeat the agent's work and end the same way.
        if isinstance(error, MissingArgument | UnstorableValue | TransactionError | BudgetExceeded):
            return "fatal"
        return "retryable" if self._retry._covers(error) else "final"

    async def _run(self, call: Call) -> _core.Reply:
        return await self._attempt(call, self._work)

    async def _attempt(self, call: Call, produce: Callable[[Call], Awaitable[Any]]) -> _core.Reply:
        """Makes one attempt, in the agent's transaction if it has one. `produce` gives the result."""
        if missing := self._reason_to_skip(call):
            return _core.Reply.skipped(missing)

        async def work() -> _core.Reply:
            return self._finish(call, await produce(call))

        return await self._in_transaction(call, work)

    async def _in_transaction(self, call: Call, work: Callable[[], Awaitable[_core.Reply]]) -> _core.Reply:
        if self._transaction is None:
            return await work()
        from .._calls.transactions import transact

        return await transact(call, self._transaction, work)

    async def _recover(self, call: Call, recorded: dict[str, str]) -> _core.Reply:
        assert self._on_error
        error = revive(ErrorInfo(**recorded), call.last_error)
        return self._finish(call, await self._on_error.about(call, error, self._body.bound))

    async def _undo(self, call: Call, result: _core.Blob) -> _core.Reply:
        async def work() -> _core.Reply:
            assert self._compensate
            await self._compensate.about(call, call.decode(result), self._body.bound)
            return _core.Reply.done(encode(None, self.name), [])

        return await self._in_transaction(call, work)

    def _finish(self, call: Call, result: Any) -> _core.Reply:
        if isinstance(result, PendingResponse):
            question = draft(result.id, result.prompt, result._answer_type, result.data)
            return _core.Reply.ask(question, call.writes())
        return _core.Reply.done(self._encode_result(result), call.writes())

    def _encode_result(self, result: Any) -> _core.Blob:
        return encode(result, self.output_key or self.name)

    async def _accept(self, call: Call, answer: _core.Blob, type_name: str | None, _: list[str]) -> _core.Reply:
        """Checks the answer to a `PendingResponse` that the agent returned, perhaps in another process."""
        from .._answers import find_type

        try:
            answer_type = None if type_name is None else find_type(type_name, call.workflow.classes)
        except LookupError as error:
            raise CannotRead(error) from None
        try:
            return _core.Reply.done(take_answer(answer, answer_type, call.decode, self.output_key or self.name), [])
        except InvalidAnswer as error:
            return _core.Reply.rejected(printable(str(error)), None)


async def _async_function(*args: Any, **kwargs: Any) -> None: ...


@overload
def agent(fn: Callable[P, T], **options: Unpack[AgentOptions]) -> "Agent[P, T]": ...
@overload
def agent(fn: None = None, **options: Unpack[AgentOptions]) -> "Callable[[Callable[P, T]], Agent[P, T]]": ...
def agent(fn: Callable[..., Any] | None = None, **options: Unpack[AgentOptions]) -> Any:
    """Makes a function a step, as a decorator or a plain call.

    The function's parameters are read from the scope by name, and its result is written under `output_key`.

    Args:
        fn: The function, sync or async. Leave it out to get a decorator, as in `@agent(output_key="reply")`.
        **options: Any of `name`, `output_key`, `optional`, `retry`, `timeout`, `on_error`, `transaction`, `compensate`,
            `limits`, `description` and `renamed_from`. `Agent` describes each of them.

    Returns:
        The `Agent`, or without `fn` a decorator that makes one.

    Raises:
        InvalidArgument: An option is unknown or cannot be used.
        InvalidWorkflow: `fn` cannot be a step, or it wraps an agent in a way that would lose that agent's options.
    """
    check_options(agent, options, AgentOptions)
    return functools.partial(Agent, **options) if fn is None else Agent(fn, **options)


def as_step(step: StepLike) -> Step:
    """Returns a step as it is, and makes an agent of any other callable."""
    if is_step(step):
        return cast(Step, step)
    if isinstance(step, functools.partial) and step.func is Agent:
        raise InvalidWorkflow("agent(...) was given no function; pass the function as its first argument")
    if not callable(step):
        hint = "; pass several steps as *steps" if isinstance(step, list | tuple) else ""
        raise InvalidWorkflow(f"a step must be an agent, a function or a composition of them, not {step!r}{hint}")
    return Agent(step)
