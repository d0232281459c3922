"""What a call needs to know of the layers above it: its step, its workflow, and the host that drives its run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from .. import _core
from .._runs.events import Listener
from .._stores.store import Store

if TYPE_CHECKING:
    import asyncio


class Crash(BaseException):
    """Stands for the death of the process, in a test."""


class Probe(Protocol):
    """Hears of each place where a crash could matter, and may raise `Crash` there."""

    nonce: bytes | None

    def on_crash_point(self, when: str, labels: list[tuple[str, str]]) -> None:
        """Each label is the kind of call or record, and its step."""

    def busy(self) -> AbstractContextManager[None]:
        """Encloses each call of a step."""


class Host(Protocol):
    """Drives runs, and makes their calls."""

    store: Store
    #: The loop of an async caller. It is None under a blocking call.
    caller_loop: asyncio.AbstractEventLoop | None
    probe: Probe | None
    #: Someone reads the run's events as they come, so models are asked to stream.
    streams: bool
    #: No more replies are wanted.
    is_stopping: bool
    #: What runs each call that is under way, by its number. A call removes itself when it ends.
    running: dict[int, Any]

    @property
    def listeners(self) -> Mapping[int, Sequence[Listener]]:
        """The listeners of each workflow, by its id."""

    def keep_error(self, task: _core.Task, error: BaseException) -> None:
        """Keeps a step's exception for its `on_error`, and for the cause of `RunFailed`."""

    def last_error(self, task: _core.Task) -> BaseException | None:
        """The exception that was last kept for the task's step."""

    def is_step_failure(self, error: BaseException) -> bool:
        """Whether this, though no `Exception`, only fails its step."""

    def abort(self, fatal: BaseException | None) -> None:
        """Releases the runs at once, and raises `fatal` to whoever waits for them."""


class WorkflowInfo(Protocol):
    """The outermost workflow of a run."""

    id: int
    name: str
    plan: _core.Plan
    token_budget: int | None
    #: The kinds of event that are stored for followers.
    published: frozenset[str]
    #: Every `Step` in it, outermost first.
    steps: Sequence[Any]

    @property
    def classes(self) -> dict[str, type]:
        """The classes that the steps' annotations name."""

    @property
    def gate_keys(self) -> set[str]:
        """The keys that only a person or an event writes."""


class PlainAgent(NamedTuple):
    """An agent that only takes keys of the scope by name and returns a result, as most do."""

    function: Callable[..., Any]
    keys: tuple[str, ...]
    defaults: dict[str, Any]
    #: This makes the reply from the call and a result that Rust could not encode alone.
    finish: Callable[[Any, Any], _core.Reply]


class StepInfo(Protocol):
    """What a call needs of its step."""

    @property
    def name(self) -> str | None: ...

    def _fault(self, error: BaseException) -> str:
        """Whether the exception is `retryable`, `final` or `fatal`."""

    def _plain_agent(self) -> PlainAgent | None: ...


class ForEachKeys(NamedTuple):
    """The keys of a `for_each`."""

    items_key: str
    item_key: str
    index_key: str | None


@dataclass(eq=False, repr=False)
class Procedure:
    """How one step answers one kind of call. It is worked out when the workflow is built."""

    workflow: WorkflowInfo
    step: StepInfo
    #: What is asked of the step, such as `run`, `plan` or `undo`. `CallKind` in the Rust core lists the kinds.
    kind: str
    #: The step's method for this kind. It takes the call, and then the arguments that come with the task.
    perform: Callable[..., Awaitable[_core.Reply]]
    deps: Any
    #: The keys of each `for_each` that the step is inside, innermost first.
    for_each_keys: tuple[ForEachKeys, ...]
    #: The step's timeout is in seconds.
    timeout: float | None
    #: A call that runs none of the user's functions is made wherever its message arrives.
    runs_user_code: bool
    is_async: bool
    #: The code is async, or waits only through its waiter, and so needs no thread where there is a loop.
    prefers_loop: bool

    @cached_property
    def plain(self) -> PlainAgent | None:
        """What the short path needs, if the step can take it.

        `Program` reads this when it is built, unless an annotation names something that is defined later.
        """
        return self.step._plain_agent() if self.kind == "run" else None
