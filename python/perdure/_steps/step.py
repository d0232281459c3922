"""What all steps have in common."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from .._base.checks import Names, optional_text, text, texts
from .._base.public import public
from .._calls.callback import Callback
from .._calls.host import PlainAgent
from .._runs.records import MEANWHILE_KINDS

if TYPE_CHECKING:
    from typing_extensions import Self


@public
class Step:
    """A part of a workflow: an agent, a wait, or a composition of other steps.

    Do not construct one. Functions such as `agent`, `human` and `sequence` make them.
    """

    _kind: ClassVar[str]
    #: The kinds of call that Rust may make of it. The method `_run` answers the kind `run`, and so on.
    _call_kinds: ClassVar[tuple[str, ...]] = ()
    _deps: Any = None
    # Runs of format 1 may know a wrapped agent by its wrapper's name instead of its own.
    _wrapper_name: str | None = None
    # True if the step's own code waits only through the call's waiter. It then needs no thread where there is a loop.
    _can_wait_on_loop: ClassVar[bool] = False

    def __init__(self, name: str | None, renamed_from: Names, output_key: str | None = None) -> None:
        self.name = optional_text("name", name)
        self.output_key = optional_text("output_key", output_key)
        self._renamed_from = texts("renamed_from", renamed_from)
        # Each child comes with the label of the branch that leads to it, or None outside `when` and `switch`.
        self._children: Sequence[tuple[str | None, Step]] = ()
        self._settings: dict[str, Any] = {}
        # These are the user's functions, by the kind of call that runs them.
        self._callbacks: dict[str, list[Callback]] = {}
        self._types: list[Any] = []

    def __repr__(self) -> str:
        return f"<{self._kind} {self.name!r}>" if self.name else f"<{self._kind}>"

    def named(self, name: str, *, renamed_from: Names = None) -> "Self":
        """Makes a copy under another name, so that one workflow can use the step twice.

        Args:
            name: The copy's name.
            renamed_from: The copy's earlier names, so that runs recorded under them can go on.

        Returns:
            The copy. This step is unchanged.

        Raises:
            InvalidArgument: A name is empty or is not a string.
        """
        other = copy.copy(self)
        other.name, other._renamed_from = text("name", name), texts("renamed_from", renamed_from)
        other._wrapper_name = None
        return other

    @property
    def input_keys(self) -> list[str]:
        """The keys that it needs from earlier steps, as far as they are declared."""
        own = (callback for kind in ("choose", "prompt", "time") for callback in self._callbacks.get(kind, ()))
        needed = [key for callback in own for key in callback.required_keys]
        written = {self._settings.get("item_key"), self._settings.get("index_key")}
        for _, child in self._children:
            needed += [key for key in child.input_keys if key not in written]
            written |= {child.output_key, child._settings.get("winner_key"), child._settings.get("by_key")}
        return list(dict.fromkeys([*filter(None, [self._settings.get("items_key")]), *needed]))

    @property
    def _other_keys(self) -> list[str]:
        """The keys that it reads and that are neither in `input_keys` nor parameters of its callbacks."""
        return []

    @property
    def _has_meanwhile(self) -> bool:
        """Whether its child is a step that runs while it asks."""
        return self._kind in MEANWHILE_KINDS and bool(self._children)

    @property
    def _is_function(self) -> bool:
        """Whether a plain call does all that the step does, apart from applying its options."""
        return False

    def _fault(self, error: BaseException) -> str:
        """Classifies an exception of this step as `retryable`, `final` or `fatal`. `on_error` gets no fatal one."""
        return "fatal"

    def _child_workflow(self) -> Any:
        """The workflow whose runs it starts as children, or None."""
        return None

    def _plain_agent(self) -> PlainAgent | None:
        """Describes the step for the fast path of a call, or returns None if it needs the general path."""
        return None


StepLike: TypeAlias = Step | Callable[..., Any]
